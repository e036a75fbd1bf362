package merge

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/internal/tree"
)

// maxRead bounds what is read whole. Only a git index comes near it.
const maxRead = 1 << 30

// mergeNodes decides what a path is to be. After a rename, the nodes are from other paths.
func (m *merger) mergeNodes(path string, base, ours, theirs tree.Node) {
	m.wanted[path] = entryOf(ours)
	switch {
	case m.same(ours, theirs), m.same(base, theirs):
	case m.same(base, ours), !ours.Exists() && base.Mode.Type() != theirs.Mode.Type(): // both removed the old node
		m.wanted[path] = entryOf(theirs)
	case ours.Mode.Type() != theirs.Mode.Type():
		winner := m.settle(path, fmt.Sprintf("%s %s, and %s %s", m.OurName, describe(base, ours), m.TheirName, describe(base, theirs)))
		if winner == Theirs {
			m.wanted[path] = entryOf(theirs)
		}
	default:
		m.wanted[path] = m.mergeAlike(path, base, ours, theirs)
	}
}

func describe(base, now tree.Node) string {
	switch {
	case !now.Exists():
		return "deleted it"
	case base.Mode.Type() == now.Mode.Type():
		return "changed it"
	case now.Mode.IsDir():
		return "made it a directory"
	case now.Mode.IsSymlink():
		return "made it a symlink"
	case now.Mode.IsFile():
		return "made it a file"
	}
	return "made it a special file"
}

// mergeAlike merges the content, mode and xattrs of two nodes of one type, each by itself.
func (m *merger) mergeAlike(path string, base, ours, theirs tree.Node) entry {
	if base.Mode.Type() != ours.Mode.Type() {
		base = tree.Node{}
	}
	merged := m.mergeContent(path, base, ours, theirs)
	merged.Nlink, merged.Mode, merged.xattrsOf = 1, ours.Mode, ours
	switch {
	case ours.Mode == theirs.Mode, base.Mode == theirs.Mode, ours.Mode.IsSymlink():
	case base.Mode == ours.Mode:
		merged.Mode = theirs.Mode
	default:
		reason := fmt.Sprintf("%s gave it mode %04o, and %s %04o", m.OurName, ours.Mode.Perm(), m.TheirName, theirs.Mode.Perm())
		winner := m.settle(path, reason)
		if winner == Theirs {
			merged.Mode = theirs.Mode
		}
	}
	switch {
	case m.sameXattrs(ours, theirs), m.sameXattrs(base, theirs):
	case m.sameXattrs(base, ours):
		merged.xattrsOf = theirs
	default:
		winner := m.settle(path, "both changed its extended attributes")
		if winner == Theirs {
			merged.xattrsOf = theirs
		}
	}
	return merged
}

func (m *merger) sameXattrs(a, b tree.Node) bool {
	if !a.Exists() {
		return false
	}
	same, err := tree.SameAspects(m.ctx, a, b, aspects)
	m.check(a.Path, err)
	return same
}

func (m *merger) mergeContent(path string, base, ours, theirs tree.Node) entry {
	reason := "both changed it, and it is not text in one encoding"
	switch {
	case m.sameContent(ours, theirs), m.sameContent(base, theirs):
		return entryOf(ours)
	case m.sameContent(base, ours):
		return entryOf(theirs)
	case !ours.Mode.IsFile():
		reason = "both changed where it leads"
	case max(base.Size, ours.Size, theirs.Size) > patch.MaxSize:
		reason = "both changed it, and it is too large to merge by lines"
	default:
		ourText, theirText := m.read(ours), m.read(theirs)
		if m.EarlierTexts[sumOfText(path, ourText, theirText)] {
			return entryOf(ours)
		}
		if text, isText := patch.Merge(m.read(base), ourText, theirText); isText {
			merged := m.settleLines(path, text)
			if tree.StoreFor(m.Ours, ours.ID, "").Info().Persistent {
				m.Texts = append(m.Texts, sumOfText(path, merged, theirText))
			}
			return entryOf(ours).holding(merged)
		}
	}
	winner := m.settle(path, reason)
	if winner == Theirs {
		return entryOf(theirs)
	}
	return entryOf(ours)
}

// sumOfText stands for a path having a merged text, which has all of theirs.
func sumOfText(path string, merged, theirs []byte) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%s %x %x", path, sha256.Sum256(merged), sha256.Sum256(theirs))))
}

func (m *merger) settleLines(path string, text patch.Merged) []byte {
	strategy := m.strategy(path)
	if text.Conflicts() > 0 {
		m.record(path, "both changed the same lines", strategy)
	}
	switch strategy {
	case Theirs:
		return text.Theirs()
	case Markers:
		return text.Marked(m.OurName, m.TheirName)
	}
	return text.Ours()
}

