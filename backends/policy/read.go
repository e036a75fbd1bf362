package policy

import (
	"context"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// Lookup finds what may be read or written, and the directories on the way there.
func (g *guard) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	g = g.as(ctx)
	path, err := g.entry(dir, name)
	if err != nil {
		return backends.Attr{}, err
	}
	if g.allows(Read, path) || g.allows(Write, path) {
		return g.Backend.Lookup(ctx, dir, name)
	}
	leads := g.leads(Read, path) || g.leads(Write, path)
	g, purpose := g.forLookup(ctx, path)
	for _, op := range []Op{purpose, (Read | Write) &^ purpose} {
		if !leads && g.approvalOpens(op, path) {
			return backends.Attr{}, g.ask(ctx, op, path)
		}
	}
	if !leads && g.policy.decider(Read, g.opts.Alias(path)) != nil {
		return backends.Attr{}, g.deny(ctx, purpose, path)
	}
	// Programs probe their parent directories for configuration, and take
	// "not found" better than "denied". So what is absent is said to be.
	attr, err := g.Backend.Lookup(ctx, dir, name)
	if err != nil || leads && attr.Mode.IsDir() {
		return attr, err
	}
	g.Forget(attr.ID, 1)
	return backends.Attr{}, g.deny(ctx, purpose, path)
}

// forLookup returns what a lookup is for, and the guard to refuse it with. The
// kernel does not say, so its refusal is reported as neither a read nor a write.
func (g *guard) forLookup(ctx context.Context, path string) (*guard, Op) {
	if tree.MeansToWrite(ctx, path) {
		return g, Write
	}
	if _, fromKernel := backends.CallerOf(ctx); !fromKernel || g.opts.Denied == nil {
		return g, Read
	}
	neutral := *g
	neutral.opts.Denied = func(ctx context.Context, _, path string) { g.opts.Denied(ctx, "access", path) }
	return &neutral, Read
}

// listing returns the path of a directory that may be listed.
func (g *guard) listing(ctx context.Context, dir backends.ID) (string, error) {
	paths, err := g.paths(dir)
	if err != nil {
		return "", err
	}
	if !g.listable(paths[0]) {
		return "", g.deny(ctx, Read, paths[0])
	}
	return paths[0], nil
}

func (g *guard) List(ctx context.Context, dir backends.ID) ([]backends.Entry, error) {
	g = g.as(ctx)
	path, err := g.listing(ctx, dir)
	if err != nil {
		return nil, err
	}
	entries, err := g.Backend.List(ctx, dir)
	if err != nil {
		return nil, err
	}
	if g.allowsTree(Read, path) {
		return entries, nil
	}
	if g.asksFirst(ctx) && slices.ContainsFunc(entries, func(e backends.Entry) bool { return g.withholds(tree.Join(path, e.Name), e.Type) }) {
		return nil, g.ask(ctx, Read, path)
	}
	return slices.DeleteFunc(entries, func(e backends.Entry) bool { return !g.listed(tree.Join(path, e.Name), e.Type) }), nil
}

func (g *guard) Find(ctx context.Context, dir backends.ID, q backends.Query) ([]backends.Found, error) {
	g = g.as(ctx)
	path, err := g.listing(ctx, dir)
	if err != nil {
		return nil, err
	}
	finder, ok := backends.As[backends.Finder](g.Backend)
	// A Finder's answer depends on content, so asking because of it would give that away.
	if !ok || g.asksFirst(ctx) && !g.allowsTree(Read, path) {
		return nil, syscall.ENOTSUP
	}
	found, err := finder.Find(ctx, dir, q)
	return slices.DeleteFunc(found, func(f backends.Found) bool { return !g.allows(Read, tree.Join(path, f.Path)) }), err
}

func (g *guard) Readlink(ctx context.Context, id backends.ID) (string, error) {
	g = g.as(ctx)
	if err := g.check(ctx, Read, id); err != nil {
		return "", err
	}
	return g.Backend.Readlink(ctx, id)
}

func (g *guard) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	g = g.as(ctx)
	if err := g.check(ctx, Read, id); err != nil {
		return 0, err
	}
	return g.Backend.ReadAt(ctx, id, p, off)
}

func (g *guard) NextData(ctx context.Context, id backends.ID, off int64) (start, end int64, err error) {
	g = g.as(ctx)
	if err := g.check(ctx, Read, id); err != nil {
		return 0, 0, err
	}
	return tree.NextData(ctx, g.Backend, id, off)
}

// Xattrs shows none for a node that may not be read. That is no refusal, since
// the kernel asks before each write, and ls for each entry.
func (g *guard) Xattrs(ctx context.Context, id backends.ID) (map[string]string, error) {
	g = g.as(ctx)
	if !g.readable(id) {
		_, err := g.paths(id)
		return nil, err
	}
	return g.Backend.Xattrs(ctx, id)
}

func (g *guard) readable(id backends.ID) bool {
	paths, err := g.paths(id)
	return err == nil && !slices.ContainsFunc(paths, func(path string) bool { return !g.allows(Read, path) })
}
