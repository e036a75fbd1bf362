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

// point is a place among the changes: the past there lacks the change with that
// seq and all later ones.
type point struct {
	seq  uint64
	time int64
	// step is the step that begins here, if the point was named so.
	step uint64
	// of is the step that it was named by, if any.
	of  uint64
	pin *journal.Checkpoint
}

// anyStep, as a point's step, takes each path as the first step that changed it found it.
const anyStep = math.MaxUint64

var present = point{seq: math.MaxUint64}

func pointOfPin(pin *journal.Checkpoint) point {
	return point{seq: pin.Seq, time: pin.Time, of: pin.Step, pin: pin}
}

// copies reports whether the point is a pin that has a copy of a route.
func (p point) copies(rt *route) bool { return p.pin != nil && slices.Contains(p.pin.Copied, rt.Match) }

// Why a path's past is not known.
const (
	lostExternally = "it was changed behind the mount"
	lostUnmounted  = "it was on a memory route, which has been unmounted since"
	lostExcluded   = "it was moved to a path that history excludes"
	lostElsewhere  = "it was moved to a store that is no longer mounted"
	lostUnrecorded = "it was changed while history was not recording"
	lostUncovered  = "the checkpoint does not cover its route"
	lostForgotten  = "it was removed with `deepmount forget`"
	lostUnproven   = "its store does not tell whether its entries have changed since; a checkpoint would"
)

var losses = map[journal.Loss]string{
	journal.LossExternal:   lostExternally,
	journal.LossTooLarge:   "its old content was too large to keep in the room that the history had",
	journal.LossUnreadable: "its old content could not be read",
	journal.LossForgotten:  lostForgotten,
	journal.LossUnknown:    "its old content was no longer known when the checkpoint got its copy",
	journal.LossUncopied:   "it changed again before the history had a copy of it",
}

var errDropped = backends.Errorf(syscall.ENOENT, "that point has been dropped from the history")

// state is what a path was at a point.
type state struct {
	path  string
	point point
	// Attr has no ID. Its mode is zero if there was nothing, or if lost and not even that is known.
	backends.Attr
	target string
	lost   string
	route  *route
	// stamp is its stamp, if it was on a shared route.
	stamp journal.Stamp
	// copied is its entry in a pin's copy, if it comes from one.
	copied *journal.Entry
	// proof is what a directory's list of names is checked against.
	proof *proof

	// The content is blocks, over the first keep bytes of the live node.
	blocks map[int64]journal.Ref
	limits map[int64]int64 // for blocks of which only a part counts
	keep   int64
	// live is where the node is now, if it has been followed that far, and now what it is.
	live string
	now  backends.Attr
}

func (s *state) exists() bool { return s.Mode != 0 }

func (s *state) name() string { return path.Base(s.path) }

func (s *state) setLive(path string, a *backends.Attr) {
	s.Attr, s.live, s.now = *a, path, *a
	s.ID = 0
	if !a.Mode.IsDir() {
		s.keep = a.Size
	}
}

