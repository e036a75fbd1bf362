package overlay

import (
	"context"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

func (b *Backend) directory(id backends.ID) (*node, error) {
	d, err := b.node(id)
	switch {
	case err != nil:
		return nil, err
	case !d.typ.IsDir():
		return nil, syscall.ENOTDIR
	case b.unlinked(d):
		return nil, syscall.ENOENT
	}
	return d, nil
}

// entry returns a name, and the node that has it, referenced, or nil.
func (b *Backend) entry(ctx context.Context, dir backends.ID, name string) (link, *node, backends.Attr, error) {
	d, err := b.directory(dir)
	if err == nil {
		err = tree.CheckName(name)
	}
	if err != nil {
		return link{}, nil, backends.Attr{}, err
	}
	n, attr, err := b.find(ctx, link{d, name})
	return link{d, name}, n, attr, err
}

// find returns the node at a name, referenced, or nil.
func (b *Backend) find(ctx context.Context, at link) (*node, backends.Attr, error) {
	n, attr, err := b.findAbove(ctx, at)
	if n == nil && err == nil {
		n, attr, err = b.findBelow(ctx, at)
	}
	if err != nil {
		return nil, backends.Attr{}, err
	}
	if at.child() != n {
		b.lose(at)
	}
	if n == nil {
		return nil, backends.Attr{}, nil
	}
	b.attach(n, at)
	n.refs++
	if n.upper != 0 {
		if _, err := b.below(ctx, n); err != nil { // for its TTL
			b.put(n)
			return nil, backends.Attr{}, err
		}
	}
	return n, b.show(n, attr), nil
}

func (b *Backend) findAbove(ctx context.Context, at link) (*node, backends.Attr, error) {
	if at.parent.upper == 0 {
		return nil, backends.Attr{}, nil
	}
	attr, err := tree.Present(b.upper.Lookup(ctx, at.parent.upper, at.name))
	if attr.ID == 0 {
		return nil, attr, err
	}
	if n := b.byUpper[attr.ID]; n != nil {
		b.upper.Forget(attr.ID, 1)
		return n, attr, nil
	}
	n := b.newNode(attr.Mode.Type())
	if err := b.adopt(ctx, n, attr); err != nil {
		b.put(n)
		return nil, attr, err
	}
	return n, attr, nil
}

// findBelow gives each name below a node of its own, hard links too: only then
// is it known which name a change is to be made under.
func (b *Backend) findBelow(ctx context.Context, at link) (*node, backends.Attr, error) {
	generation := b.generation.Load() + 1
	attr, err := b.lookBelow(ctx, at)
	if attr.ID == 0 {
		return nil, attr, err
	}
	if hidden, err := b.hasWhiteout(ctx, at.parent, at.name); hidden || err != nil {
		b.lower.Forget(attr.ID, 1)
		return nil, backends.Attr{}, err
	}
	n := at.child()
	if n == nil || n.upper != 0 || n.lower != attr.ID {
		n = b.newNode(attr.Mode.Type())
	}
	b.setLower(n, attr.ID)
	if n.typ.IsDir() {
		n.merges, n.source, n.generation, n.ttl = true, at.source(), generation, attr.TTL
	}
	return n, attr, nil
}

// Lookup implements [backends.Backend].
func (b *Backend) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lookup(ctx, dir, name)
}

func (b *Backend) lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	_, n, attr, err := b.entry(ctx, dir, name)
	if n == nil {
		return attr, orNotFound(err)
	}
	return attr, nil
}

// List implements [backends.Backend].
func (b *Backend) List(ctx context.Context, dir backends.ID) ([]backends.Entry, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	d, err := b.directory(dir)
	if err != nil {
		return nil, err
	}
	return b.merged(ctx, d)
}

func (b *Backend) merged(ctx context.Context, d *node) ([]backends.Entry, error) {
	entries, err := b.listAbove(ctx, d)
	if err != nil {
		return nil, err
	}
	lower, err := b.below(ctx, d)
	if lower == 0 {
		return entries, err
	}
	whiteouts, err := b.whiteoutsOf(ctx, d)
	if err != nil {
		return nil, err
	}
	defer whiteouts.Release()
	hidden, err := whiteouts.Entries(ctx)
	if err != nil {
		return nil, err
	}
	covered := map[string]bool{}
	for _, e := range slices.Concat(entries, hidden) {
		covered[e.Name] = true
	}
	under, err := b.lower.List(ctx, lower)
	if tree.IsAbsent(err) {
		return entries, nil
	}
	for _, e := range under {
		if !covered[e.Name] && !tree.IsTemp(e.Name) && !b.frozen(link{d, e.Name}) {
			e.Ino = lowerIno(e.Ino)
			entries = append(entries, e)
		}
	}
	return entries, err
}

func (b *Backend) listAbove(ctx context.Context, d *node) (entries []backends.Entry, err error) {
	if d.upper == 0 {
		return nil, nil
	}
	err = tree.Dir(b.upper, d.upper, "").EachChild(ctx, func(n tree.Node) error {
		o, err := b.originOf(ctx, n.ID)
		entries = append(entries, backends.Entry{Name: n.Name(), Ino: upperIno(n.Ino, o), Type: n.Mode.Type()})
		return err
	})
	return entries, err
}
