package history

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"math"
	"path"
	"slices"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// Beyond this many changes, it is faster to go by the paths that have any.
const maxChangesRead = 4096

// comparison plans the changes that make the tree at point b what it is at point
// a. It looks only at the paths that the records and the copies name.
type comparison struct {
	*core
	a, b  point
	scope string
	left  leftOut

	// paths is true for those that may differ all the way down, and names has the
	// names in each directory that lead to one.
	paths map[string]bool
	names map[string][]string
	// shared holds the inode numbers of changed files that had several names.
	shared map[uint64]bool
	// foreign maps a path to another step that changed it while the one in question ran.
	foreign map[string]uint64
	gaps    []string
	// anyMove is false if nothing was renamed between the points.
	anyMove bool

	// The rest is what plan finds.
	sideA, sideB *pastTree
	pairs        map[string]*pair
	// unknown holds why a path could not be compared, and doubtful why a directory may lack names.
	unknown, doubtful map[string]string
	// outside holds the paths at b that the comparison leaves alone.
	outside []string
}

// pair is a path at the two points.
type pair struct {
	a, b *state
	// chosen is false for a directory that is only on the way to the paths.
	chosen, deep bool
}

func (c *core) newComparison(a, b point, scope string) *comparison {
	return &comparison{
		core: c, a: a, b: b, scope: scope,
		paths: map[string]bool{}, names: map[string][]string{}, shared: map[uint64]bool{}, foreign: map[string]uint64{},
	}
}

// findPaths adds those that may differ between the two points.
func (m *comparison) findPaths(ctx context.Context) error {
	first, last := m.a, m.b
	if first.seq > last.seq {
		first, last = last, first
	}
	if err := m.catchUp(ctx, m.scope, m.left); err != nil {
		return err
	}
	if err := m.findInCopies(ctx, first, last); err != nil {
		return err
	}
	if (first.pin == nil) != (last.pin == nil) && m.anyShared { // the copy was compared with the present
		last = present
	}
	err := m.viewAt(first, func(v *journal.View) {
		changes := v.Changes(first.seq, last.seq)
		if _, now := v.Bounds(); min(now, last.seq) > first.seq+maxChangesRead {
			changes, m.anyMove = v.Landmarks(first.seq, last.seq), true
			for p := range v.PathsChanged(first.seq, last.seq) {
				m.addInScope(p, false)
			}
		}
		for change := range changes {
			m.note(&change)
		}
	})
	if err != nil {
		return err
	}
	return m.addOtherNames(ctx, max(m.a.seq, m.b.seq))
}

// findInCopies compares the copies of two pins, or that of one with the present.
func (m *comparison) findInCopies(ctx context.Context, first, last point) error {
	if first.pin != nil && last.pin != nil {
		var all []difference
		err := m.differences(&all, "/", &first.pin.Root, &last.pin.Root)
		for _, d := range all {
			if !d.restamped {
				m.addInScope(d.path, false)
			}
		}
		return err
	}
	pin := cmp.Or(first.pin, last.pin)
	if pin == nil {
		return nil
	}
	s := m.newScanner(present, m.scope, slices.Concat(m.left, pin.Left))
	mayCopy := s.copies
	s.base = func(*route) *journal.Checkpoint { return pin }
	s.copies = func(rt *route) bool {
		return mayCopy(rt) && pointOfPin(pin).copies(rt) && m.layoutOfStep(pin.Step).has(&rt.owner)
	}
	s.onlyCompares = true
	root, err := s.survey(ctx)
	if err != nil {
		return err
	}
	m.addInScope("/", false)
	for _, rt := range m.routes {
		if s.copies(rt) && !rt.match.IsRule() {
			m.addInScope(rt.dir(), root.Loss != 0)
		}
	}
	for _, d := range s.drafts {
		_ = eachPair(d.old, d.entries, func(name string, old, now *journal.Entry) error {
			switch p := tree.Join(d.path, name); {
			case old != nil && old.Passage, now != nil && now.Passage, m.isFixed(p):
			case old == nil || now == nil || old.Mode.Type() != now.Mode.Type() || old.Loss != now.Loss:
				m.addInScope(p, true)
			case now.Mode.IsDir() && !old.Resembles(now.Stamp), !now.Mode.IsDir() && !isSameEntry(*old, *now):
				m.addInScope(p, false)
			}
			return nil
		})
	}
	return nil
}

