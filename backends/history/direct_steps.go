package history

import (
	"fmt"
	"math"
	"slices"

	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// findings are what a scan of a direct route has found.
type findings struct {
	all []difference
	// reports are the paths that were changed after a call through the history, in a way that nobody saw.
	reports []difference
	// mixed is true if both such a call and something else have changed a path.
	mixed bool
}

// sift decides on the differences in which a copy lacks content, and drops those that are none of the route's.
func (f *findings) sift(c *core, rt *route) {
	kept, unlisted := f.all[:0], ""
	for _, d := range f.all {
		if unlisted != "" && tree.Within(d.path, unlisted) || c.excluded(d.path) || c.routeAt(d.path, false) != rt {
			continue
		}
		switch both := d.old != nil && d.now != nil; {
		case !both:
		case d.old.Mode.IsDir() && d.old.Loss != d.now.Loss: // what happened in it is not known
			lost := *d.old
			lost.Loss = journal.LossUnreadable
			d.old, d.restamped, unlisted = &lost, false, d.path
		case d.old.Mode.IsDir():
		case d.old.Loss != 0 || d.now.Loss != 0:
			if isUnchanged(d.old.Stamp, d.now.Stamp) {
				continue
			}
			d.restamped = false
		case d.old.Ino != d.now.Ino && d.mayChangeOtherNames(): // it has joined or left a set of hard links
			d.restamped = false
		}
		kept = append(kept, d)
	}
	f.all = kept
}

// sortOutRecorded takes out the paths that have records since the last copy.
func (c *core) sortOutRecorded(f *findings, last *journal.Checkpoint) error {
	if len(f.all) == 0 {
		return nil
	}
	type lineage struct {
		links  []link
		origin string
	}
	lineages := make([]lineage, len(f.all))
	err := c.journal.View(func(v *journal.View) {
		for i, d := range f.all {
			lineages[i].links, lineages[i].origin = c.lineage(v, d.path, stampIn(d.now).Ino, last.Seq, math.MaxUint64, maxLineage)
		}
	})
	kept := f.all[:0]
	for i, d := range f.all {
		links, origin := lineages[i].links, lineages[i].origin
		if len(links) == 0 && origin == d.path {
			kept = append(kept, d)
			continue
		}
		var start journal.Stamp
		if e, exact, _ := c.journal.EntryAt(&last.Root, origin); exact && origin != "" {
			start = e.Stamp
		}
		end := start
		if len(links) > 0 {
			end = links[0].after
			f.mixed = f.mixed || origin != "" && !holdsSame(start, links[len(links)-1].before)
		}
		// A node that gave way to one of another type has a second difference.
		isFollowed := d.now == nil && end.Mode != 0 && end.Mode.IsDir() != d.old.Mode.IsDir()
		if !isFollowed && !holdsSame(end, stampIn(d.now)) {
			f.reports, f.mixed = append(f.reports, d), true
		}
	}
	f.all = kept
	return err
}

func stampIn(e *journal.Entry) journal.Stamp {
	if e == nil {
		return journal.Stamp{}
	}
	return e.Stamp
}

// holdsSame leaves a directory's entries to speak for themselves.
func holdsSame(a, b journal.Stamp) bool { return a.Same(b) || a.Mode.IsDir() && a.Resembles(b) }

// recordFound gives the findings to the command that is last in line, or to a burst of a run.
func (h *History) recordFound(rt *route, f *findings) {
	r, ds := h.rec, &h.direct
	for _, d := range f.all {
		// The store hears nothing of a write through a link in a directory that it does not watch.
		if d.old != nil && d.now != nil && d.now.Mode.IsFile() && d.old.Ino == d.now.Ino {
			rt.direct.tracker.Report(rt.inStore(d.path))
		}
	}
	var by *step
	switch {
	case len(ds.commands) == 0:
	case !f.mixed && !slices.ContainsFunc(f.all, difference.isChange):
	case r.opts.Run:
		by = r.openDirectBurst(f.mixed) // which the new copy ends
	default:
		by = ds.commands[len(ds.commands)-1]
		for _, s := range ds.commands {
			r.markDirect(s, ds.whyShared(s, f))
		}
	}
	if len(f.all) > 0 {
		r.keepWithinLimit(f.all, by)
		r.addDifferences(f.all, by, by == nil || ds.interrupted)
	}
	for _, d := range f.reports {
		change := journal.Change{Op: journal.Modify, Path: d.path, Mode: stampIn(d.now).Mode.Type()}
		if d.now == nil {
			change.Op, change.Mode = journal.Remove, d.old.Mode.Type()
		}
		r.noteReport(change)
	}
}

// openDirectBurst starts a step for what a run has changed since its last pause.
func (r *recorder) openDirectBurst(mixed bool) *step {
	record := journal.Step{Kind: KindProcess, Name: "run", PID: self.PID, UID: self.UID, Direct: true}
	if mixed {
		record.Shared = sharedWithMount
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endBursts(everyBurst)
	return r.openBurst(record, nil)
}

// keepWithinLimit gives up the old content that would make a step outgrow the
// history, which would then drop it whole, and all before it. by may be nil.
func (r *recorder) keepWithinLimit(all []difference, by *step) {
	r.mu.Lock()
	defer r.mu.Unlock()
	saved := new(int64)
	if by != nil {
		saved = &by.saved
	}
	for i, d := range all {
		if d.restamped || d.old == nil || !d.old.Mode.IsFile() {
			continue
		}
		if size := min(d.old.Size, int64(len(d.old.Blocks))*blockSize); *saved+size <= r.stepLimit(false) {
			*saved += size
		} else {
			all[i].old = &journal.Entry{Stamp: d.old.Stamp, Loss: journal.LossTooLarge}
		}
	}
}

func (ds *directRoutes) whyShared(s *step, f *findings) string {
	other := slices.IndexFunc(ds.commands, func(other *step) bool { return other != s })
	switch {
	case ds.interrupted:
		return sharedAfterCrash
	case other >= 0:
		return fmt.Sprintf(sharedWithStep, ds.commands[other].ID)
	case f.mixed:
		return sharedWithMount
	case s.besideJobs():
		return sharedWithJob
	}
	return ""
}

// markDirect notes that a step has changes that a scan found, and if there is a reason, why they may be shared.
func (r *recorder) markDirect(s *step, shared string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.Direct, s.onDisk = true, true
	if s.Shared == "" {
		s.Shared = shared
	}
	r.journal.UpdateStep(&s.Step, nil)
}
