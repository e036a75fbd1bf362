package overlay

import (
	"context"
	"errors"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// maxPreImage is the size of the largest file that Apply can merge.
const maxPreImage = 1 << 20

// keepPreImage saves the file below a name that the layer is about to cover. If
// that fails, the file can still be changed, and only not be merged.
func (b *Backend) keepPreImage(ctx context.Context, at link) {
	if b.dir == "" { // no one else writes below
		return
	}
	under, _ := b.lookBelow(ctx, at)
	defer forget(b.lower, under.ID)
	if under.Mode.IsFile() && under.Size <= maxPreImage && b.preImageStamp(ctx, at.source()).Mode == 0 {
		_ = b.savePreImage(ctx, under.ID, at.source())
	}
}

// savePreImage copies a node from below. The stamp comes last, and vouches for the copy.
func (b *Backend) savePreImage(ctx context.Context, lower backends.ID, path string) error {
	parent, name := tree.Split(path)
	dir, err := b.ensurePreImageDir(ctx, parent)
	if err != nil {
		return err
	}
	defer forget(b.upper, dir)
	before, err := b.lower.Stat(ctx, lower)
	if err == nil {
		err = tree.RemoveAll(ctx, b.upper, dir, name)
	}
	if err != nil {
		return err
	}
	saved, err := tree.Copy(ctx, b.lower, lower, b.upper, dir, name)
	if err != nil {
		return err
	}
	defer forget(b.upper, saved.ID)
	after, err := b.lower.Stat(ctx, lower)
	if err != nil || !tree.StampOf(before).Matches(tree.StampOf(after)) {
		return errors.Join(err, tree.ErrConflict)
	}
	return b.upper.SetXattr(ctx, saved.ID, originXattr, encode(origin{Stamp: tree.StampOf(before)}))
}

func (b *Backend) ensurePreImageDir(ctx context.Context, path string) (backends.ID, error) {
	dir, err := b.ensureDir(ctx, b.layer.top, preImagesName)
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if err != nil {
			return 0, err
		}
		parent := dir
		dir, err = b.ensureDir(ctx, parent, name)
		forget(b.upper, parent)
	}
	return dir, err
}

// preImageStamp tells what the pre-image at a path is of. It is zero if there is none.
func (b *Backend) preImageStamp(ctx context.Context, path string) tree.Stamp {
	saved, _ := tree.Open(ctx, b.upper, preImagePath(path))
	defer saved.Release()
	if !saved.Exists() {
		return tree.Stamp{}
	}
	if o, err := b.originOf(ctx, saved.ID); o != nil && err == nil {
		return o.Stamp
	}
	return tree.Stamp{}
}

func (b *Backend) dropPreImage(ctx context.Context, path string) error {
	parent, name := tree.Split(path)
	dir, err := tree.Open(ctx, b.upper, preImagePath(parent))
	defer dir.Release()
	if err != nil || !dir.Mode.IsDir() {
		return err
	}
	return tree.RemoveAll(ctx, b.upper, dir.ID, name)
}

func preImagePath(path string) string { return layerName + "/" + preImagesName + "/" + path }

// preImages is the tree of pre-images, which is the base of every merge.
type preImages struct {
	bare
	top backends.ID
}

func (b *Backend) openPreImages(ctx context.Context) (preImages, error) {
	top, err := tree.Resolve(ctx, b.upper, preImagePath(""))
	if tree.IsAbsent(err) {
		err = backends.Errorf(syscall.EIO, "the overlay's pre-images are missing")
	}
	return preImages{bare{b.upper}, top.ID}, err
}

func (p preImages) release() { forget(p.Backend, p.top) }

func (p preImages) inner(id backends.ID) backends.ID {
	if id == backends.Root {
		return p.top
	}
	return id
}

func (p preImages) Stat(ctx context.Context, id backends.ID) (backends.Attr, error) {
	attr, err := p.bare.Stat(ctx, p.inner(id))
	attr.ID = id
	return attr, err
}

func (p preImages) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	return p.bare.Lookup(ctx, p.inner(dir), name)
}

func (p preImages) List(ctx context.Context, dir backends.ID) ([]backends.Entry, error) {
	return p.bare.List(ctx, p.inner(dir))
}
