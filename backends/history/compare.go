package history

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// comparison finds the paths that may differ between two points.
type comparison struct {
	*core
	a, b  uint64
	scope string
	// step, if not zero, is the one step whose changes count.
	step uint64

	// paths is true for those that were moved, and so may differ all the way down.
	paths map[string]bool
	// shared holds the inode numbers of changed files that had several names.
	shared map[uint64]bool
	// foreign maps a path to another step that changed it while this one ran.
	foreign map[string]uint64
	gaps    []string
}

func (c *core) compare(ctx context.Context, a, b uint64, scope string, step uint64) (*comparison, error) {
	m := &comparison{
		core: c, a: a, b: b, scope: scope, step: step,
		paths: map[string]bool{}, shared: map[uint64]bool{}, foreign: map[string]uint64{},
	}
	err := c.viewAt(min(a, b), func(v *journal.View) {
		for change := range v.Changes(min(a, b), max(a, b)) {
			m.note(&change)
		}
	})
	if err == nil && len(m.shared) > 0 {
		err = m.addOtherNames(ctx)
	}
	return m, err
}

// addOtherNames adds the names that shared files had at the later point, which
// are found in the changes since and in the present.
func (m *comparison) addOtherNames(ctx context.Context) error {
	var moves []journal.Change
	addAsItWas := func(p string) {
		for _, move := range slices.Backward(moves) {
			if tree.Within(p, move.Dest) {
				p = move.Path + p[len(move.Dest):]
			} else if move.Op == journal.Exchange && tree.Within(p, move.Path) {
				p = move.Dest + p[len(move.Path):]
			}
		}
		m.add(p, false)
	}
	err := m.journal.View(func(v *journal.View) {
		for change := range v.Changes(max(m.a, m.b), present) {
			if m.shared[change.Ino] && change.Op != journal.Create {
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
	if m.step != 0 && c.Step != m.step {
		m.foreign[c.Path] = c.Step
		if c.IsMove() {
			m.foreign[c.Dest] = c.Step
		}
		return
	}
	if c.Op == journal.Gap {
		if !slices.Contains(m.gaps, c.Dest) {
			m.gaps = append(m.gaps, c.Dest)
		}
		return
	}
	if c.Flags&journal.Shared != 0 && c.Op != journal.Create && c.Mode.IsFile() {
		m.shared[c.Ino] = true
	}
	deep := c.Op == journal.Exchange || c.Op == journal.Move && c.Mode.IsDir()
	m.add(c.Path, deep)
	if c.IsMove() {
		m.add(c.Dest, deep)
	}
	if c.Loss == journal.LossExternal && c.Mode.IsDir() && tree.Within(m.scope, c.Path) {
		m.add(m.scope, false)
	}
}

func (m *comparison) add(p string, deep bool) {
	if deep && tree.Within(m.scope, p) {
		p = m.scope
	}
	if tree.Within(p, m.scope) {
		m.paths[p] = m.paths[p] || deep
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

// pair is a path at the two points. If its route failed, err is set.
type pair struct {
	path string
	a, b state
	err  error
}

// each calls f for the paths, with a directory before what it holds.
func (m *comparison) each(ctx context.Context, f func(*pair) error) error {
	expanded := map[string]bool{}
	var visit func(p string, deep bool) error
	visit = func(p string, deep bool) error {
		if err := ctx.Err(); err != nil || m.excluded(p) {
			return err
		}
		it := pair{path: p}
		it.a, it.err = m.stateAt(ctx, p, m.a, nil)
		if it.err == nil {
			it.b, it.err = m.stateAt(ctx, p, m.b, nil)
		}
		var names []string
		for _, side := range []*state{&it.a, &it.b} {
			if deep && side.mode.IsDir() && it.err == nil {
				var more []string
				more, it.err = m.namesAt(ctx, p, side.point)
				names = append(names, more...)
			}
		}
		if err := f(&it); err != nil {
			return err
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			child := tree.Join(p, name)
			if _, listed := m.paths[child]; listed {
				expanded[child] = true
			}
			if err := visit(child, true); err != nil {
				return err
			}
		}
		return nil
	}
	for _, p := range slices.Sorted(maps.Keys(m.paths)) {
		if !expanded[p] {
			if err := visit(p, m.paths[p]); err != nil {
				return err
			}
		}
	}
	return nil
}

// hiddenRoot returns the highest unreadable directory above an unreadable path,
// whose name gives nothing away.
func (c *core) hiddenRoot(p string) string {
	for dir := path.Dir(p); dir != "/" && !c.readable(dir); dir = path.Dir(dir) {
		p = dir
	}
	return p
}
