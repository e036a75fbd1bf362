package table

import "bytes"

// maxDepth is more than any real tree has, and ends a cycle of pages.
const maxDepth = 24

// cursor is a path from the root to an element of a leaf. Its methods run
// under guard.
type cursor struct {
	snap  *Snapshot
	depth int // of the leaf
	path  [maxDepth]struct {
		page page
		at   int
	}
}

// leaf returns the position. It may be one past the leaf's last element.
func (c *cursor) leaf() (page, int) { return c.path[c.depth].page, c.path[c.depth].at }

// seek goes to where key is, or would be put.
func (c *cursor) seek(key []byte) (found bool) {
	c.depth, c.path[0].page = 0, c.snap.root
	for {
		step := &c.path[c.depth]
		step.at = step.page.search(key)
		found = step.at < step.page.count() && bytes.Equal(step.page.key(step.at), key)
		if step.page.isLeaf() {
			return found
		}
		if !found && step.at > 0 {
			step.at--
		}
		c.descend()
	}
}

func (c *cursor) descend() {
	child := c.snap.child(c.leaf())
	c.depth++
	c.path[c.depth].page, c.path[c.depth].at = child, 0
}

// settle moves from past the end of a leaf to the start of the next, and
// reports whether the cursor is at an element.
func (c *cursor) settle() bool {
	for c.path[c.depth].at >= c.path[c.depth].page.count() {
		if c.depth == 0 {
			return false
		}
		c.depth--
		c.path[c.depth].at++
	}
	for !c.path[c.depth].page.isLeaf() {
		c.descend()
	}
	return true
}

func (c *cursor) next() bool {
	c.path[c.depth].at++
	return c.settle()
}

// misled reports whether a key that seek did not find may be there after all. A
// binary search that a damaged key has misled ends next to that key.
func (c *cursor) misled(key []byte) bool {
	p, at := c.leaf()
	sound := at == 0 || p.intact(at-1)
	if sound && c.settle() {
		p, at = c.leaf()
		sound = p.intact(at) && bytes.Compare(p.key(at), key) > 0
	}
	return !sound
}

var errMisled = Damaged("a key fails its checksum")
