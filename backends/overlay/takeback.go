package overlay

import (
	"context"
	"maps"

	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/merge"
)

// To git on a snapshot that is behind, what has been committed below since looks like
// edits that no one has committed. So git stash, git checkout and git clean take it back,
// with changes that rest on the directory as it is, and have no conflict by their stamps.

// markTakeBacks gives a conflict to each change that makes a file what a snapshot's
// index had, where another version has been staged or committed below since.
func (p *plan) markTakeBacks(ctx context.Context) error {
	if len(p.Changes) == 0 {
		return nil
	}
	earlier, err := p.b.supersededBlobs(ctx, p.b)
	if git := p.b.gitLayer; git != nil && err == nil {
		var more map[string]merge.Blob
		git.mu.Lock()
		more, err = git.supersededBlobs(ctx, p.b)
		git.mu.Unlock()
		maps.Copy(earlier, more)
	}
	for i := 0; err == nil && i < len(p.Changes); i++ {
		c := &p.Changes[i]
		blob, superseded := earlier[c.Path]
		if !superseded || c.Old.Mode.IsDir() || c.New.Mode.IsDir() {
			continue
		}
		var same bool
		same, err = p.b.shows(ctx, c.Path, blob)
		if same {
			c.Err = tree.ErrConflict
		}
	}
	return err
}

func (b *Backend) shows(ctx context.Context, path string, blob merge.Blob) (bool, error) {
	n, err := tree.Open(ctx, locked{b}, path)
	if err != nil {
		return false, err
	}
	defer n.Release()
	return blob.Is(ctx, n)
}

// supersededBlobs returns what b's snapshots had for those working files in a layer
// whose entries in the index have changed below since.
func (b *Backend) supersededBlobs(ctx context.Context, work *Backend) (map[string]merge.Blob, error) {
	blobs := map[string]merge.Blob{}
	if len(b.repositories) == 0 {
		return blobs, nil
	}
	base, err := b.openPreImages(ctx)
	if err != nil {
		return blobs, err
	}
	defer base.release()
	for _, r := range b.repositories {
		if r.dir == "" && b.workLayer != nil && b.workLayer != work {
			continue // its files are in a layer whose mu is not held
		}
		c := b.checkoutOf(ctx, r)
		index, _ := tree.Open(ctx, b.lower, c.index) // IndexChanges meets any error again
		index.Release()
		if c.layer != work || b.preImageStamp(ctx, c.index).Matches(tree.StampOf(index.Attr)) {
			continue
		}
		changed, _, err := merge.IndexChanges(ctx, base, b.lower, "/"+c.index)
		if err != nil {
			return blobs, err
		}
		for name, blob := range changed {
			blobs[tree.Join(c.top, name)] = blob
		}
	}
	return blobs, nil
}
