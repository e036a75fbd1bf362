package journal

import (
	"cmp"
	"slices"
	"strings"
)

// What the pins need of the changes before the horizon.
//
// The changes from one pin to the next are judged together: a later pin needs
// whatever an earlier one needs of the changes after both.
//
// On a route that a pin does not copy, each of its paths leads along a trail of
// changes to its content. A change that no such trail reaches is dropped.
//
// On a route that it copies, the pin needs no content, only the proof that no
// one else has changed a file since. So the changes to a path that follow each
// other with no break are merged into one.
//
// A running step needs the points at its start and its present end, which are
// its anchors. From its start on only content is dropped, since an undo must
// still learn which other steps changed its files.

// surplus is what can go.
type surplus struct {
	changes []uint64
	blocks  [][2]uint64        // Seq and index
	merged  map[uint64]*Change // those that have taken later ones in
	// needed holds the content that stays, and records counts the changes that do.
	needed  hashes
	records int64
}

// boundary is a point from which the changes are judged afresh.
type boundary struct {
	seq      uint64
	isAnchor bool
	isPin    bool
}

// trailNode is a path in the tree of those that have changed since a boundary.
type trailNode struct {
	children map[string]*trailNode
	// closed is true if no trail reaches the path, nor those below it that have no node.
	closed bool
	// seen is true once a change has told what the node was. keep and blocks say
	// how much of its content the changes so far hold.
	seen   bool
	keep   int64
	blocks map[int64]bool
	// last is the latest change that was kept for the path's stamps.
	last *Change
}

func (n *trailNode) at(path string) *trailNode {
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if n.children == nil {
			n.children = map[string]*trailNode{}
		}
		if n.children[name] == nil {
			n.children[name] = &trailNode{closed: n.closed}
		}
		n = n.children[name]
	}
	return n
}

// isReached reports whether a trail reaches the path, or one below it.
func (n *trailNode) isReached() bool {
	for _, child := range n.children {
		if child.isReached() {
			return true
		}
	}
	return !n.closed
}

func (n *trailNode) close() { *n = trailNode{closed: true} }

type judge struct {
	view *View
	surplus
	pinned, anchored bool
	trails, stamps   *trailNode
	shared           map[uint64]*trailNode // by inode number
	gaps             map[string]bool
}

// surplus judges the changes before a point.
func (v *View) surplus(before uint64, boundaries []boundary) surplus {
	slices.SortStableFunc(boundaries, func(a, b boundary) int { return cmp.Compare(a.seq, b.seq) })
	j := judge{view: v, surplus: surplus{merged: map[uint64]*Change{}, needed: hashes{}}}
	for c := range v.Changes(0, before) {
		for ; len(boundaries) > 0 && boundaries[0].seq <= c.Seq; boundaries = boundaries[1:] {
			j.pinned = j.pinned || boundaries[0].isPin || boundaries[0].isAnchor
			j.anchored = j.anchored || boundaries[0].isAnchor
			j.trails, j.stamps, j.shared, j.gaps = new(trailNode), new(trailNode), map[uint64]*trailNode{}, map[string]bool{}
		}
		j.judge(&c)
	}
	return j.surplus
}

func (j *judge) judge(c *Change) {
	var stays bool
	var limit *trailNode // says which of its blocks stay
	switch {
	case !j.pinned:
	case c.Op == Gap:
		stays = !j.gaps[c.Dest]
		j.gaps[c.Dest] = true
	case c.Is(Stamped) && !j.anchored:
		stays = j.judgeStamps(c)
		if c.Is(Crossing) && c.IsMove() {
			j.judgeTrail(c)
		}
	default:
		stays, limit = j.judgeTrail(c)
	}
	for _, b := range j.view.Blocks(c.Seq) {
		if limit != nil && limit.takes(b) {
			stays = true
			j.needed.add(b.Ref)
		} else {
			j.blocks = append(j.blocks, [2]uint64{c.Seq, uint64(b.Index)})
		}
	}
	if limit != nil {
		limit.keep = min(limit.keep, c.Keep)
		if limit.keep == 0 && limit != j.shared[c.Ino] {
			limit.close()
		}
	}
	if stays || j.anchored {
		j.records++
	} else {
		j.changes = append(j.changes, c.Seq)
	}
}

// takes reports whether a block adds to what is known of the node's content.
func (n *trailNode) takes(b Block) bool {
	if n.blocks[b.Index] || b.Index*BlockSize >= n.keep {
		return false
	}
	if n.blocks == nil {
		n.blocks = map[int64]bool{}
	}
	n.blocks[b.Index] = true
	return true
}

// judgeTrail reports whether a change stays whatever its blocks, and returns the
// node whose content they may add to.
func (j *judge) judgeTrail(c *Change) (stays bool, content *trailNode) {
	n := j.trails.at(c.Path)
	switch {
	case c.Op == Touch, c.IsExternal() && c.Is(Stamped):
		return false, nil
	case c.IsMove():
		dest := j.trails.at(c.Dest)
		stays = n.isReached() || dest.isReached()
		*n, *dest = *dest, *n
		if c.Op == Move {
			n.close()
		}
		return stays, nil
	case c.Op == Modify && c.Mode.IsDir():
		stays = !n.closed && (!n.seen || c.IsExternal())
		n.seen = true
		return stays, nil
	case c.Op == Modify && c.Is(Shared): // its other names depend on it
		if j.shared[c.Ino] == nil {
			j.shared[c.Ino] = new(trailNode)
		}
		n = j.shared[c.Ino]
	case c.Op == Create, c.Mode.IsDir(), c.IsExternal(), c.Is(Transient):
		stays = n.isReached()
		n.close()
		return stays, nil
	case n.closed:
		return false, nil
	}
	stays = !n.seen || c.Keep < n.keep || c.Op != Modify || c.Loss != 0 && n.keep > 0
	if !n.seen {
		n.seen, n.keep = true, c.Size
	}
	return stays, n
}

// judgeStamps reports whether a change stays, having merged it into an earlier one if not.
func (j *judge) judgeStamps(c *Change) bool {
	if c.IsExternal() || c.Op == Touch && c.Mode.IsDir() {
		return false
	}
	n := j.stamps.at(c.Path)
	follows := n.last != nil && continues(n.last.After, c.Before)
	switch {
	case c.IsMove():
		dest := j.stamps.at(c.Dest)
		isOwn := n.last != nil && n.last.Before.Mode == 0 && n.last.After.Mode != 0
		// As when a file is saved under another name, and renamed into place.
		if !c.isLandmark() && !c.Is(Crossing) && isOwn && dest.last != nil && dest.last.After.Mode == 0 {
			j.merge(dest, n.last.After)
			j.merge(n, Stamp{})
			return false
		}
		*n, *dest = trailNode{}, trailNode{}
	case c.Is(Shared|Foreign) || c.Op == Touch && !follows:
		n.last = nil
	case follows:
		j.merge(n, c.After)
		return false
	default:
		n.last = new(*c)
	}
	return true
}

// continues reports whether a change found what the one before it left.
func continues(after, before Stamp) bool {
	if after.Mode.IsDir() {
		return after.Resembles(before)
	}
	return after.Same(before)
}

// merge makes the last change to a path leave another stamp. If it then has made
// nothing out of nothing, it goes.
func (j *judge) merge(n *trailNode, after Stamp) {
	n.last.After = after
	j.merged[n.last.Seq] = n.last
	if n.last.Before.Mode == 0 && after.Mode == 0 {
		delete(j.merged, n.last.Seq)
		j.changes, j.records = append(j.changes, n.last.Seq), j.records-1
		n.last = nil
	}
}
