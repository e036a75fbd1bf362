package overlay

import (
	"context"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/merge"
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
	// Merged is true of a file that has changed there too, and is merged by lines.
	Merged bool
	// SetAside is for a new git ref. It names the one that has moved on both sides,
	// and keeps its value in the directory, while this one gets the overlay's.
	SetAside string
	// Replaced is for a new git ref too. It names a branch that the overlay has rewritten
	// or deleted, whose value in the directory this one keeps.
	Replaced string
	// Held says why the change stays pending. See [Choice].
	Held string

	merged *patch.File // what the directory is to get, if that is not what the overlay shows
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
	// revived has the paths of the [discarded] changes that are back.
	revived map[string]bool
	purpose purpose
	// unread are the files of new directories, in a plan for listing.
	unread []tree.Change

	// These are of the merges.
	strategy  merge.Strategy
	preImages preImages
	merges    []*merge.Result
	mergedBy  map[string]*merge.Result
	lined     map[string]bool   // the files that are merged by lines
	setAside  map[string]string // see [Change]
	replaced  map[string]string // likewise

	// After choose, Changes are those to make, and listed has the held ones too.
	// left counts the changes that stay pending at each path, and taken has the others' paths.
	listed []Change
	left   map[string]int
	taken  map[string]bool
}

type purpose uint8

const (
	applying  purpose = iota
	listing           // see [Choice.TypesOnly]
	reverting         // a snapshot lacks, as a change, what has come to the state below
)

// Pending returns the changes that Apply would make.
func (b *Backend) Pending(ctx context.Context) ([]Change, error) {
	return b.ApplyChoice(ctx, Choice{DryRun: true})
}

func (b *Backend) plan(ctx context.Context, why purpose) (*plan, error) {
	p := &plan{
		b: b, purpose: why, bases: map[string]tree.Stamp{}, moved: map[string]bool{}, cleared: map[string]bool{}, agreed: map[string]bool{},
		revived: map[string]bool{}, mergedBy: map[string]*merge.Result{}, lined: map[string]bool{}, setAside: map[string]string{},
		replaced: map[string]string{}, left: map[string]int{}, taken: map[string]bool{},
	}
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
	if len(p.unread) > 0 {
		p.Changes = append(p.Changes, p.unread...)
		slices.SortStableFunc(p.Changes, func(a, b tree.Change) int { return strings.Compare(a.Path, b.Path) })
	}
	if err == nil {
		err = p.findRevived(ctx)
	}
	for i, c := range p.Changes {
		if p.conflicts(c) || p.revived[c.Path] {
			p.Changes[i].Err = tree.ErrConflict
		}
	}
	return p, err
}

// readOrigins fills bases and moved, from the copies and from the whiteouts.
func (p *plan) readOrigins(ctx context.Context) error {
	b := p.b
	isNew := map[string]bool{} // of directories, in a plan for listing
	mayBeCopy := func(dir tree.Node, e backends.Entry) bool { return e.Type.IsDir() || !isNew[dir.Path] }
	err := tree.Walker{Select: mayBeCopy, Enter: func(n tree.Node) error {
		o, err := b.originOf(ctx, n.ID)
		if o == nil && n.Mode.IsDir() && p.purpose == listing {
			under, _ := tree.Open(ctx, b.lower, n.Path) // the comparison meets any error again
			under.Release()
			isNew[n.Path] = !under.Exists()
		}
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
	return b.eachWhiteout(ctx, func(_ tree.Node, whiteout origin) error {
		p.bases[string(whiteout.Path)] = whiteout.Stamp
		return nil
	})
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
	if p.mirrored(have.Path) {
		return isLock(have.Path) && !want.Exists()
	}
	parent, _ := tree.Split(have.Path)
	if !want.Exists() && !p.cleared[parent] && p.base(have.Path, have.Attr).Mode == 0 {
		return true
	}
	if have.Exists() && (!want.Exists() || have.Mode.IsDir() != want.Mode.IsDir()) {
		p.cleared[have.Path] = true
	}
	return false
}

func (p *plan) mirrored(path string) bool {
	r := p.b.ownerOf(path)
	return p.purpose == reverting && r != nil && r.isState(path)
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
	if d != nil && !d.merges && !have.Exists() && p.purpose == listing {
		return p.listNew(ctx, d, want.Path)
	}
	if d == nil || !d.merges || d.source != want.Path || p.mirrored(want.Path) || p.purpose == reverting && p.b.repositories[want.Path] != nil {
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

// listNew notes the files of a new directory, and returns the directories in it.
func (p *plan) listNew(ctx context.Context, d *node, at string) (dirs []string, err error) {
	entries, err := p.b.upper.List(ctx, d.upper)
	for _, e := range entries {
		if e.Type.IsDir() {
			dirs = append(dirs, e.Name)
		} else if !tree.IsTemp(e.Name) {
			p.unread = append(p.unread, tree.Change{Path: tree.Join(at, e.Name), New: backends.Attr{Mode: e.Type}})
		}
	}
	return dirs, err
}