// setCopied makes the state that of an entry in a pin's copy.
func (s *state) setCopied(e *journal.Entry) {
	*s = state{path: s.path, point: s.point, route: s.route, copied: e, stamp: e.Stamp, Attr: backends.Attr{
		Mode: e.Mode, UID: e.UID, GID: e.GID, Rdev: e.Rdev, Ino: e.Ino, Nlink: e.Nlink, Size: e.Size, Mtime: time.Unix(0, e.Mtime),
	}}
	if e.Mode.IsDir() {
		return
	}
	s.lost, s.blocks = losses[e.Loss], make(map[int64]journal.Ref, len(e.Blocks))
	for _, b := range e.Blocks {
		s.blocks[b.Index] = b.Ref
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
	if i := slices.IndexFunc(t.stays, func(stay stay) bool { return stay.ino != 0 }); i >= 0 {
		defer func() { s.Ino = t.stays[i].ino }() // it may have gone to another route since
	}
	if len(t.layers) == 0 {
		s.Mode = cmp.Or(s.Mode, t.lostMode)
		return
	}
	first := &t.layers[0]
	s.Attr = backends.Attr{
		Mode: first.Mode, UID: first.UID, GID: first.GID, Rdev: first.Rdev, Ino: first.Ino, Size: first.Size, Mtime: time.Unix(0, first.Mtime),
	}
	s.keep = first.Size
	for i := range t.layers {
		layer := &t.layers[i]
		if layer.Loss != 0 && (s.keep > layer.Keep || i == 0 && layer.Loss == journal.LossUnreadable) {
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
		nextMtime := live.Mtime.UnixNano()
		if i+1 < len(t.layers) {
			nextMtime = t.layers[i+1].Mtime
		}
		if s.keep > 0 && s.lost == "" && c.isLegacy(layer.Seq) && writtenAfter(v, layer.Step, nextMtime) && c.isLastLegacy(t, i) {
			s.lost = lostUnrecorded
			return
		}
	}
	switch {
	case s.keep == 0 && !s.Mode.IsDir():
		s.lost = ""
	case s.keep > 0 && s.lost == "" && (s.live == "" || live.Mode.Type() != s.Mode.Type() || live.Size < s.keep):
		s.lost = lostExternally
	}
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
func (c *core) viewAt(at point, f func(*journal.View)) error {
	known := false
	err := c.journal.View(func(v *journal.View) {
		known = v.Knows(at.seq) || at.pin != nil && c.pins.has(at.pin)
		if known {
			f(v)
		}
	})
	if err == nil && !known {
		return errDropped
	}
	return err
}

// isOutside reports whether a point knows nothing of a path, which it so neither shows nor restores.
func (c *core) isOutside(p string, at point) bool {
	if at == present {
		return false
	}
	then := c.layoutOfChange(at.seq)
	if at.of != 0 { // a step that changed nothing shares its place with the next mount's first
		then = c.layoutOfStep(at.of)
	}
	return c.excluded(p) || c.wasElsewhere(p, then) || at.pin != nil && c.isLeftOut(p, at.pin.Left)
}

// stateAt returns what a path was at a point. If that rests on a live file, it
// first calls peek, which may be nil, and the state is true of what peek read.
func (c *core) stateAt(ctx context.Context, path string, at point, peek func(backends.ID) error) (s state, err error) {
	s = state{path: path, point: at, route: c.routeAt(path, false)}
	switch {
	case at == present:
		var live backends.Attr
		live, err = c.lookLive(ctx, path, &s, peek)
		if live.Mode != 0 {
			s.setLive(path, &live)
			s.stamp = s.route.stampOf(&live)
		}
		return s, err
	case c.isOutside(path, at):
	case at.pin != nil:
		err = c.readPin(ctx, &s, peek)
	default:
		err = c.readLog(ctx, &s, peek)
	}
	if err == nil && !s.Mode.IsDir() && c.isFixed(path) {
		s = state{path: path, point: at, route: s.route, Attr: backends.Attr{Mode: backends.TypeDir | 0o755, UID: self.UID, GID: self.GID}}
	}
	if ref, saved := s.blocks[0]; saved && s.Mode.IsSymlink() {
		target, err := c.journal.Read(ref)
		s.target = string(target)
		if err != nil {
			s.lost = err.Error()
		}
	} else if !s.Mode.IsSymlink() {
		s.target = ""
	}
	return s, err
}

// readPin takes a state from a pin's copy, or for a route that has none, from the log.
func (c *core) readPin(ctx context.Context, s *state, peek func(backends.ID) error) error {
	if !c.pins.has(s.point.pin) {
		return errDropped
	}
	e, exact, err := c.journal.EntryAt(&s.point.pin.Root, s.path)
	switch {
	case err != nil:
		s.lost = err.Error()
	case exact && !e.Passage:
		s.setCopied(e)
	case e != nil && !exact:
		s.lost = losses[e.Loss]
	case e != nil || c.anyRule || !s.point.copies(s.route):
		if err := c.readLog(ctx, s, peek); err != nil {
			return err
		}
		if e == nil && s.point.copies(s.route) {
			*s = state{path: s.path, point: s.point, route: s.route}
		} else if e != nil && !s.Mode.IsDir() {
			s.setCopied(e)
		}
		s.copied = e
	}
	return nil
}

// readLog lays the records since the state's point over the live node.
func (c *core) readLog(ctx context.Context, s *state, peek func(backends.ID) error) error {
	// The live node is looked at before the journal, which by then holds
	// whatever has been done to it.
	var live backends.Attr
	var held *tree.PathLock
	defer func() { held.Unlock() }()
	home := s.route
	for lookedAt := ""; ; {
		var t trail
		var p *proof
		err := c.viewAt(s.point, func(v *journal.View) {
			t = c.follow(v, s.path, s.point.seq)
			if t.live == "" || t.live == lookedAt {
				c.flatten(v, &t, &live, s)
				p = c.gatherProof(v, &t, s, home)
			}
		})
		if err != nil {
			return err
		} else if p != nil {
			return c.verify(ctx, s, p)
		}
		held.Unlock()
		lookedAt = t.live
		held, err = c.lockPath(ctx, lookedAt)
		if err != nil {
			return err
		}
		live, err = c.lookLive(ctx, lookedAt, s, peek)
		if err != nil {
			return err
		}
	}
}

// lookLive returns the attributes of what is at a path now, or zero ones.
func (c *core) lookLive(ctx context.Context, path string, s *state, peek func(backends.ID) error) (backends.Attr, error) {
	n, err := tree.Open(ctx, c.inner, path)
	if err != nil || !n.Exists() {
		return backends.Attr{}, err
	}
	defer n.Release()
	s.route = c.routeOf(c.locator.Locate(n.ID))
	if n.Mode.IsSymlink() {
		s.target, err = c.inner.Readlink(ctx, n.ID)
	} else if n.Mode.IsFile() && peek != nil {
		err = peek(n.ID)
	}
	return n.Attr, err
}

// namesIn returns, in order, every name that a directory may have held.
func (c *core) namesIn(ctx context.Context, dir *state) ([]string, error) {
	if !dir.Mode.IsDir() {
		return nil, nil
	}
	entries, err := c.journal.Entries(dir.copied)
	if err != nil {
		return nil, err
	}
	var names []string
	for i := range entries {
		names = append(names, entries[i].Name)
	}
	for _, rt := range c.routes {
		for p := rt.dir(); !rt.match.IsRule() && p != "/"; p = path.Dir(p) {
			if path.Dir(p) == dir.path {
				names = append(names, path.Base(p))
			}
		}
	}
	if dir.copied == nil || dir.copied.Passage || c.anyRule {
		names, err = c.addLoggedNames(ctx, names, dir)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func (c *core) addLoggedNames(ctx context.Context, names []string, dir *state) ([]string, error) {
	if dir.point == present {
		return c.addLiveNames(ctx, names, dir.path)
	}
	var held *tree.PathLock
	defer func() { held.Unlock() }()
	// A name removed while the live directory is being listed is in the journal afterwards.
	for live, listed := dir.path, ""; live != "" && live != listed; {
		held.Unlock()
		var err error
		held, err = c.lockPath(ctx, live)
		if err != nil {
			return nil, err
		}
		names, err = c.addLiveNames(ctx, names, live)
		if err != nil {
			return nil, err
		}
		listed = live
		err = c.viewAt(dir.point, func(v *journal.View) {
			t := c.follow(v, dir.path, dir.point.seq)
			for _, stay := range t.stays {
				names = slices.AppendSeq(names, v.NamesIn(stay.path, stay.from))
			}
			live = t.live
		})
		if err != nil {
			return nil, err
		}
	}
	return names, nil
}

func (c *core) addLiveNames(ctx context.Context, names []string, path string) ([]string, error) {
	dir, err := tree.Open(ctx, c.inner, path)
	if err != nil {
		return nil, err
	}
	defer dir.Release()
	more, err := tree.AllNames(ctx, dir)
	return append(names, more...), err
}

// entriesOf returns what a directory held, or fails if that is not known for sure.
func (c *core) entriesOf(ctx context.Context, dir *state) ([]state, error) {
	if doubt := c.doubtOfNames(ctx, dir); doubt != "" {
		return nil, lostError(dir.path, doubt)
	}
	return c.knownEntriesOf(ctx, dir)
}

func (c *core) knownEntriesOf(ctx context.Context, dir *state) ([]state, error) {
	names, err := c.namesIn(ctx, dir)
	var entries []state
	for _, name := range names {
		s, err := c.stateAt(ctx, tree.Join(dir.path, name), dir.point, nil)
		if err != nil {
			return nil, err
		} else if s.exists() {
			entries = append(entries, s)
		}
	}
	return entries, err
}
