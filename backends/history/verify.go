package history

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// On a shared route, the past that the log gives is right only if no one else
// has changed the node since the point. That takes two proofs.
//
// The chain must be unbroken: each record found what the one before it left, and
// the live node is what the last one left.
//
// And its start must be what was there at the point: the stamp that the last
// record before the point left, or that the last pin holds, or else one whose
// ctime is older than the point.

// clockTick is how far a filesystem's clock may lag behind ours.
const clockTick = int64(10 * time.Millisecond)

// proof is what the journal knows for checking a state.
type proof struct {
	trail *trail
	// start is the stamp at the start of the chain, which is zero for no node.
	start journal.Stamp
	// isShared is true if the path was on a shared route at the point, and
	// liveRoute is the route of the live node, if the trail leads to one.
	isShared  bool
	liveRoute *route
	// earlier holds stamps that the path had before the point. pin is the last
	// pin, if the path has no record since, and isReported says that it has a report.
	earlier    []journal.Stamp
	pin        *journal.Checkpoint
	origin     string // the path in that pin
	isReported bool
	// isLegacy is true if format 1 recorded the point.
	isLegacy bool
}

// gatherProof also gives the state the route that it had at its point, which home would hold.
func (c *core) gatherProof(v *journal.View, t *trail, s *state, home *route) *proof {
	p := &proof{trail: t, isLegacy: c.isLegacy(s.point.seq) || s.point.pin != nil && s.point.pin.Legacy}
	if s.live != "" {
		p.liveRoute = s.route
	}
	if s.live == "" || t.first.Is(journal.Crossing) || len(t.stays) > 1 && !c.anyRule {
		s.route = home
	}
	p.isShared = s.route.shared
	isOwn := t.first.Seq != 0 && (t.first.Step == s.point.step || s.point.step == anyStep) && !t.first.IsMove()
	if isOwn { // the record says what its step found
		t.stamped = slices.DeleteFunc(t.stamped, func(c journal.Change) bool { return c.Seq < t.first.Seq })
	}
	switch {
	case len(t.layers) > 0 && c.isLegacy(t.layers[0].Seq):
		p.start = s.route.stampOf(&s.Attr)
		p.start.Ctime = p.start.Mtime
	case len(t.stamped) > 0:
		p.start = t.stamped[0].Before
	case s.exists():
		p.start = s.route.stampOf(&s.Attr)
	}
	if !p.isShared || isOwn {
		p.isShared = false
		return p
	}
	pin := c.lastCopy(s.route, s.point)
	var since uint64
	if pin != nil {
		since = pin.Seq
	}
	links, origin := c.lineage(v, s.path, p.start.Ino, since, s.point.seq, 2)
	for i, l := range links {
		if i == 0 || links[0].byIno {
			p.earlier = append(p.earlier, l.after)
		}
	}
	if len(links) == 0 && origin != "" && pin != nil {
		p.pin, p.origin = pin, origin
		earliest, at := c.nextChange(v, s.path, since)
		p.isReported = at != "" && earliest.Seq < s.point.seq
	}
	return p
}

// verify marks a state as lost unless the proof holds. A directory's proof is
// about its names, and waits until they are asked for.
func (c *core) verify(ctx context.Context, s *state, p *proof) error {
	s.stamp = p.start
	var pinned *journal.Entry
	if p.pin != nil {
		e, exact, err := c.journal.EntryAt(&p.pin.Root, p.origin)
		switch {
		case err != nil || e != nil && !exact:
			p.pin = nil
		case exact:
			pinned, p.earlier = e, append(p.earlier, e.Stamp)
		default:
			p.earlier = append(p.earlier, journal.Stamp{})
		}
	}
	report := &p.trail.report
	switch {
	case p.pin != nil && report.Seq != 0 && (report.Step == s.point.step && !p.isReported || pinned == nil && report.Op == journal.Create):
		// The report is of the first change since the pin.
		*s = state{path: s.path, point: s.point, route: s.route}
		if pinned != nil {
			s.setCopied(pinned)
		}
	case s.lost != "":
	case s.Mode.IsDir():
		s.proof = p
	default:
		s.lost = c.doubt(ctx, s, p)
		if s.lost != "" && !s.exists() {
			s.Mode = p.lostType()
		}
		// What a checkpoint found may have been there long before. A direct route is scanned at each step.
		if first := &p.trail.first; s.lost != "" && !s.exists() && first.Is(journal.Foreign) && s.route.direct == nil {
			s.Mode = first.Mode.Type()
		}
	}
	return nil
}