// findPathsOf adds the paths that a step changed.
func (m *comparison) findPathsOf(ctx context.Context, s *journal.Step) error {
	if err := m.catchUp(ctx, m.scope, nil); err != nil {
		return err
	}
	err := m.viewAt(m.startOf(s), func(v *journal.View) {
		for change := range v.Changes(s.First, s.End) {
			switch {
			case change.Step == s.ID:
				m.note(&change)
			case change.Op == journal.Touch || change.IsExternal() && change.Is(journal.Stamped): // the stamps decide
			case change.IsMove():
				m.foreign[change.Path], m.foreign[change.Dest] = change.Step, change.Step
			default:
				m.foreign[change.Path] = change.Step
			}
		}
	})
	if err != nil {
		return err
	}
	return m.addOtherNames(ctx, s.End)
}

// addOtherNames adds the names that shared files had at a point, which are found
// in the changes since and in the present.
func (m *comparison) addOtherNames(ctx context.Context, at uint64) error {
	if len(m.shared) == 0 {
		return nil
	}
	var moves []journal.Change
	addAsItWas := func(p string) {
		for _, move := range slices.Backward(moves) {
			if tree.Within(p, move.Dest) {
				p = otherSide(&move, move.Dest, p)
			} else if move.Op == journal.Exchange && tree.Within(p, move.Path) {
				p = otherSide(&move, move.Path, p)
			}
		}
		m.addInScope(p, false)
	}
	err := m.journal.View(func(v *journal.View) {
		for change := range v.Changes(at, math.MaxUint64) {
			if m.shared[change.Ino] && change.Op != journal.Create && change.Op != journal.Touch {
				addAsItWas(change.Path)
			}
			if change.IsMove() {
				moves = append(moves, change)
			}
		}
	})
	return errors.Join(err, m.findShared(ctx, addAsItWas))
}

func (m *comparison) note(c *journal.Change) {
	switch {
	case c.Op == journal.Touch || !m.isShown(c):
		return
	case c.Op == journal.Gap:
		if !slices.Contains(m.gaps, c.Dest) {
			m.gaps = append(m.gaps, c.Dest)
		}
		return
	case c.Is(journal.Shared) && c.Op != journal.Create && c.Mode.IsFile():
		m.shared[c.Ino] = true
	}
	deep := c.Op == journal.Exchange || c.Mode.IsDir() && (c.Op == journal.Move || c.IsExternal())
	m.addInScope(c.Path, deep)
	if c.IsMove() {
		m.addInScope(c.Dest, deep)
		m.anyMove = true
	}
}

func (m *comparison) addInScope(p string, deep bool) {
	if deep && tree.Within(m.scope, p) {
		p = m.scope
	}
	if tree.Within(p, m.scope) {
		m.add(p, deep)
	}
}

func (m *comparison) add(p string, deep bool) {
	wasDeep, known := m.paths[p]
	m.paths[p] = wasDeep || deep
	for !known && p != "/" {
		dir, name := tree.Split(p)
		_, known = m.names[dir]
		m.names[dir], p = append(m.names[dir], name), dir
	}
}

// findShared walks the present. A directory that fails holds no name that could be restored either.
func (m *comparison) findShared(ctx context.Context, found func(path string)) error {
	return tree.Walker{
		Select: func(dir tree.Node, e backends.Entry) bool {
			p := tree.Join(dir.Path, e.Name)
			return !m.excluded(p) && (e.Type.IsFile() && m.shared[e.Ino] || e.Type.IsDir() && (tree.Within(p, m.scope) || tree.Within(m.scope, p)))
		},
		Enter: func(n tree.Node) error {
			if n.Mode.IsFile() {
				found(n.Path)
			} else if m.locator.Locate(n.ID).Info.Remote {
				return fs.SkipDir // such routes have no hard links
			}
			return nil
		},
		Failed: func(tree.Node, error) error { return nil },
	}.Walk(ctx, tree.Dir(m.inner, backends.Root, "/"))
}

