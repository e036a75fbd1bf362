package overlay

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// Revert discards some of the pending changes, and returns them. It first makes them
// what the directory has by ordinary calls on through, a backend that shows this one
// at the path top, so that a history there can undo it. After a failure or a crash,
// calling it again does the rest.
func (b *Backend) Revert(ctx context.Context, choice Choice, through backends.Backend, top string) ([]Change, error) {
	b.mu.Lock()
	p, err := b.planRevert(ctx, choice)
	if err == nil && !choice.DryRun {
		err = p.noteDiscarded(ctx)
	}
	b.mu.Unlock()
	if err != nil || choice.DryRun {
		return p.listed, err
	}
	ctx = context.WithoutCancel(ctx)
	if err := p.reverse(ctx, through, top); err != nil {
		return p.listed, err
	}
	b.pause()
	defer b.mu.Unlock()
	rest, err := b.plan(ctx, reverting)
	if err == nil && len(rest.moved) > 0 {
		err = b.copyUpMoved(ctx)
	}
	if err != nil {
		return p.listed, err
	}
	rest.taken = p.taken
	for _, c := range rest.Changes {
		rest.left[c.Path]++
	}
	return p.listed, rest.prune(ctx, choice)
}

func (b *Backend) planRevert(ctx context.Context, choice Choice) (*plan, error) {
	p, err := b.plan(ctx, reverting)
	if err != nil {
		return p, err
	}
	// Here it is a deleted directory that an entry needs.
	p.Changes = reversed(p.Changes)
	err = p.choose(ctx, choice)
	for i, c := range p.listed {
		p.listed[i].Old, p.listed[i].New = c.New, c.Old
	}
	slices.Reverse(p.listed)
	return p, err
}

func reversed(changes []tree.Change) (back []tree.Change) {
	for _, c := range slices.Backward(changes) {
		c.Old, c.New = c.New, c.Old
		c.Anew, c.New.Nlink = c.Old.Nlink > 1 && !c.Old.Mode.IsDir(), 1
		back = append(back, c)
	}
	return back
}

func (p *plan) reverse(ctx context.Context, through backends.Backend, top string) error {
	source, err := tree.Open(ctx, p.b.lower, "")
	if err != nil {
		return err
	}
	target, err := tree.Open(ctx, through, top)
	if err != nil {
		return err
	}
	defer target.Release()
	target.Path, p.Placed = "", nil
	left, err := p.Apply(ctx, source, target, tree.ApplyOptions{Force: true, KeepGoing: true})
	if len(left) > 0 {
		return fmt.Errorf("%s: %w", path.Join(top, left[0].Path), left[0].Err)
	}
	return err
}

// discarded is a change that was reverted while it had a conflict. If an undo brings
// it back, it looks like an edit of what the directory has now, and would take back
// what was done there. So it is known by its content, and has its conflict again.
type discarded struct {
	Path []byte `json:"path"`
	Sum  []byte `json:"sum"`
}

func (p *plan) noteDiscarded(ctx context.Context) error {
	b := p.b
	for _, c := range p.Changes {
		// git status rewrites the index, which says nothing about commits.
		if !c.IsConflict() || b.ownerOf(c.Path) != nil && path.Base(c.Path) == "index" {
			continue
		}
		sum, err := b.sumOf(ctx, c.Path)
		if err != nil {
			return err
		}
		dir, err := b.ensureDir(ctx, backends.Root, discardedName)
		if err != nil {
			return err
		}
		err = b.putRecord(ctx, dir, bucketName(c.Path), discarded{[]byte(c.Path), sum})
		forget(b.upper, dir)
		if err != nil {
			return err
		}
	}
	return nil
}

// findRevived fills revived.
func (p *plan) findRevived(ctx context.Context) error {
	records, err := readRecords[discarded](ctx, p.b, discardedName)
	if len(records) == 0 {
		return err
	}
	pending := map[string]bool{}
	for _, c := range p.Changes {
		pending[c.Path] = true
	}
	for _, record := range records {
		if path := string(record.Path); pending[path] {
			sum, sumErr := p.b.sumOf(ctx, path)
			err = errors.Join(err, sumErr)
			if slices.Equal(sum, record.Sum) {
				p.revived[path] = true
			}
		}
	}
	return err
}

// forgetRevived drops the records of the discarded changes that are now applied.
func (p *plan) forgetRevived(ctx context.Context, choice Choice) error {
	if len(p.revived) == 0 {
		return nil
	}
	dir, err := tree.Open(ctx, p.b.upper, discardedName)
	if err != nil {
		return err
	}
	defer dir.Release()
	for path := range p.revived {
		if p.settled(choice, path) {
			err = errors.Join(err, tree.RemoveAll(ctx, p.b.upper, dir.ID, bucketName(path)))
		}
	}
	return err
}

// sumOf hashes the type and content of what the overlay shows at a path.
func (b *Backend) sumOf(ctx context.Context, path string) ([]byte, error) {
	n, err := tree.Open(ctx, locked{b}, path)
	if err != nil {
		return nil, err
	}
	defer n.Release()
	hash := sha256.New()
	fmt.Fprintln(hash, uint32(n.Mode.Type()))
	if n.Mode.IsFile() {
		_, err = io.Copy(hash, tree.NewReader(ctx, n.Backend, n.ID))
		return hash.Sum(nil), err
	}
	target, err := n.Content(ctx, 0)
	hash.Write(target)
	return hash.Sum(nil), err
}
