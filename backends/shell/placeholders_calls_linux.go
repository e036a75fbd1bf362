package shell

import (
	"cmp"
	"context"
	"io"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// The rest of the contract: a placeholder is empty, and cannot be changed.

func (p *placeholders) Forget(id backends.ID, n uint64) {
	if p.node(id) == nil {
		p.Backend.Forget(id, n)
	}
}

func (p *placeholders) Stat(ctx context.Context, id backends.ID) (backends.Attr, error) {
	if n := p.node(id); n != nil {
		return n.attr, nil
	}
	return p.Backend.Stat(ctx, id)
}

func (p *placeholders) List(ctx context.Context, dir backends.ID) ([]backends.Entry, error) {
	if p.node(dir) != nil {
		return nil, nil
	}
	return p.Backend.List(ctx, dir)
}

func (p *placeholders) Readlink(ctx context.Context, id backends.ID) (string, error) {
	switch n := p.node(id); {
	case n == nil:
		return p.Backend.Readlink(ctx, id)
	case n.typ.IsSymlink():
		return n.target, nil
	}
	return "", syscall.EINVAL
}

func (p *placeholders) ReadAt(ctx context.Context, id backends.ID, buf []byte, off int64) (int, error) {
	if n := p.node(id); n != nil {
		return 0, tree.CheckFile(n.typ)
	}
	return p.Backend.ReadAt(ctx, id, buf, off)
}

func (p *placeholders) Xattrs(ctx context.Context, id backends.ID) (map[string]string, error) {
	if p.node(id) != nil {
		return nil, nil
	}
	return p.Backend.Xattrs(ctx, id)
}

func (p *placeholders) Sync(ctx context.Context, id backends.ID) error {
	if p.node(id) != nil {
		return nil
	}
	return p.Backend.Sync(ctx, id)
}

func (p *placeholders) Usage(ctx context.Context, id backends.ID) (backends.Usage, error) {
	if p.node(id) != nil {
		id = backends.Root
	}
	return p.Backend.Usage(ctx, id)
}

func (p *placeholders) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (backends.Attr, error) {
	if err := p.vacant(dir, name, n.Mode.IsDir()); err != nil {
		return backends.Attr{}, err
	}
	return p.Backend.Create(ctx, dir, name, n)
}

func (p *placeholders) Link(ctx context.Context, id, dir backends.ID, name string) (backends.Attr, error) {
	if err := cmp.Or(p.mutable(id), p.vacant(dir, name, false)); err != nil {
		return backends.Attr{}, err
	}
	return p.Backend.Link(ctx, id, dir, name)
}

// leaving refuses to take a placeholder's name away. What the workspace has
// under such a name may go, as that is how a collision is mended.
func (p *placeholders) leaving(ctx context.Context, dir backends.ID, name string) error {
	if n := p.at(dir, name); n != nil {
		if _, err := p.stored(ctx, n.path); err != nil {
			return n.refusal()
		}
	}
	return p.mutable(dir)
}

func (p *placeholders) Unlink(ctx context.Context, dir backends.ID, name string) error {
	if err := p.leaving(ctx, dir, name); err != nil {
		return err
	}
	return p.Backend.Unlink(ctx, dir, name)
}

func (p *placeholders) Rmdir(ctx context.Context, dir backends.ID, name string) error {
	if err := p.leaving(ctx, dir, name); err != nil {
		return err
	}
	return p.Backend.Rmdir(ctx, dir, name)
}

func (p *placeholders) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	if err := cmp.Or(p.leaving(ctx, dir, name), p.vacant(newDir, newName, false)); err != nil {
		return err
	}
	// A directory would take the placeholders that the kernel has below it along.
	if n := p.at(dir, name); n != nil {
		if attr, _ := p.stored(ctx, n.path); mode == backends.RenameExchange || n.parent && attr.Mode.IsDir() {
			return n.refusal()
		}
	}
	return p.Backend.Rename(ctx, dir, name, newDir, newName, mode)
}

func (p *placeholders) SetAttr(ctx context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	if err := p.mutable(id); err != nil {
		return backends.Attr{}, err
	}
	return p.Backend.SetAttr(ctx, id, u)
}

func (p *placeholders) WriteAt(ctx context.Context, id backends.ID, buf []byte, off int64) (int, error) {
	if err := p.mutable(id); err != nil {
		return 0, err
	}
	return p.Backend.WriteAt(ctx, id, buf, off)
}

func (p *placeholders) Append(ctx context.Context, id backends.ID, buf []byte) (int64, error) {
	if err := p.mutable(id); err != nil {
		return 0, err
	}
	return p.Backend.Append(ctx, id, buf)
}

func (p *placeholders) Replace(ctx context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	if err := p.mutable(id); err != nil {
		return backends.Attr{}, err
	}
	return p.Backend.Replace(ctx, id, content, version)
}

func (p *placeholders) Allocate(ctx context.Context, id backends.ID, mode backends.AllocateMode, off, length int64) error {
	if err := p.mutable(id); err != nil {
		return err
	}
	return p.Backend.Allocate(ctx, id, mode, off, length)
}

func (p *placeholders) SetXattr(ctx context.Context, id backends.ID, name string, value []byte) error {
	if err := p.mutable(id); err != nil {
		return err
	}
	return p.Backend.SetXattr(ctx, id, name, value)
}
