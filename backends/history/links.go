package history

import (
	"maps"
	"slices"

	"github.com/deepmount/deepmount/internal/tree"
)

// planLinks gives each file that had several names one that restores it, and links the others to that.
func (j *job) planLinks() {
	m := j.comparison
	groups, held := map[uint64][]*pair{}, map[uint64]bool{}
	for _, path := range slices.Sorted(maps.Keys(m.pairs)) {
		switch p := m.pairs[path]; {
		case j.alone[path] || !p.chosen || m.unknown[path] != "":
			held[p.b.Ino] = true
		case p.a.Mode.IsFile() || p.a.Mode.IsSymlink():
			groups[p.a.Ino] = append(groups[p.a.Ino], p)
		}
	}
	planned := map[string]int{}
	for i, c := range j.plan.Changes {
		planned[c.Path] = i
		j.plan.Changes[i].New.Nlink = 1
	}
	j.plan.Placed = map[uint64]string{}
	dropped, taken := map[string]bool{}, map[uint64]bool{}
	change := func(p *pair) *tree.Change {
		if _, ok := planned[p.b.path]; !ok {
			planned[p.b.path] = len(j.plan.Changes)
			j.plan.Changes = append(j.plan.Changes, tree.Change{Path: p.b.path, Old: p.b.Attr, New: p.a.Attr})
		}
		return &j.plan.Changes[planned[p.b.path]]
	}
	for _, ino := range slices.Sorted(maps.Keys(groups)) {
		for _, group := range splitUnlinked(groups[ino]) {
			leader := leaderOf(group)
			isTogether := func(p *pair) bool { return p.b.Mode.Type() == p.a.Mode.Type() && p.b.Ino == leader.b.Ino }
			together := len(slices.DeleteFunc(slices.Clone(group), func(p *pair) bool { return !isTogether(p) }))
			_, differs := planned[leader.b.path]
			// Its node has names that must not change with it.
			isShared := together > 0 && int(leader.b.Nlink) > together && (leader.b.Ino != ino || taken[ino] || differs && held[ino])
			anew := isShared && j.writable(leader.b.path)
			taken[leader.b.Ino] = taken[leader.b.Ino] || !anew
			if anew {
				change(leader).Anew = true
			}
			if len(group) == 1 {
				continue
			}
			if together > 0 && !anew {
				j.plan.Placed[ino] = leader.b.path
			}
			for _, p := range group {
				if together > 0 && !anew && isTogether(p) {
					dropped[p.b.path] = p != leader
				} else if j.writable(p.b.path) {
					c := change(p)
					c.Anew, c.New.Nlink = true, uint32(len(group))
				}
			}
			if i, ok := planned[leader.b.path]; ok && together > 0 && !anew {
				j.plan.Changes[i].New.Ino = 0 // it is no link to itself
			}
		}
	}
	j.plan.Changes = slices.DeleteFunc(j.plan.Changes, func(c tree.Change) bool { return dropped[c.Path] })
}

// splitUnlinked keeps apart files that only seem to be one, as when a store has given a number out twice.
func splitUnlinked(group []*pair) [][]*pair {
	first := group[0].a
	if !slices.ContainsFunc(group, func(p *pair) bool {
		return p.a.Size != first.Size || p.a.Mode != first.Mode || p.a.copied != nil && p.a.Nlink == 1 || p.a.Ino == 0
	}) {
		return [][]*pair{group}
	}
	return slices.Collect(slices.Chunk(group, 1))
}

// leaderOf returns the name that still has the file, or else one that has any.
func leaderOf(group []*pair) *pair {
	hasAny := func(p *pair) bool { return p.b.Mode.Type() == p.a.Mode.Type() }
	if i := slices.IndexFunc(group, func(p *pair) bool { return hasAny(p) && p.b.Ino == p.a.Ino }); i >= 0 {
		return group[i]
	}
	return group[max(0, slices.IndexFunc(group, hasAny))]
}