// lostType returns the type of a node that has vanished, if it is known.
func (p *proof) lostType() (mode backends.Mode) {
	mode = p.start.Mode
	for _, stamp := range p.earlier {
		mode = cmp.Or(mode, stamp.Mode)
	}
	if report := &p.trail.report; report.Op != journal.Create && report.Path == p.trail.stays[0].path {
		mode = cmp.Or(mode, report.Mode)
	}
	return mode.Type()
}

// doubtOfNames says why a directory's list of names may be wrong, if it may.
func (c *core) doubtOfNames(ctx context.Context, dir *state) string {
	p := dir.proof
	switch {
	case dir.lost != "":
		return dir.lost
	case dir.copied != nil && dir.copied.Loss != 0:
		return losses[dir.copied.Loss]
	case p == nil || p.isLegacy:
		return ""
	}
	return cmp.Or(p.trail.unlisted, c.doubt(ctx, dir, p))
}

// doubt says why a proof does not hold, if it does not.
func (c *core) doubt(ctx context.Context, s *state, p *proof) string {
	t := p.trail
	for i := 1; i < len(t.stamped); i++ {
		if !c.leftAs(&t.stamped[i-1], t.stamped[i].Before) {
			return lostExternally
		}
	}
	if len(t.stamped) > 0 && !s.exists() && len(t.layers) == 0 && !t.first.Is(journal.Transient) {
		return lostExternally // it has vanished
	}
	if len(t.stamped) > 0 && p.liveRoute != nil && p.liveRoute.shared {
		last := &t.stamped[len(t.stamped)-1]
		now := c.liveStamp(ctx, s, p.liveRoute, last.After)
		// The journal may be a moment ahead of the look at the live node.
		isAhead := last.Seq >= c.journal.FirstSeq && now.Ino == last.After.Ino && now.Ctime < last.After.Ctime && now.Version == 0
		if !c.leftAs(last, now) && !isAhead && !c.rec.isChanging(now.Ino, last.Seq) {
			return lostExternally
		}
	}
	if !p.isShared {
		return ""
	}
	return c.doubtOfStart(ctx, s, p)
}

func (c *core) doubtOfStart(ctx context.Context, s *state, p *proof) string {
	t, start := p.trail, p.start
	isLive := len(t.stamped) == 0 && len(t.layers) == 0 && s.live != ""
	switch {
	case t.first.Is(journal.Foreign): // nobody knows when it was made
		return lostExternally
	case t.first.Is(journal.Stamped) && s.point.pin != nil && t.first.Seq < c.journal.Horizon():
		return lostUncovered
	}
	for _, earlier := range p.earlier {
		if isLive && start.Sum == 0 {
			start = c.liveStamp(ctx, s, p.liveRoute, earlier)
		}
		if earlier.Same(start) {
			s.stamp = start
			return ""
		}
	}
	changed, limit := start.Ctime, s.point.time-clockTick
	if p.isLegacy {
		limit = s.point.time + clockTick
	}
	if s.route.info.Remote {
		changed = max(changed, start.Mtime)
	}
	hidesTimes := s.Mode.IsDir() && (s.route.info.Remote || s.route.isOverlay() && s.now.Nlink <= 1)
	switch {
	case !s.exists() && p.lostType() == 0:
	case !s.exists(), t.report.Seq != 0, changed > limit:
		return lostExternally
	case len(p.earlier) > 0 && !p.isLegacy && (hidesTimes || s.route.info.Remote):
		return lostExternally
	case hidesTimes && s.route.info.Remote:
		return lostUnproven
	}
	return ""
}

// leftAs reports whether a record left a node with some stamp. A restore that was
// cut short in the middle of a change may have left it in any state.
func (c *core) leftAs(record *journal.Change, found journal.Stamp) bool {
	return record.After.Same(found) || record.After == journal.Unknown && c.attempts.has(record.Step)
}

// liveStamp returns the stamp of a state's live node, with a sum if that may help to compare it with another.
func (c *core) liveStamp(ctx context.Context, s *state, rt *route, other journal.Stamp) journal.Stamp {
	stamp, limit := rt.stampOf(&s.now), rt.sumLimit(s.live)
	switch matches := stamp.Matches(other); {
	case other.Sum == 0 || !stamp.Resembles(other):
		return stamp
	case !matches && stamp.Size == other.Size:
		limit = stamp.Size
	case matches && (stamp.Size > limit || stamp.Version != 0 || stamp.Mode.IsDir() && !rt.hidesDirTimes()):
		return stamp // a small file is read even so, since two changes within one tick have one ctime
	}
	n, err := tree.Open(ctx, c.inner, s.live)
	if err != nil || !n.Exists() {
		return journal.Unknown
	}
	defer n.Release()
	stamp = rt.stampOf(&n.Attr)
	stamp.Sum = c.sumOf(ctx, n, limit)
	return stamp
}

