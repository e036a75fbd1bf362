package merge

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/internal/tree"
)

// Among more new files than this, only those of the same name are tried for likeness.
const maxCandidates = 1000

// mergeRenames deals with each file that one side has moved, if the other has
// changed, moved or deleted it too. Any other rename is a deletion and an addition.
func (m *merger) mergeRenames(changed []string) {
	ourMoves := &moves{m: m, side: m.ours, changed: m.OursChanged}
	theirMoves := &moves{m: m, side: m.theirs, changed: func() ([]string, error) { return changed, nil }}
	for _, path := range changed {
		if !m.pending[path] {
			continue
		}
		base, ours, theirs := m.base(path), m.ours(path), m.theirs(path)
		if !base.Mode.IsFile() || ours.Exists() && theirs.Exists() || m.same(base, ours) {
			continue
		}
		ours, theirs = ourMoves.follow(base), theirMoves.follow(base)
		if ours.Path != path || theirs.Path != path {
			m.mergeMoved(base, ours, theirs)
		}
	}
}

func (m *merger) mergeMoved(base, ours, theirs tree.Node) {
	path := base.Path
	switch {
	case !ours.Exists() && m.ours(theirs.Path).Exists():
		return // as a merge that was cut short leaves it
	case !ours.Exists() || !theirs.Exists() || ours.Path != path && theirs.Path != path && ours.Path != theirs.Path:
		did := func(n tree.Node) string {
			if n.Exists() {
				return "renamed it to " + n.Path
			}
			return "deleted it"
		}
		winner := m.settle(path, fmt.Sprintf("%s %s, and %s %s", m.OurName, did(ours), m.TheirName, did(theirs)))
		if winner == Theirs {
			m.take(ours.Path)
			m.take(theirs.Path)
		}
	case ours.Path != path:
		m.mergeNodes(ours.Path, base, ours, theirs)
	default:
		// What ours has at the new name must be this merge's own earlier work.
		conflicts, settled, taken := len(m.Conflicts), len(m.Settled), m.ours(theirs.Path)
		m.mergeNodes(theirs.Path, base, ours, theirs)
		if taken.Exists() && !m.holds(taken, m.wanted[theirs.Path]) {
			m.Conflicts, m.Settled = m.Conflicts[:conflicts], m.Settled[:settled]
			delete(m.wanted, theirs.Path)
			return
		}
		m.wanted[path] = entry{}
	}
	delete(m.pending, path)
	delete(m.pending, theirs.Path)
}

func (m *merger) holds(n tree.Node, e entry) bool {
	if e.data == nil {
		return m.sameContent(n, e.Node)
	}
	return n.Size == e.Size && string(m.read(n)) == string(e.data)
}

// moves finds where one side has put the base's files.
type moves struct {
	m       *merger
	side    func(string) tree.Node
	changed func() ([]string, error)

	// The side's new files, once they have been needed.
	added  []tree.Node
	bySize map[int64][]tree.Node
	byName map[string][]tree.Node
	lines  map[string]lineCounts
	used   map[string]bool
}

// follow returns what the side has at a file's path or, if that is nothing, the
// new file that is most like it. As in git, at least half must be alike.
func (v *moves) follow(base tree.Node) tree.Node {
	best, bestScore := v.side(base.Path), 0.5
	if best.Exists() || base.Size == 0 {
		return best
	}
	v.load()
	namesakes := v.byName[base.Name()]
	for _, n := range slices.Concat(namesakes, v.bySize[base.Size]) {
		if !v.used[n.Path] && v.m.sameContent(base, n) {
			v.used[n.Path] = true
			return n
		}
	}
	candidates := v.added
	if len(candidates) > maxCandidates {
		candidates = namesakes[:min(len(namesakes), maxCandidates)]
	}
	for _, n := range candidates {
		larger := max(base.Size, n.Size)
		if v.used[n.Path] || larger > patch.MaxSize || larger > 2*min(base.Size, n.Size) {
			continue
		}
		if score := float64(v.linesOf(base).shared(v.linesOf(n))) / float64(larger); score > bestScore {
			best, bestScore = n, score
		}
	}
	v.used[best.Path] = true
	return best
}

func (v *moves) load() {
	if v.used != nil {
		return
	}
	v.bySize, v.byName, v.lines, v.used = map[int64][]tree.Node{}, map[string][]tree.Node{}, map[string]lineCounts{}, map[string]bool{}
	if v.changed == nil {
		return
	}
	paths, err := v.changed()
	v.m.check("/", err)
	for _, path := range slices.Sorted(slices.Values(paths)) {
		if n := v.side(path); n.Mode.IsFile() && !v.m.base(path).Exists() && !strings.Contains(path, "/.git/") {
			v.added = append(v.added, n)
			v.bySize[n.Size] = append(v.bySize[n.Size], n)
			v.byName[n.Name()] = append(v.byName[n.Name()], n)
		}
	}
}

// lineCounts has how many bytes of a file each distinct line makes up, by its hash.
type lineCounts map[uint64]int

var lineSeed = maphash.MakeSeed()

func (v *moves) linesOf(n tree.Node) lineCounts {
	if v.lines[n.Path] == nil {
		v.lines[n.Path] = lineCounts{}
		for line := range strings.Lines(string(v.m.read(n))) {
			v.lines[n.Path][maphash.String(lineSeed, line)] += len(line)
		}
	}
	return v.lines[n.Path]
}

func (c lineCounts) shared(other lineCounts) (bytes int) {
	for line, count := range c {
		bytes += min(count, other[line])
	}
	return bytes
}