// journalSuffixes name the files that are one database with the file that lacks the suffix.
var journalSuffixes = []string{"-wal", "-journal", "-shm"}

// mergeDatabases takes each SQLite database whole, from one side. One side's
// journal would damage the other's main file.
func (m *merger) mergeDatabases(changed []string) {
	for _, path := range changed {
		main := path
		for _, suffix := range journalSuffixes {
			main = strings.TrimSuffix(main, suffix)
		}
		files := []string{main}
		for _, suffix := range journalSuffixes {
			files = append(files, main+suffix)
		}
		if !m.pending[path] || !m.isDatabase(m.base(main)) && !m.isDatabase(m.ours(main)) {
			continue
		}
		for _, file := range files {
			delete(m.pending, file)
		}
		differ := func(a, b func(string) tree.Node) bool {
			// A reader leaves an empty journal, and shared memory.
			return slices.ContainsFunc(files[:3], func(f string) bool { return a(f).Size+b(f).Size > 0 && !m.same(a(f), b(f)) })
		}
		winner := Theirs
		switch {
		case !differ(m.base, m.theirs):
			continue
		case differ(m.base, m.ours) && differ(m.ours, m.theirs) && !m.partlyTaken(files):
			winner = m.settle(main, "both changed this database")
		}
		if winner == Theirs {
			for _, file := range files {
				m.take(file)
			}
		}
	}
}

// partlyTaken reports whether each of our files is the base's or theirs, as a merge
// that was cut short leaves them.
func (m *merger) partlyTaken(files []string) bool {
	return !slices.ContainsFunc(files, func(f string) bool { return !m.same(m.ours(f), m.base(f)) && !m.same(m.ours(f), m.theirs(f)) })
}

func (m *merger) isDatabase(n tree.Node) bool {
	const magic = "SQLite format 3\x00"
	if !n.Mode.IsFile() || n.Size < 512 {
		return false
	}
	head := make([]byte, len(magic))
	_, err := n.Backend.ReadAt(m.ctx, n.ID, head, 0)
	m.check(n.Path, err)
	return string(head) == magic
}

// final returns what a path is to be.
func (m *merger) final(path string) entry {
	if e, ok := m.wanted[path]; ok {
		return e
	}
	return entryOf(m.ours(path))
}

// keepDirectories settles the cases in which one side has removed a directory,
// and the other still needs it.
func (m *merger) keepDirectories() {
	// kept has the directories that stay for a conflict that is named already.
	kept := map[string]bool{}
	keepAbove := func(path string) {
		for dir := range tree.Above(path) {
			kept[dir] = true
		}
	}
	for _, c := range slices.Concat(m.Conflicts, m.Settled) {
		if m.ours(c.Path).Exists() && m.final(c.Path).Exists() {
			keepAbove(c.Path)
		}
	}
	paths := slices.Sorted(maps.Keys(m.wanted))
	for _, path := range slices.Backward(paths) {
		if m.wanted[path].Mode.IsDir() || !m.ours(path).Mode.IsDir() {
			continue
		}
		names, err := tree.AllNames(m.ctx, m.ours(path))
		m.check(path, err)
		stays := slices.IndexFunc(names, func(name string) bool { return !tree.IsTemp(name) && m.final(tree.Join(path, name)).Exists() })
		if stays < 0 {
			continue
		}
		winner := Ours
		if !kept[path] {
			winner = m.settle(path, fmt.Sprintf("%s removed this directory, and %s has put %s there", m.TheirName, m.OurName, names[stays]))
		}
		if winner == Theirs {
			for _, below := range m.below(m.ours(path)) {
				m.take(below)
			}
			continue
		}
		delete(m.wanted, path)
		keepAbove(path)
	}
	m.makeParents(paths)
}

// makeParents gives each wanted node its directories, or gives up the node.
func (m *merger) makeParents(paths []string) {
	winners := map[string]Strategy{}
	for _, c := range slices.Concat(m.Conflicts, m.Settled) {
		winners[c.Path] = m.strategy(c.Path)
	}
	for _, path := range paths {
		if !m.wanted[path].Exists() {
			continue
		}
		for _, dir := range slices.Backward(slices.Collect(tree.Above(path))) {
			if m.final(dir).Mode.IsDir() {
				continue
			}
			winner, decided := winners[dir]
			switch {
			case winners[path] == Theirs, m.same(m.base(dir), m.ours(dir)): // the rest of it was not chosen
				winner = Theirs
			case !decided:
				winner = m.settle(dir, fmt.Sprintf("%s removed this directory, and %s has put %s there", m.OurName, m.TheirName, path[len(dir)+1:]))
				winners[dir] = winner
			}
			if winner != Theirs {
				delete(m.wanted, path)
				break
			}
			winners[path] = Theirs
			m.take(dir)
		}
	}
}
