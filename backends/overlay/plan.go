package overlay

import (
	"context"
	"slices"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// Change is one difference between the directory and what the overlay shows. A
// rename is a deletion and an addition, and so is a directory that takes a file's
// place, or the reverse.
type Change struct {
	// Path is relative to the directory, for which it is empty.
	Path string
	// Old and New are the modes in the directory and in the overlay. Zero means
	// that there is no such entry.
	Old, New backends.Mode
	// Conflict is true if the entry has changed in the directory since the
	// overlay took it over, so that applying would lose that change.
	Conflict bool
}

func describe(planned []tree.Change) []Change {
	changes := make([]Change, len(planned))
	for i, c := range planned {
		changes[i] = Change{c.Path, c.Old.Mode, c.New.Mode, c.IsConflict()}
	}
	return changes
}

// plan is the changes that make the directory what the overlay shows, but for
// what others did to the directory alone.
type plan struct {
	tree.Plan
	b *Backend
	// bases has the entries below that the layer has taken over, as they were then.
	bases map[string]tree.Stamp
	// moved has the paths below whose entries a renamed directory shows elsewhere.
	moved map[string]bool
	// cleared has the paths below that are to go, with all in them.
	cleared map[string]bool
	// agreed has the paths at which the two sides differ only in owner or xattrs.
	agreed map[string]bool
}

// Pending returns the changes that Apply would make.
func (b *Backend) Pending(ctx context.Context) ([]Change, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p, err := b.plan(ctx)
	return describe(p.Changes), err
}

func (b *Backend) plan(ctx context.Context) (*plan, error) {
	p := &plan{b: b, bases: map[string]tree.Stamp{}, moved: map[string]bool{}, cleared: map[string]bool{}, agreed: map[string]bool{}}
	if b.root.upper == 0 {
		return p, nil
	}
	if err := p.readOrigins(ctx); err != nil {
		return p, err
	}
	have, err := tree.Open(ctx, b.lower, "")
	if err != nil {
		return p, err
	}
	want, err := tree.Open(ctx, locked{b}, "")
	if err != nil {
		return p, err
	}
	p.Plan, err = tree.Comparison{
		Aspects: tree.Owner | tree.Xattrs,
		Skip:    p.cameLater,
		Names:   func(have, want tree.Node) ([]string, error) { return p.names(ctx, have, want) },
		Same:    func(have, want tree.Node) (bool, error) { return p.same(ctx, have, want) },
	}.Plan(ctx, have, want)
	for i, c := range p.Changes {
		if p.conflicts(c) {
			p.Changes[i].Err = tree.ErrConflict
		}
	}
	return p, err
}

// readOrigins fills bases and moved, from the copies and from the whiteouts.
func (p *plan) readOrigins(ctx context.Context) error {
	b := p.b
	err := tree.Walker{Enter: func(n tree.Node) error {
		o, err := b.originOf(ctx, n.ID)
		if o == nil {
			return err
		}
		p.bases[string(o.Path)] = o.Stamp
		if o.Merges && string(o.Path) != n.Path {
			p.moved[string(o.Path)] = true
		}
		return err
	}}.Walk(ctx, tree.Dir(b.upper, b.root.upper, ""))
	if err != nil {
		return err
	}
	return tree.Walker{Enter: func(n tree.Node) error {
		if n.Mode.IsDir() {
			return nil
		}
		var o origin
		err := b.readRecord(ctx, n.Parent, n.Name(), &o)
		p.bases[string(o.Path)] = o.Stamp
		return err
	}}.Walk(ctx, tree.Dir(b.upper, b.layer.whiteouts, ""))
}

// base returns an entry below as the layer last saw it. One that a renamed
// directory shows elsewhere is seen as it is.
func (p *plan) base(path string, now backends.Attr) tree.Stamp {
	if base, known := p.bases[path]; known {
		return base
	}
	for dir := range tree.Above(path) {
		if p.moved[dir] {
			return tree.StampOf(now)
		}
		if _, known := p.bases[dir]; known {
			break
		}
	}
	return tree.Stamp{}
}

// cameLater reports whether an entry came to the directory after the layer had
// covered its name. It is left alone, unless its parent is to go.
func (p *plan) cameLater(have, want tree.Node) bool {
	parent, _ := tree.Split(have.Path)
	if !want.Exists() && !p.cleared[parent] && p.base(have.Path, have.Attr).Mode == 0 {
		return true
	}
	if have.Exists() && (!want.Exists() || have.Mode.IsDir() != want.Mode.IsDir()) {
		p.cleared[have.Path] = true
	}
	return false
}

func (p *plan) same(ctx context.Context, have, want tree.Node) (bool, error) {
	// A directory is copied up for the sake of its entries. If its mode has
	// changed below alone, that stands.
	if base := p.base(have.Path, have.Attr); want.Mode.IsDir() && want.Mode == base.Mode && have.Mode != base.Mode {
		return true, nil
	}
	same, err := tree.Same(ctx, have, want, 0)
	if !same || err != nil {
		return false, err
	}
	p.agreed[have.Path] = true
	return tree.SameAspects(ctx, have, want, tree.Owner|tree.Xattrs)
}

// conflicts reports whether a change would undo one that was made in the directory.
func (p *plan) conflicts(c tree.Change) bool {
	base := p.base(c.Path, c.Old)
	changed := !base.Matches(tree.StampOf(c.Old))
	switch {
	case c.New.Mode == 0:
		return changed && (!base.Mode.IsDir() || !c.Old.Mode.IsDir())
	case c.Old.Mode == 0:
		// A change of type passes through a time with no entry.
		return changed && !p.cleared[c.Path] && !base.Mode.IsDir() && !c.New.Mode.IsDir()
	}
	return changed && !c.New.Mode.IsDir() && !p.agreed[c.Path]
}

func (p *plan) hasConflict() bool { return slices.ContainsFunc(p.Changes, tree.Change.IsConflict) }

// names returns the entries in which the sides may differ. For a directory that
// is still in its place, that takes no listing below.
func (p *plan) names(ctx context.Context, have, want tree.Node) ([]string, error) {
	d := p.b.byID[want.ID]
	if d == nil || !d.merges || d.source != want.Path {
		return tree.AllNames(ctx, have, want)
	}
	if d.upper == 0 {
		return nil, nil
	}
	whiteouts, err := p.b.whiteoutsOf(ctx, d)
	if err != nil {
		return nil, err
	}
	defer whiteouts.Release()
	return tree.AllNames(ctx, tree.Dir(p.b.upper, d.upper, ""), whiteouts)
}
