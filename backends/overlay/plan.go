package overlay

import (
	"context"
	"maps"
	"path"
	"slices"

	"github.com/deepmount/deepmount/backends"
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

// step is a change, with what it takes to make it.
type step struct {
	Change
	seen stamp  // the entry below, when the plan was made
	ino  uint64 // of a file with several names
}

// plan is the steps, in order, that make the directory what the overlay shows.
type plan struct {
	*Backend
	steps []step
	// bases has the entries below that the layer has taken over, as they were then.
	bases map[string]stamp
	// moved has the paths below whose entries a renamed directory shows elsewhere.
	moved map[string]bool
	// placed has a path below for each file with several names that is there already.
	placed map[uint64]string
}

// Pending returns the changes that Apply would make, in its order.
func (b *Backend) Pending(ctx context.Context) ([]Change, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p, err := b.plan(ctx)
	return p.changes(), err
}

func (b *Backend) plan(ctx context.Context) (*plan, error) {
	p := &plan{Backend: b, bases: map[string]stamp{}, moved: map[string]bool{}, placed: map[uint64]string{}}
	if b.root.upper == 0 {
		return p, nil
	}
	if err := p.survey(ctx, "", b.root.upper, backends.TypeDir); err != nil {
		return p, err
	}
	err := each(ctx, b.upper, b.layer.hidden, func(_ string, bucket backends.Attr) error {
		return each(ctx, b.upper, bucket.ID, func(name string, _ backends.Attr) error {
			var o origin
			err := b.readRecord(ctx, bucket.ID, name, &o)
			p.bases[string(o.Path)] = o.Stamp
			return err
		})
	})
	if err != nil {
		return p, err
	}
	have, err := b.lower.Stat(ctx, backends.Root)
	if err != nil {
		return p, err
	}
	want, err := b.stat(ctx, b.root)
	if err != nil {
		return p, err
	}
	return p, p.compare(ctx, pair{node: b.root, want: want, have: have})
}

func (p *plan) changes() []Change {
	changes := make([]Change, len(p.steps))
	for i, s := range p.steps {
		changes[i] = s.Change
	}
	return changes
}

// survey notes the origins of an upper node and of all below it.
func (p *plan) survey(ctx context.Context, at string, id backends.ID, mode backends.Mode) error {
	o, err := p.originOf(ctx, id)
	if o != nil {
		if p.bases[string(o.Path)] = o.Stamp; o.Merges && string(o.Path) != at {
			p.moved[string(o.Path)] = true
		}
	}
	if err != nil || !mode.IsDir() {
		return err
	}
	return each(ctx, p.upper, id, func(name string, attr backends.Attr) error {
		return p.survey(ctx, path.Join(at, name), attr.ID, attr.Mode)
	})
}

// pair is one path on both sides. Either side may be zero.
type pair struct {
	path       string
	node       *node
	want, have backends.Attr
	carried    bool // the entry below is shown elsewhere, in a renamed directory
	doomed     bool // the directory that holds the entry below is to go
}

func (p *plan) compare(ctx context.Context, e pair) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	base, known := p.bases[e.path]
	if e.carried = e.carried && !known; e.carried {
		base = stampOf(e.have)
	}
	changed := !base.matches(stampOf(e.have))
	switch {
	case e.node == nil && (e.have.ID == 0 || base.Mode == 0 && !e.doomed):
		return nil // what came to the directory later is left alone
	case e.node == nil:
		return p.delete(ctx, e, base)
	case e.have.ID == 0:
		// A change of type passes through a time with no entry.
		return p.add(ctx, e, changed && !base.Mode.IsDir() && !e.want.Mode.IsDir())
	case e.have.Mode.IsDir() != e.want.Mode.IsDir():
		if err := p.delete(ctx, e, base); err != nil {
			return err
		}
		e.have = backends.Attr{}
		return p.add(ctx, e, false)
	}
	return p.modify(ctx, e, base, changed)
}

func (p *plan) record(e pair, conflict bool) {
	s := step{Change: Change{e.path, e.have.Mode, e.want.Mode, conflict}, seen: stampOf(e.have)}
	if e.want.Nlink > 1 && !e.want.Mode.IsDir() {
		s.ino = e.want.Ino
	}
	p.steps = append(p.steps, s)
}

func (p *plan) add(ctx context.Context, e pair, conflict bool) error {
	p.record(e, conflict)
	return p.descend(ctx, e)
}

func (p *plan) delete(ctx context.Context, e pair, base stamp) error {
	e.node, e.want, e.doomed = nil, backends.Attr{}, true
	if err := p.descend(ctx, e); err != nil {
		return err
	}
	bothDirs := base.Mode.IsDir() && e.have.Mode.IsDir()
	p.record(e, !bothDirs && !base.matches(stampOf(e.have)))
	return nil
}

func (p *plan) modify(ctx context.Context, e pair, base stamp, changed bool) error {
	store, id := p.side(e.node)
	want, have := file{store, id, e.want}, file{p.lower, e.have.ID, e.have}
	same, err := sameContent(ctx, want, have)
	if err != nil {
		return err
	}
	labels, err := sameLabels(ctx, want, have)
	switch {
	case err != nil:
		return err
	case e.want.Mode.IsDir():
		// A directory is copied up for the sake of its entries. If its mode has
		// changed below alone, that stands.
		if (!same || !labels) && (!changed || e.want.Mode != base.Mode) {
			p.record(e, false)
		}
	case !same || !labels:
		p.record(e, changed && !same)
	case e.want.Nlink > 1:
		p.placed[e.want.Ino] = e.path
	}
	return p.descend(ctx, e)
}

// descend compares the entries of whichever sides are directories.
func (p *plan) descend(ctx context.Context, dir pair) error {
	names, err := p.names(ctx, dir)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if isTemp(name) {
			continue
		}
		e := pair{path: path.Join(dir.path, name), carried: dir.carried || p.moved[dir.path], doomed: dir.doomed}
		if dir.have.Mode.IsDir() {
			e.have, err = present(p.lower.Lookup(ctx, dir.have.ID, name))
		}
		if dir.want.Mode.IsDir() && err == nil {
			e.node, e.want, err = p.find(ctx, link{dir.node, name})
		}
		if err == nil {
			err = p.compare(ctx, e)
		}
		p.put(e.node)
		if forget(p.lower, e.have.ID); err != nil {
			return err
		}
	}
	return nil
}

// names returns the entries in which the sides may differ. For a directory that
// is still in its place, that takes no listing below.
func (p *plan) names(ctx context.Context, dir pair) (map[string]bool, error) {
	var shown, other []backends.Entry
	var err error
	if d := dir.node; d != nil && d.merges && d.source == dir.path {
		if shown, err = list(ctx, p.upper, d.upper); err == nil {
			other, err = p.hiddenIn(ctx, d)
		}
		return namesOf(shown, other), err
	}
	if dir.want.Mode.IsDir() {
		shown, err = p.merged(ctx, dir.node)
	}
	if dir.have.Mode.IsDir() && err == nil {
		other, err = list(ctx, p.lower, dir.have.ID)
	}
	return namesOf(shown, other), err
}
