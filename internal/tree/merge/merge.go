// Package merge plans a three-way merge of trees: it brings what one side, theirs,
// has changed since a base into another side, ours. It changes nothing itself.
//
// A plan that was applied in part leaves each path as ours or as merged, and
// merging again gives the rest.
package merge

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// Strategy says what becomes of a conflict.
type Strategy string

// The strategies. In text, Ours and Theirs decide only the lines in conflict.
const (
	Refuse Strategy = ""
	Ours   Strategy = "ours"
	Theirs Strategy = "theirs"
	// Markers writes both sides' lines into a text. It settles no other conflict.
	Markers Strategy = "markers"
)

// Request is three trees with the same absolute paths, and what to merge of them.
// The base and theirs must hold still until the result is released.
type Request struct {
	Ours, Theirs backends.Backend
	// Base returns the tree that has a path's common ancestor. After a merge of
	// some paths, that is a later tree for those than for the others.
	Base func(path string) backends.Backend
	// Changed has every path at which theirs may differ from the base, each by
	// itself: a directory does not stand for its entries. Nothing else is read,
	// but for the refs and object names of a git repository among them.
	Changed []string
	// OursChanged returns the same for ours. It is called only if a file is missing
	// there, to see whether it was renamed. If it is nil, none was.
	OursChanged func() ([]string, error)

	// EarlierTexts has the Texts of earlier results that may have been applied in part.
	EarlierTexts map[string]bool

	// Paths, if there are any, limit the merge to what is at and below them.
	Paths []string
	// Strategy settles every conflict but those at or below a path in Choices.
	Strategy Strategy
	Choices  map[string]Strategy
	// OurName and TheirName are for reasons and markers. TheirName also ends the
	// name of a branch that is set aside.
	OurName, TheirName string
	// KeepReplaced adds a ref for what a git branch of ours was, if theirs has rewritten or deleted it.
	KeepReplaced bool
}

// Conflict is a path that the two sides changed in ways that do not go together.
type Conflict struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// Branch is a git ref that kept our value, while theirs got another name.
type Branch struct {
	Repository string `json:"repository"`
	Ref        string `json:"ref"`
	SavedAs    string `json:"saved_as"`
}

// Result is a planned merge. The caller releases it.
type Result struct {
	// Plan makes ours the merged tree, with content from Source. It is empty if
	// there are Conflicts.
	Plan   tree.Plan
	Source backends.Backend
	// Conflicts are those that no strategy settled, and Settled the others.
	Conflicts, Settled []Conflict
	Branches           []Branch
	// Texts has a sum of each text that was merged by lines, if its store is
	// persistent. Merging into such a text again could repeat lines or markers.
	Texts []string
	// Replaced are the refs that KeepReplaced adds. Each has what our Ref was.
	Replaced []Branch

	held []tree.Node
}

// Release gives back the references that Source rests on.
func (r *Result) Release() {
	for _, n := range r.held {
		n.Release()
	}
	r.held = nil
}

const aspects = tree.Xattrs

// Plan works out a merge.
func Plan(ctx context.Context, request Request) (*Result, error) {
	m := &merger{Request: request, ctx: ctx, opened: map[place]tree.Node{}, pending: map[string]bool{}, wanted: map[string]entry{}}
	m.run()
	if m.err != nil {
		m.Release()
		return nil, m.err
	}
	byPath := func(a, b Conflict) int { return strings.Compare(a.Path, b.Path) }
	slices.SortFunc(m.Conflicts, byPath)
	slices.SortFunc(m.Settled, byPath)
	return &m.Result, nil
}

// merger is one call of [Plan]. It keeps the first error, after which every path
// reads as absent and the outcome is dropped.
type merger struct {
	Request
	Result
	ctx    context.Context
	err    error
	opened map[place]tree.Node
	// pending has the paths that theirs changed, until each is dealt with.
	pending map[string]bool
	// wanted has what each path is to be, where that may not be what ours has.
	wanted map[string]entry
	// repositories are the git directories in which theirs has changed something.
	repositories []string
}

