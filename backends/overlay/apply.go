package overlay

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// ErrConflict is returned by Apply if a pending change would undo one that was
// made in the directory.
var ErrConflict = backends.Errorf(syscall.EBUSY, "files have changed in the directory")

// applyTemp is always the same name, so that resuming clears up after a crash.
const applyTemp = backends.TempPrefix + "apply"

// Apply makes the pending changes in the directory, empties the layer and
// returns the changes. Other calls wait meanwhile. Unless force is set, it
// makes none if one has a conflict, and returns them with [ErrConflict].
//
// Each entry changes in one step, and the layer goes only once all are synced.
// So after a failure or a crash the overlay shows what it did before, and
// another Apply finds the entries that are done to be no different.
func (b *Backend) Apply(ctx context.Context, force bool) ([]Change, error) {
	b.pause()
	defer b.mu.Unlock()
	p, err := b.approve(ctx, force)
	if err == nil && len(p.moved) > 0 {
		if err = b.settle(ctx, "", b.root); err == nil {
			p, err = b.approve(ctx, force)
		}
	}
	if err == nil {
		err = b.upper.Sync(ctx, backends.All)
	}
	if err != nil {
		return p.changes(), err
	}
	for i, s := range p.steps {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := p.take(ctx, s, force); err != nil {
			p.steps[i].Conflict = errors.Is(err, ErrConflict)
			return p.changes()[i:], fmt.Errorf("%s: %w", path.Join(b.dir, s.Path), err)
		}
	}
	if err := b.lower.Sync(ctx, backends.All); err != nil {
		return nil, err
	}
	return p.changes(), b.reset(context.WithoutCancel(ctx))
}

func (b *Backend) approve(ctx context.Context, force bool) (*plan, error) {
	p, err := b.plan(ctx)
	if err == nil && !force && slices.ContainsFunc(p.steps, func(s step) bool { return s.Conflict }) {
		err = ErrConflict
	}
	return p, err
}

// settle copies up all that the renamed directories at and below d show, and
// parts them from their origins, which are about to change.
func (b *Backend) settle(ctx context.Context, at string, d *node) error {
	moved := d.merges && d.source != at
	entries, err := list(ctx, b.upper, d.upper)
	if moved {
		entries, err = b.merged(ctx, d)
	}
	if err != nil {
		return err
	}
	for _, e := range entries {
		n, _, err := b.find(ctx, link{d, e.Name})
		if n != nil {
			if err = b.copyUp(ctx, n, holding); err == nil && n.typ.IsDir() {
				err = b.settle(ctx, path.Join(at, e.Name), n)
			}
		}
		if b.put(n); err != nil {
			return err
		}
	}
	if !moved {
		return nil
	}
	parted := *d.origin
	parted.Merges = false
	if err := b.upper.SetXattr(ctx, d.upper, originXattr, encode(parted)); err != nil {
		return err
	}
	d.origin, d.merges = &parted, false
	b.setLower(d, 0)
	return nil
}

// take makes one change in the directory.
func (p *plan) take(ctx context.Context, s step, force bool) (err error) {
	source, err := p.source(ctx, s)
	if err != nil {
		return err
	}
	defer forget(p.upper, source.id)
	if s.Old.IsDir() && s.New.IsDir() {
		return p.relabel(ctx, s.Path, source)
	}
	dirPath, name := path.Split(s.Path)
	dir, err := tree.Resolve(ctx, p.lower, dirPath)
	if err != nil {
		return err
	}
	defer p.lower.Forget(dir.ID, 1)
	if perm := dir.Mode.Perm(); perm&0o200 == 0 {
		if _, err := p.lower.SetAttr(ctx, dir.ID, backends.Update{Perm: new(perm | 0o200)}); err != nil {
			return err
		}
		defer func() {
			_, restoreErr := p.lower.SetAttr(ctx, dir.ID, backends.Update{Perm: &perm})
			err = errors.Join(err, restoreErr)
		}()
	}
	if s.New != 0 {
		err = p.draft(ctx, s, source, dir.ID)
	}
	if err == nil && !force {
		err = p.unchanged(ctx, s, dir.ID, name)
	}
	switch {
	case err != nil:
	case s.New == 0:
		return p.erase(ctx, s, dir.ID, name)
	default:
		err = p.lower.Rename(ctx, dir.ID, applyTemp, dir.ID, name, backends.RenameReplace)
	}
	if err != nil {
		return errors.Join(err, removeAll(ctx, p.lower, dir.ID, applyTemp))
	}
	if s.ino != 0 {
		p.placed[s.ino] = s.Path
	}
	return nil
}

