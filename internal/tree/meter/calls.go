package meter

import (
	"context"
	"io"

	"github.com/deepmount/deepmount/backends"
)

func (m *meter) Lookup(ctx context.Context, dir backends.ID, name string) (_ backends.Attr, err error) {
	defer m.lookup.count(now(), &err)
	return m.Backend.Lookup(ctx, dir, name)
}

func (m *meter) Stat(ctx context.Context, id backends.ID) (_ backends.Attr, err error) {
	defer m.lookup.count(now(), &err)
	return m.Backend.Stat(ctx, id)
}

func (m *meter) SetAttr(ctx context.Context, id backends.ID, u backends.Update) (_ backends.Attr, err error) {
	defer m.change.count(now(), &err)
	return m.Backend.SetAttr(ctx, id, u)
}

func (m *meter) List(ctx context.Context, dir backends.ID) (_ []backends.Entry, err error) {
	defer m.list.count(now(), &err)
	return m.Backend.List(ctx, dir)
}

func (m *meter) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (_ backends.Attr, err error) {
	defer m.change.count(now(), &err)
	return m.Backend.Create(ctx, dir, name, n)
}

func (m *meter) Link(ctx context.Context, id, dir backends.ID, name string) (_ backends.Attr, err error) {
	defer m.change.count(now(), &err)
	return m.Backend.Link(ctx, id, dir, name)
}

func (m *meter) Unlink(ctx context.Context, dir backends.ID, name string) (err error) {
	defer m.change.count(now(), &err)
	return m.Backend.Unlink(ctx, dir, name)
}

func (m *meter) Rmdir(ctx context.Context, dir backends.ID, name string) (err error) {
	defer m.change.count(now(), &err)
	return m.Backend.Rmdir(ctx, dir, name)
}

func (m *meter) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) (err error) {
	defer m.change.count(now(), &err)
	return m.Backend.Rename(ctx, dir, name, newDir, newName, mode)
}

func (m *meter) Readlink(ctx context.Context, id backends.ID) (_ string, err error) {
	defer m.read.count(now(), &err)
	return m.Backend.Readlink(ctx, id)
}

func (m *meter) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (_ int, err error) {
	defer m.read.count(now(), &err)
	return m.Backend.ReadAt(ctx, id, p, off)
}

func (m *meter) WriteAt(ctx context.Context, id backends.ID, p []byte, off int64) (_ int, err error) {
	defer m.write.count(now(), &err)
	return m.Backend.WriteAt(ctx, id, p, off)
}

func (m *meter) Append(ctx context.Context, id backends.ID, p []byte) (_ int64, err error) {
	defer m.write.count(now(), &err)
	return m.Backend.Append(ctx, id, p)
}

func (m *meter) Replace(ctx context.Context, id backends.ID, content io.Reader, version uint64) (_ backends.Attr, err error) {
	defer m.write.count(now(), &err)
	return m.Backend.Replace(ctx, id, content, version)
}

func (m *meter) Allocate(ctx context.Context, id backends.ID, mode backends.AllocateMode, off, length int64) (err error) {
	defer m.write.count(now(), &err)
	return m.Backend.Allocate(ctx, id, mode, off, length)
}

func (m *meter) SetXattr(ctx context.Context, id backends.ID, name string, value []byte) (err error) {
	defer m.change.count(now(), &err)
	return m.Backend.SetXattr(ctx, id, name, value)
}

func (m *meter) Sync(ctx context.Context, id backends.ID) (err error) {
	defer m.sync.count(now(), &err)
	return m.Backend.Sync(ctx, id)
}