func (m *merger) run() {
	var changed []string
	for _, path := range slices.Compact(slices.Sorted(slices.Values(m.Changed))) {
		if !m.same(m.base(path), m.theirs(path)) {
			changed = append(changed, path)
			m.pending[path] = true
		}
	}
	m.mergeRepositories(changed)
	maps.DeleteFunc(m.pending, func(path string, _ bool) bool { return !m.chosen(path) })
	m.mergeDatabases(changed)
	m.mergeRenames(changed)
	for _, path := range changed {
		if m.pending[path] {
			m.mergeNodes(path, m.base(path), m.ours(path), m.theirs(path))
		}
	}
	m.keepDirectories()
	if m.err == nil && len(m.Conflicts) == 0 {
		m.plan()
	}
}

func (m *merger) chosen(path string) bool {
	return len(m.Paths) == 0 || slices.ContainsFunc(m.Paths, func(top string) bool { return tree.Within(path, top) })
}

func (m *merger) strategy(path string) Strategy {
	if choice, ok := m.Choices[path]; ok {
		return choice
	}
	for dir := range tree.Above(path) {
		if choice, ok := m.Choices[dir]; ok {
			return choice
		}
	}
	return m.Strategy
}

// settle records a conflict that markers cannot show, and returns the side that
// wins it, or Refuse.
func (m *merger) settle(path, reason string) Strategy {
	winner := m.strategy(path)
	if winner == Markers {
		winner = Refuse
	}
	m.record(path, reason, winner)
	return winner
}

func (m *merger) record(path, reason string, winner Strategy) {
	conflict := Conflict{path, reason}
	if winner == Refuse {
		m.Conflicts = append(m.Conflicts, conflict)
	} else {
		m.Settled = append(m.Settled, conflict)
	}
}

// claim takes what is at and below a path out of the pending paths, and returns it.
func (m *merger) claim(top string) []string {
	paths := slices.DeleteFunc(slices.Sorted(maps.Keys(m.pending)), func(path string) bool { return !tree.Within(path, top) })
	for _, path := range paths {
		delete(m.pending, path)
	}
	return paths
}

type place struct {
	side backends.Backend
	path string
}

func (m *merger) base(path string) tree.Node   { return m.open(m.Base(path), path) }
func (m *merger) ours(path string) tree.Node   { return m.open(m.Ours, path) }
func (m *merger) theirs(path string) tree.Node { return m.open(m.Theirs, path) }

func (m *merger) open(side backends.Backend, path string) tree.Node {
	n, known := m.opened[place{side, path}]
	if known || m.err != nil {
		return n
	}
	var err error
	if dir, name := tree.Split(path); path == "/" {
		n, err = tree.Open(m.ctx, side, path)
	} else {
		n, err = m.open(side, dir).Child(m.ctx, name)
	}
	m.check(path, err)
	m.opened[place{side, path}] = n
	m.held = append(m.held, n)
	return n
}

func (m *merger) check(path string, err error) {
	err = errors.Join(err, m.ctx.Err())
	if err != nil && m.err == nil {
		m.err = &fs.PathError{Op: "merging", Path: path, Err: err}
	}
}

func (m *merger) same(a, b tree.Node) bool {
	same, err := tree.Same(m.ctx, a, b, aspects)
	m.check(a.Path, err)
	return same
}

func (m *merger) sameContent(a, b tree.Node) bool {
	same, err := tree.SameContent(m.ctx, a, b)
	m.check(a.Path, err)
	return same
}

func (m *merger) read(n tree.Node) []byte {
	data, err := n.Content(m.ctx, maxRead)
	m.check(n.Path, err)
	return data
}

// below returns the paths of a node and of all below it.
func (m *merger) below(top tree.Node) (paths []string) {
	m.check(top.Path, tree.Walker{Select: func(dir tree.Node, e backends.Entry) bool {
		paths = append(paths, tree.Join(dir.Path, e.Name))
		return e.Type.IsDir()
	}}.Walk(m.ctx, top))
	if top.Exists() {
		paths = append(paths, top.Path)
	}
	return paths
}

// takeTree makes a path, and all below it, what theirs has.
func (m *merger) takeTree(top string) {
	for _, path := range slices.Concat(m.below(m.ours(top)), m.below(m.theirs(top))) {
		m.take(path)
	}
}

func (m *merger) take(path string) { m.wanted[path] = entryOf(m.theirs(path)) }