// link is one record in a node's lineage.
type link struct {
	record        journal.Change
	path          string
	before, after journal.Stamp
	// byIno is true if the change was made through another name.
	byIno bool
}

// lineage returns the last records in [from, before) of what a path had then,
// newest first and at most limit of them, and the path that it had before those.
func (c *core) lineage(v *journal.View, p string, ino, from, before uint64, limit int) (links []link, origin string) {
	for len(links) < limit {
		last, at := c.lastChange(v, p, from, before)
		byIno := false
		for shared := range v.SharedChangesBefore(ino, before) {
			byIno = shared.Seq >= from && shared.Seq > last.Seq && c.isShown(&shared)
			if byIno {
				last, at = shared, p
			}
			break
		}
		before = last.Seq
		switch {
		case at == "":
			return links, p
		case last.Op == journal.Move && at == last.Path: // it left the path free
			return append(links, link{record: last, path: p}), ""
		case last.IsMove():
			p = otherSide(&last, at, p)
			if !c.routeAt(p, last.Mode.IsDir()).shared && last.Is(journal.Crossing) {
				if len(links) == 0 {
					links = arrivalOf(v, &last)
				}
				return links, ""
			}
		default:
			links = append(links, link{last, p, last.Before, last.After, byIno})
			ino = last.Before.Ino
		}
	}
	return links, p
}

// arrivalOf returns the link with the first stamp of a node that came from a route
// without stamps. Its record follows that of the move, so a point may lie between them.
func arrivalOf(v *journal.View, move *journal.Change) []link {
	for next := range v.ChangesOf(move.Dest, move.Seq+1) {
		if next.Op == journal.Touch {
			return []link{{record: next, path: move.Dest, before: next.Before, after: next.Before}}
		}
		break
	}
	return nil
}

// isOurs reports whether all that happened to a path on a shared route between
// a point and a later state of it was recorded here, so that going back overwrites
// no one else's work. was is its state at the point.
func (c *core) isOurs(ctx context.Context, s, was *state) (bool, error) {
	var links []link
	var origin string
	legacyHolds := true
	err := c.journal.View(func(v *journal.View) {
		links, origin = c.lineage(v, s.path, s.stamp.Ino, was.point.seq, s.point.seq, maxLineage)
		if i := slices.IndexFunc(links, func(l link) bool { return c.isLegacy(l.record.Seq) }); i >= 0 {
			found := s.stamp
			if i > 0 {
				found = links[i-1].before
			}
			legacyHolds, links, origin = !writtenAfter(v, links[i].record.Step, found.Mtime), links[:i], ""
		}
	})
	if err != nil {
		return false, err
	}
	stamp := s.stamp
	isSame := func(other journal.Stamp) bool {
		if stamp == s.stamp && s.point == present && s.Mode != 0 && !s.Mode.IsDir() {
			return other.Same(c.liveStamp(ctx, s, s.route, other))
		}
		if s.Ctime.IsZero() && stamp == s.route.stampOf(&s.Attr) { // it is known from a route that it was moved to, which has no stamps
			return other.Resembles(stamp) && (stamp.Mode.IsDir() || other.Size == stamp.Size && other.Mtime == stamp.Mtime)
		}
		return other.Same(stamp) || stamp.Mode.IsDir() && other.Resembles(stamp)
	}
	isAsPinned := func(path string) bool {
		e, exact, _ := c.journal.EntryAt(&was.point.pin.Root, path)
		return e == nil && stamp.Mode == 0 || exact && isSame(e.Stamp)
	}
	hasCopy := was.point.copies(s.route)
	for i, l := range links {
		switch {
		case i > 0 && hasCopy && isAsPinned(l.path):
			return true, nil
		case l.record.Is(journal.Foreign) && l.record.Step != was.point.step:
			return false, nil
		case l.record.Op == journal.Touch && stamp.Mode == 0:
			return false, nil
		case !isSame(l.after) && !c.leftAs(&l.record, stamp) && (!l.byIno || l.record.Op != journal.Touch):
			return false, nil
		case stamp.Mode == 0 && (i == 0 || origin == "" && i == len(links)-1):
			return true, nil // it is gone, and we removed it
		}
		stamp = l.before
	}
	switch {
	case origin == "" || len(links) == maxLineage:
		return legacyHolds, nil
	case hasCopy:
		return isAsPinned(origin), nil
	case origin != s.path:
		return true, nil
	}
	return slices.ContainsFunc(links, func(l link) bool { return l.record.Op != journal.Touch }) && (was.exists() || stamp.Mode == 0), nil
}

// maxLineage bounds the look back. What someone did before so many changes of ours counts as built upon.
const maxLineage = 10_000