// plan compares the paths. It has changes to directories on the way only where those are missing at b.
func (m *comparison) plan(ctx context.Context) (tree.Plan, error) {
	m.sideA, m.sideB = m.newPlainTree(m.a), m.newPlainTree(m.b)
	m.pairs, m.unknown, m.doubtful, m.outside = map[string]*pair{}, map[string]string{}, map[string]string{}, nil
	want, wantErr := m.sideA.open(ctx)
	have, haveErr := m.sideB.open(ctx)
	if err := errors.Join(wantErr, haveErr); err != nil {
		return tree.Plan{}, err
	}
	plan, err := tree.Comparison{
		Aspects: tree.Owner,
		Skip:    func(have, _ tree.Node) bool { return !m.visit(ctx, have.Path) },
		Names:   func(have, want tree.Node) ([]string, error) { return m.namesToCompare(ctx, have, want) },
		Same: func(have, _ tree.Node) (bool, error) {
			if p := m.pairs[have.Path]; p.chosen {
				return m.same(ctx, p.a, p.b)
			}
			return true, nil
		},
		Failed: func(path string, err error) error {
			m.unknown[path] = err.Error()
			return nil
		},
	}.Plan(ctx, have, want)
	needed := map[string]bool{}
	for _, change := range plan.Changes {
		if change.New.Mode != 0 && m.pairs[change.Path].chosen {
			for dir := range tree.Above(change.Path) {
				needed[dir] = true
			}
		}
	}
	plan.Changes = slices.DeleteFunc(plan.Changes, func(c tree.Change) bool { return !m.pairs[c.Path].chosen && !needed[c.Path] })
	return plan, err
}

// visit makes the pair of a path, and reports whether to compare it.
func (m *comparison) visit(ctx context.Context, p string) bool {
	// Each side has just been looked up, unless what is above it is no directory.
	it := &pair{a: m.sideA.known(p, m.a), b: m.sideB.known(p, m.b)}
	m.pairs[p] = it
	if m.isOutside(p, m.a) || m.isOutside(p, m.b) || m.isLeftOut(p, m.left) {
		if it.b.exists() {
			m.outside = append(m.outside, p)
		}
		return m.isFixed(p)
	}
	deep, listed := m.paths[p]
	inherited := p != "/" && m.pairs[path.Dir(p)].deep
	it.chosen = listed || inherited
	it.deep = it.chosen && (deep || inherited || it.a.Mode.IsDir() != it.b.Mode.IsDir())
	if lost := cmp.Or(it.a.lost, it.b.lost); lost != "" {
		if same, _ := m.same(ctx, it.a, it.b); !same {
			m.unknown[p] = lost
		}
		return false
	}
	for _, side := range []*state{it.a, it.b} {
		if it.deep && side.Mode.IsDir() {
			if doubt := m.doubtOfNames(ctx, side); doubt != "" && doubt != lostUnproven {
				m.doubtful[p] = doubt
			}
		}
	}
	return true
}

func (m *comparison) namesToCompare(ctx context.Context, have, want tree.Node) ([]string, error) {
	it, names := m.pairs[have.Path], slices.Clone(m.names[have.Path])
	for side, isDir := range map[*state]bool{it.a: want.Mode.IsDir(), it.b: have.Mode.IsDir()} {
		if it.deep && isDir {
			more, err := m.namesIn(ctx, side)
			if err != nil {
				return nil, err
			}
			names = append(names, more...)
		}
	}
	return names, nil
}

// hiddenRoot returns the highest unreadable directory above an unreadable path,
// whose name gives nothing away.
func (c *core) hiddenRoot(p string) string {
	for dir := path.Dir(p); dir != "/" && !c.readable(dir); dir = path.Dir(dir) {
		p = dir
	}
	return p
}
