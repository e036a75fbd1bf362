package history

import (
	"cmp"
	"math"
	"path"
	"slices"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
)

// trail is what happened to a path's node after a point.
type trail struct {
	// layers are its changes in place, and maybe last its removal.
	layers []journal.Change
	// stamped are those of its records that have stamps, touches included.
	stamped []journal.Change
	// first is the first record that says what the path was, and report the first
	// that a shared route made of it. Either may be zero.
	first, report journal.Change
	// stays are the paths that it had, and from when.
	stays []stay
	// live is empty if the trail ends before the present.
	live string
	// lost is why it cannot be followed, and lostMode the type of what was lost, if it is known to have existed.
	lost     string
	lostMode backends.Mode
	unlisted string
}

// stay is a node's time at one path.
type stay struct {
	path string
	from uint64
	// ino is the node's number as it left, if that is known. A move to another route changes it.
	ino uint64
}

// bearsOn reports whether a change to a path says anything of a target at or below it.
func (c *core) bearsOn(change *journal.Change, at, target string) bool {
	inPlace := change.Op == journal.Modify || change.Op == journal.Touch
	return change.Op != journal.Gap && !change.Is(journal.Nameless) && (at == target || !inPlace) && c.isShown(change)
}

// nextChange returns the first change from a point on that bears on a path,
// and the path or ancestor that it names.
func (c *core) nextChange(v *journal.View, target string, from uint64) (next journal.Change, at string) {
	for p := target; p == target || p != "/"; p = path.Dir(p) {
		for change := range v.ChangesOf(p, from) {
			if at != "" && change.Seq >= next.Seq {
				break
			}
			if c.bearsOn(&change, p, target) {
				next, at = change, p
				break
			}
		}
		if p == "/" {
			break
		}
	}
	return next, at
}

// lastChange returns the last change in [from, before) to a path, or that moved
// it or an ancestor, and which of these it names. A route's reports do not count.
func (c *core) lastChange(v *journal.View, target string, from, before uint64) (last journal.Change, at string) {
	for p := target; p == target || p != "/"; p = path.Dir(p) {
		for change := range v.ChangesOfBefore(p, before) {
			if change.Seq < max(from, last.Seq) {
				break
			}
			if c.bearsOn(&change, p, target) && !change.IsExternal() && (p == target || change.IsMove()) {
				last, at = change, p
				break
			}
		}
		if p == "/" {
			break
		}
	}
	return last, at
}

// otherSide returns what a move makes of a path at or below one of its two.
func otherSide(move *journal.Change, at, p string) string {
	if at == move.Dest {
		return move.Path + p[len(at):]
	}
	return move.Dest + p[len(at):]
}

func (c *core) predatesMount(change *journal.Change) bool {
	return change.Is(journal.Volatile) && change.Seq < c.mounted
}

func (c *core) follow(v *journal.View, p string, from uint64) trail {
	t := trail{stays: []stay{{path: p, from: from}}}
	for {
		change, at := c.nextChange(v, p, from)
		from = change.Seq + 1
		switch {
		case at == "":
			t.live = p
			return t
		case change.IsExternal() && change.Is(journal.Stamped): // the stamps decide
			if t.report.Seq == 0 && t.first.Seq == 0 {
				t.report = change
			}
			continue
		case change.Op == journal.Touch:
			t.stamped = append(t.stamped, change)
			continue
		case change.IsExternal() && change.Op == journal.Modify && change.Mode.IsDir():
			t.unlisted = lostExternally
			continue
		}
		if t.first.Seq == 0 {
			t.first = change
		}
		var goesOn bool
		p, goesOn = c.extend(&t, &change, at, p)
		if !goesOn {
			return t
		}
	}
}

// extend adds a change to a trail that is at p, and returns where it goes on, if it does.
func (c *core) extend(t *trail, change *journal.Change, at, p string) (next string, goesOn bool) {
	switch {
	case change.IsExternal():
		t.lost = lostExternally
		if at == p && change.Op != journal.Create {
			t.lostMode = change.Mode
		}
	case change.Op == journal.Exchange, change.Op == journal.Move && at == change.Path:
		if at == p && at == change.Path {
			t.lostMode, t.stays[len(t.stays)-1].ino = change.Mode, change.Ino
		}
		next = otherSide(change, at, p)
		if c.excluded(next) {
			t.lost = lostExcluded
		} else if c.predatesMount(change) {
			t.lost = lostUnmounted
		} else if c.wasElsewhere(next, c.layoutOfChange(change.Seq)) {
			t.lost = lostElsewhere
		} else {
			t.stays, t.lostMode = append(t.stays, stay{path: next, from: change.Seq + 1}), 0
			return next, true
		}
	case at != p, change.Op == journal.Create, change.Op == journal.Move, change.Is(journal.Transient):
		// The path was free just before this change.
	default:
		t.layers = append(t.layers, *change)
		if change.Is(journal.Stamped) {
			t.stamped = append(t.stamped, *change)
		}
		goesOn = change.Keep > 0 || change.Op == journal.Modify && change.Mode.IsDir()
		if change.Keep > 0 && c.predatesMount(change) {
			t.lost = lostUnmounted
		}
		return p, goesOn && !c.predatesMount(change)
	}
	return "", false
}

// whereIs returns where the node that a path had at a point is now, if no record says that it is gone.
func (c *core) whereIs(v *journal.View, p string, from uint64) (now string, found bool) {
	for {
		change, at := c.nextChange(v, p, from)
		from = change.Seq + 1
		switch {
		case at == "":
			return p, true
		case change.IsExternal(), change.Op == journal.Modify, change.Op == journal.Touch:
		case change.Op == journal.Exchange, change.Op == journal.Move && at == change.Path:
			p = otherSide(&change, at, p)
		default:
			return "", false
		}
	}
}

// addShared adds the changes that were made through a file's other names.
func (c *core) addShared(v *journal.View, t *trail, live *backends.Attr) {
	ino, end := live.Ino, uint64(math.MaxUint64)
	if t.live == "" && len(t.layers) > 0 {
		last := t.layers[len(t.layers)-1]
		ino, end = last.Ino, last.Seq
	}
	for _, stay := range slices.Backward(t.stays) {
		ino = cmp.Or(stay.ino, ino)
		for change := range v.SharedChanges(ino, stay.from) {
			if change.Seq >= end {
				break
			}
			if c.predatesMount(&change) || !c.isShown(&change) {
				continue
			}
			if change.Op == journal.Modify {
				t.layers = insertChange(t.layers, change)
			}
			if change.Is(journal.Stamped) {
				t.stamped = insertChange(t.stamped, change)
			}
		}
		end = min(end, stay.from)
	}
	// What came after a layer that stands alone does not matter.
	if i := slices.IndexFunc(t.layers, func(l journal.Change) bool { return l.Keep == 0 && !l.Mode.IsDir() }); i >= 0 {
		t.layers, t.live, t.lost = t.layers[:i+1], "", ""
		t.stamped = slices.DeleteFunc(t.stamped, func(s journal.Change) bool { return s.Seq > t.layers[i].Seq })
	}
}

func insertChange(sorted []journal.Change, change journal.Change) []journal.Change {
	i, found := slices.BinarySearchFunc(sorted, change.Seq, func(c journal.Change, seq uint64) int { return cmp.Compare(c.Seq, seq) })
	if found {
		return sorted
	}
	return slices.Insert(sorted, i, change)
}
