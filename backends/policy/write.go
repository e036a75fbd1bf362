package policy

import (
	"context"
	"io"

	"github.com/deepmount/deepmount/backends"
)

func (g *guard) SetAttr(ctx context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	g = g.as(ctx)
	if err := g.check(ctx, Write, id); err != nil {
		return backends.Attr{}, err
	}
	return g.Backend.SetAttr(ctx, id, u)
}

func (g *guard) WriteAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	g = g.as(ctx)
	if err := g.check(ctx, Write, id); err != nil {
		return 0, err
	}
	return g.Backend.WriteAt(ctx, id, p, off)
}

func (g *guard) Append(ctx context.Context, id backends.ID, p []byte) (int64, error) {
	g = g.as(ctx)
	if err := g.check(ctx, Write, id); err != nil {
		return 0, err
	}
	return g.Backend.Append(ctx, id, p)
}

func (g *guard) Replace(ctx context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	g = g.as(ctx)
	if err := g.check(ctx, Write, id); err != nil {
		return backends.Attr{}, err
	}
	return g.Backend.Replace(ctx, id, content, version)
}

func (g *guard) Allocate(ctx context.Context, id backends.ID, mode backends.AllocateMode, off, length int64) error {
	g = g.as(ctx)
	if err := g.check(ctx, Write, id); err != nil {
		return err
	}
	return g.Backend.Allocate(ctx, id, mode, off, length)
}

func (g *guard) SetXattr(ctx context.Context, id backends.ID, name string, value []byte) error {
	g = g.as(ctx)
	if err := g.check(ctx, Write, id); err != nil {
		return err
	}
	return g.Backend.SetXattr(ctx, id, name, value)
}
