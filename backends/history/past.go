package history

import (
	"cmp"
	"context"
	"math"
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// A point is a place among the changes: the past there lacks the change with
// that Seq and all later ones.
const present = math.MaxUint64

// Why a path's past is not known.
const (
	lostExternally = "it was changed behind the mount"
	lostUnmounted  = "it was on a memory route, which has been unmounted since"
	lostExcluded   = "it was moved to a path that history excludes"
	lostUnrecorded = "it was changed while history was not recording"
)

var losses = map[journal.Loss]string{
	journal.LossExternal:   lostExternally,
	journal.LossTooLarge:   "its old content was too large to keep in the room that the history had",
	journal.LossUnreadable: "its old content could not be read",
}

var errDropped = backends.Errorf(syscall.ENOENT, "that point has been dropped from the history")

// state is what a path was at a point.
type state struct {
	path  string
	point uint64
	// mode is zero if there was nothing, or if lost and not even that is known.
	mode           backends.Mode
	uid, gid, rdev uint32
	ino            uint64
	mtime, size    int64
	target         string
	lost           string

	// The content is blocks, over the first keep bytes of the live node.
	blocks map[int64]journal.Ref
	limits map[int64]int64 // for blocks of which only a part counts
	keep   int64
	// live is where the node is now, if it has been followed that far.
	live  string
	now   liveNode
	ctime int64 // of the live node
	route string
	// used is what it would take to save the live file, and inRAM where.
	used  int64
	inRAM bool
	// layered is true if a record says that the node has changed since.
	layered bool
}

type liveNode struct {
	ino, version uint64
	nlink        uint32
}

func (s *state) exists() bool { return s.mode != 0 }

// trail is what happened to a path's node after a point.
type trail struct {
	// layers are its changes in place, and maybe last its removal.
	layers []journal.Change
	// stays are the paths that it had, and from when.
	stays []stay
	// live is empty if the trail ends before the present.
	live string
	lost string
	// lostMode is the type of what was lost, if it is known to have existed.
	lostMode backends.Mode
}

// stay is a node's time at one path.
type stay struct {
	path string
	from uint64
	// ino is the node's number as it left, if that is known. A move to another route changes it.
	ino uint64
}

// nextChange returns the first change from a point on that bears on a path,
// and the path or ancestor that it names.
func nextChange(v *journal.View, target string, from uint64) (next journal.Change, at string) {
	for p := target; p == target || p != "/"; p = path.Dir(p) {
		for c := range v.ChangesOf(p, from) {
			if at != "" && c.Seq >= next.Seq {
				break
			}
			if c.Op != journal.Gap && c.Flags&journal.Nameless == 0 && (p == target || c.Op != journal.Modify) {
				next, at = c, p
				break
			}
		}
		if p == "/" {
			break
		}
	}
	return next, at
}

func (c *core) predatesMount(change *journal.Change) bool {
	return change.Flags&journal.Volatile != 0 && change.Seq < c.journal.FirstSeq
}

func (c *core) follow(v *journal.View, p string, from uint64) trail {
	t := trail{stays: []stay{{path: p, from: from}}}
	for {
		change, at := nextChange(v, p, from)
		from = change.Seq + 1
		switch {
		case at == "":
			t.live = p
		case change.Loss == journal.LossExternal:
			t.lost = lostExternally
			if at == p && change.Op != journal.Create {
				t.lostMode = change.Mode
			}
		case change.Op == journal.Exchange, change.Op == journal.Move && at == change.Path:
			to := change.Dest
			if at == to {
				to = change.Path
			}
			if at == p && at == change.Path {
				t.lostMode, t.stays[len(t.stays)-1].ino = change.Mode, change.Ino
			}
			p = to + p[len(at):]
			if c.excluded(p) {
				t.lost = lostExcluded
			} else if c.predatesMount(&change) {
				t.lost = lostUnmounted
			} else {
				t.stays, t.lostMode = append(t.stays, stay{path: p, from: from}), 0
				continue
			}
		case at != p, change.Op == journal.Create, change.Op == journal.Move, change.Flags&journal.Transient != 0:
			// The path was free just before this change.
		default:
			t.layers = append(t.layers, change)
			goesOn := change.Keep > 0 || change.Op == journal.Modify && change.Mode.IsDir()
			if goesOn && !c.predatesMount(&change) {
				continue
			} else if change.Keep > 0 {
				t.lost = lostUnmounted
			}
		}
		return t
	}
}

// addShared adds the changes that were made through a file's other names.
func (c *core) addShared(v *journal.View, t *trail, live *backends.Attr) {
	ino, end := live.Ino, uint64(present)
	if t.live == "" && len(t.layers) > 0 {
		last := t.layers[len(t.layers)-1]
		ino, end = last.Ino, last.Seq
	}
	for _, l := range slices.Backward(t.stays) {
		ino = cmp.Or(l.ino, ino)
		for change := range v.SharedChanges(ino, l.from) {
			if change.Seq >= end {
				break
			}
			i, found := slices.BinarySearchFunc(t.layers, change.Seq, func(l journal.Change, seq uint64) int { return cmp.Compare(l.Seq, seq) })
			if !found && !c.predatesMount(&change) {
				t.layers = slices.Insert(t.layers, i, change)
			}
		}
		end = min(end, l.from)
	}
}

// flatten lays a trail over the live node, which is zero if there is none.
func (c *core) flatten(v *journal.View, t *trail, live *backends.Attr, s *state) {
	if t.live != "" && live.Mode != 0 || len(t.layers) > 0 {
		c.addShared(v, t, live)
	}
	s.lost = t.lost
	if t.live != "" && live.Mode != 0 {
		s.setLive(t.live, live)
	}
	if len(t.layers) == 0 {
		s.mode = cmp.Or(s.mode, t.lostMode)
		return
	}
	first := &t.layers[0]
	s.mode, s.uid, s.gid, s.rdev, s.ino, s.mtime = first.Mode, first.UID, first.GID, first.Rdev, first.Ino, first.Mtime
	s.size, s.keep, s.layered = first.Size, first.Size, true
	for i := range t.layers {
		layer := &t.layers[i]
		if layer.Loss != 0 && (s.keep > 0 || i == 0) {
			s.lost = losses[layer.Loss]
			return
		}
		if !s.addBlocks(v, layer) {
			s.lost = journal.ErrGone.Error()
			if c.predatesMount(layer) {
				s.lost = lostUnmounted
			}
			return
		}
		next := journal.Change{Seq: present, Mtime: live.Mtime.UnixNano()}
		if i+1 < len(t.layers) {
			next = t.layers[i+1]
		}
		if s.keep > 0 && s.lost == "" && c.editedUnmounted(v, layer, &next) {
			s.lost = lostUnrecorded
			return
		}
	}
	switch {
	case s.keep == 0 && !s.mode.IsDir():
		s.lost = ""
	case s.keep > 0 && s.lost == "" && (s.live == "" || live.Mode.Type() != s.mode.Type() || live.Size < s.keep):
		s.lost = lostUnrecorded
	}
}

// editedUnmounted reports whether a file was written after one change to it and
// before this mount, as the next change found it. The first's blocks then lie
// over other bytes than they were saved from.
func (c *core) editedUnmounted(v *journal.View, change, next *journal.Change) bool {
	if change.Seq >= c.journal.FirstSeq || next.Seq < c.journal.FirstSeq || next.Mtime >= c.opened || !change.Mode.IsFile() {
		return false
	}
	step, _ := v.Step(change.Step)
	return writtenAfter(&step, next.Mtime)
}

// clockSlack allows for a change landing a little after it was recorded.
const clockSlack = 2 * time.Second

func writtenAfter(s *journal.Step, mtime int64) bool {
	return s.Done && mtime > s.Time+s.Duration+int64(clockSlack)
}

func (s *state) setLive(path string, a *backends.Attr) {
	s.mode, s.uid, s.gid, s.rdev, s.ino, s.mtime = a.Mode, a.UID, a.GID, a.Rdev, a.Ino, a.Mtime.UnixNano()
	if !a.Mode.IsDir() {
		s.size, s.keep = a.Size, a.Size
	}
	s.live, s.now, s.ctime = path, liveNode{a.Ino, a.Version, a.Nlink}, a.Ctime.UnixNano()
}

// addBlocks puts a later layer under the state, and reports whether all that it needs of it is still kept.
func (s *state) addBlocks(v *journal.View, layer *journal.Change) bool {
	for _, b := range v.Blocks(layer.Seq) {
		limit := s.keep - b.Index*blockSize
		if _, covered := s.blocks[b.Index]; covered || limit <= 0 {
			continue
		}
		if !v.Has(b.Ref) {
			return false
		}
		if s.blocks == nil {
			s.blocks = map[int64]journal.Ref{}
		}
		s.blocks[b.Index] = b.Ref
		if limit < int64(b.Ref.Size) {
			if s.limits == nil {
				s.limits = map[int64]int64{}
			}
			s.limits[b.Index] = limit
		}
	}
	s.keep = min(s.keep, layer.Keep)
	return true
}

// viewAt is View for a question about a point, which must still be known.
func (c *core) viewAt(point uint64, f func(*journal.View)) error {
	known := false
	err := c.journal.View(func(v *journal.View) {
		horizon, _ := v.Bounds()
		known = point >= horizon || slices.ContainsFunc(v.Checkpoints(), func(cp journal.Checkpoint) bool { return cp.Seq == point })
		if known {
			f(v)
		}
	})
	if err == nil && !known {
		return errDropped
	}
	return err
}

// stateAt returns what a path was at a point. If that rests on a live file, it
// first calls peek, which may be nil, and the state is true of what peek read.
func (c *core) stateAt(ctx context.Context, path string, point uint64, peek func(backends.ID) error) (state, error) {
	s := state{path: path, point: point}
	if point == present {
		live, err := c.lookLive(ctx, path, &s, peek)
		if live.Mode != 0 {
			s.setLive(path, &live)
		}
		return s, err
	}
	// The live node is looked at before the journal, which by then holds
	// whatever has been done to it.
	var live backends.Attr
	var held *tree.PathLock
	defer func() { held.Unlock() }()
	for lookedAt := ""; ; {
		var t trail
		err := c.viewAt(point, func(v *journal.View) {
			t = c.follow(v, path, point)
			if t.live == "" || t.live == lookedAt {
				c.flatten(v, &t, &live, &s)
			}
		})
		if err != nil {
			return s, err
		} else if t.live == "" || t.live == lookedAt {
			break
		}
		held.Unlock()
		lookedAt = t.live
		held, err = c.lockPath(ctx, lookedAt)
		if err != nil {
			return s, err
		}
		live, err = c.lookLive(ctx, lookedAt, &s, peek)
		if err != nil {
			return s, err
		}
	}
	if ref, saved := s.blocks[0]; saved && s.mode.IsSymlink() {
		target, err := c.journal.Read(ref)
		s.target = string(target)
		if err != nil {
			s.lost = err.Error()
		}
	} else if !s.mode.IsSymlink() {
		s.target = ""
	}
	return s, nil
}

// lookLive returns the attributes of what is at a path now, or zero ones.
func (c *core) lookLive(ctx context.Context, path string, s *state, peek func(backends.ID) error) (backends.Attr, error) {
	attr, err := tree.Resolve(ctx, c.inner, path)
	if tree.IsAbsent(err) {
		return backends.Attr{}, nil
	} else if err != nil {
		return backends.Attr{}, err
	}
	defer c.inner.Forget(attr.ID, 1)
	place := c.locator.Locate(attr.ID)
	s.route, s.inRAM, s.used = place.Route, !place.Info.Persistent, min(attr.Size, attr.Used)
	if attr.Mode.IsSymlink() {
		s.target, err = c.inner.Readlink(ctx, attr.ID)
	} else if attr.Mode.IsFile() && peek != nil {
		err = peek(attr.ID)
	}
	return attr, err
}

// namesAt returns, in order, every name that a directory may have held at a point.
func (c *core) namesAt(ctx context.Context, dir string, point uint64) ([]string, error) {
	var names []string
	var held *tree.PathLock
	defer func() { held.Unlock() }()
	// A name removed while the live directory is being listed is in the journal afterwards.
	for live, listed := dir, ""; live != "" && live != listed; {
		if point != present {
			held.Unlock()
			var err error
			held, err = c.lockPath(ctx, live)
			if err != nil {
				return nil, err
			}
		}
		entries, err := c.listLive(ctx, live)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			names = append(names, e.Name)
		}
		listed = live
		if point == present {
			break
		}
		err = c.viewAt(point, func(v *journal.View) {
			t := c.follow(v, dir, point)
			for _, l := range t.stays {
				names = slices.AppendSeq(names, v.NamesIn(l.path, l.from))
			}
			live = t.live
		})
		if err != nil {
			return nil, err
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (c *core) listLive(ctx context.Context, path string) (entries []backends.Entry, err error) {
	attr, err := tree.Resolve(ctx, c.inner, path)
	if err == nil {
		defer c.inner.Forget(attr.ID, 1)
		entries, err = c.inner.List(ctx, attr.ID)
	}
	if tree.IsAbsent(err) {
		return nil, nil
	}
	return entries, err
}

// entriesAt returns what a directory held at a point, without what history excludes.
func (c *core) entriesAt(ctx context.Context, dir string, point uint64) ([]state, error) {
	names, err := c.namesAt(ctx, dir, point)
	var entries []state
	for _, name := range names {
		if p := tree.Join(dir, name); point == present || !c.excluded(p) {
			s, err := c.stateAt(ctx, p, point, nil)
			if err != nil {
				return nil, err
			} else if s.exists() {
				entries = append(entries, s)
			}
		}
	}
	return entries, err
}