// source references the upper node that a step puts in place, if any.
func (p *plan) source(ctx context.Context, s step) (file, error) {
	if s.New == 0 {
		return file{}, nil
	}
	attr, err := tree.Resolve(ctx, p.upper, path.Join(layerName, treeName, s.Path))
	return file{bare{p.upper}, attr.ID, attr}, err
}

// unchanged checks an entry once more, since the steps before it took time.
func (p *plan) unchanged(ctx context.Context, s step, dir backends.ID, name string) error {
	now, err := present(p.lower.Lookup(ctx, dir, name))
	if forget(p.lower, now.ID); err == nil && !s.seen.matches(stampOf(now)) {
		return ErrConflict
	}
	return err
}

// draft makes a step's new entry under the temporary name, and syncs it.
func (p *plan) draft(ctx context.Context, s step, source file, dir backends.ID) error {
	if err := removeAll(ctx, p.lower, dir, applyTemp); err != nil {
		return err
	}
	if other, ok := p.placed[s.ino]; ok {
		linked, err := tree.Resolve(ctx, p.lower, other)
		if err != nil {
			return err
		}
		again, err := p.lower.Link(ctx, linked.ID, dir, applyTemp)
		forget(p.lower, linked.ID, again.ID)
		return err
	}
	made, err := tree.Copy(ctx, source.store, source.id, p.lower, dir, applyTemp)
	if err != nil {
		return err
	}
	defer p.lower.Forget(made.ID, 1)
	if !made.Mode.IsFile() {
		return nil
	}
	if made.Mode != s.New && made.UID == source.attr.UID { // writing has cleared setuid
		if _, err := p.lower.SetAttr(ctx, made.ID, backends.Update{Perm: new(s.New.Perm())}); err != nil {
			return err
		}
	}
	return p.lower.Sync(ctx, made.ID)
}

func (p *plan) erase(ctx context.Context, s step, dir backends.ID, name string) error {
	if s.Old.IsDir() {
		attr, err := p.lower.Lookup(ctx, dir, name)
		if err != nil {
			return err
		}
		defer p.lower.Forget(attr.ID, 1)
		entries, err := p.lower.List(ctx, attr.ID)
		for _, e := range entries {
			if isTemp(e.Name) { // a crash's leftover
				err = errors.Join(err, removeAll(ctx, p.lower, attr.ID, e.Name))
			}
		}
		if err != nil {
			return err
		}
	}
	return remove(ctx, p.lower, dir, name, s.Old)
}

// relabel gives a directory below the xattrs, owner and mode of its copy.
func (p *plan) relabel(ctx context.Context, at string, source file) error {
	attr, err := tree.Resolve(ctx, p.lower, at)
	if err != nil {
		return err
	}
	defer p.lower.Forget(attr.ID, 1)
	want, wantErr := source.labels(ctx)
	have, haveErr := file{p.lower, attr.ID, attr}.labels(ctx)
	if err := errors.Join(wantErr, haveErr); err != nil {
		return err
	}
	for name := range have {
		if _, kept := want[name]; !kept {
			err = errors.Join(err, p.lower.SetXattr(ctx, attr.ID, name, nil))
		}
	}
	for name, value := range want {
		err = errors.Join(err, p.lower.SetXattr(ctx, attr.ID, name, append([]byte{}, value...)))
	}
	u := backends.Update{Perm: new(source.attr.Mode.Perm()), UID: &source.attr.UID, GID: &source.attr.GID}
	_, setErr := p.lower.SetAttr(ctx, attr.ID, u)
	if errors.Is(setErr, syscall.EPERM) { // as with a new file, an owner that cannot be set is left
		_, setErr = p.lower.SetAttr(ctx, attr.ID, backends.Update{Perm: u.Perm})
	}
	return errors.Join(err, setErr)
}
