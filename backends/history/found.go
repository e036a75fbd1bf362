package history

import (
	"slices"
	"time"

	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// eachPair calls f for each name in two sorted lists, with nil for a side that lacks it.
func eachPair(old, now []journal.Entry, f func(name string, old, now *journal.Entry) error) error {
	for len(old)+len(now) > 0 {
		var err error
		switch {
		case len(now) == 0 || len(old) > 0 && old[0].Name < now[0].Name:
			err, old = f(old[0].Name, &old[0], nil), old[1:]
		case len(old) == 0 || now[0].Name < old[0].Name:
			err, now = f(now[0].Name, nil, &now[0]), now[1:]
		default:
			err, old, now = f(old[0].Name, &old[0], &now[0]), old[1:], now[1:]
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// difference is a path that two copies disagree on. Either entry may be nil.
type difference struct {
	path     string
	old, now *journal.Entry
	// restamped is true if the node holds the same, and only its stamp tells of a change.
	restamped bool
}

func (d difference) isChange() bool { return !d.restamped }

// differences adds those at and below a path, in an order in which they could have come about.
func (c *core) differences(all *[]difference, path string, old, now *journal.Entry) error {
	if old != nil && now != nil && old.Mode.IsDir() != now.Mode.IsDir() {
		if err := c.differences(all, path, old, nil); err != nil {
			return err
		}
		old = nil
	}
	both := old != nil && now != nil
	sameBlocks := both && slices.Equal(old.Blocks, now.Blocks) && old.Size == now.Size && old.Loss == now.Loss
	if now != nil && (!both || !old.Resembles(now.Stamp) || !now.Mode.IsDir() && !sameBlocks) {
		*all = append(*all, difference{path: path, old: old, now: now})
	} else if both && (old.Stamp != now.Stamp || old.Loss != now.Loss) {
		*all = append(*all, difference{path, old, now, true})
	}
	if !sameBlocks {
		oldEntries, oldErr := c.journal.ReadDir(old)
		nowEntries, nowErr := c.journal.ReadDir(now)
		if oldErr != nil || nowErr != nil {
			*all = append(*all, difference{path: path, old: old, now: now})
			return nil
		}
		err := eachPair(oldEntries, nowEntries, func(name string, old, now *journal.Entry) error {
			return c.differences(all, tree.Join(path, name), old, now)
		})
		if err != nil {
			return err
		}
	}
	if now == nil && old != nil {
		*all = append(*all, difference{path: path, old: old})
	}
	return nil
}

// recordScan records how a new copy differs from the last of each route, where no record tells of it yet.
func (c *core) recordScan(s *scanner, pin *journal.Checkpoint) error {
	var unrecorded []difference
	for _, rt := range c.routes {
		last := c.lastCopy(rt, present)
		if last == nil || !s.copies(rt) || rt.match.IsRule() || rt.direct != nil {
			continue
		}
		old, oldExact, _ := c.journal.EntryAt(&last.Root, rt.dir())
		now, nowExact, err := c.journal.EntryAt(&pin.Root, rt.dir())
		var all []difference
		if err == nil && oldExact && nowExact {
			err = c.differences(&all, rt.dir(), old, now)
		}
		if err == nil && len(all) > 0 {
			err = c.journal.View(func(v *journal.View) {
				unrecorded = append(unrecorded, slices.DeleteFunc(all, func(d difference) bool {
					isOutside := c.routeAt(d.path, false) != rt || c.isOutside(d.path, pointOfPin(last)) || s.isSkipped(d.path)
					return isOutside || d.restamped || len(d.path) > journal.MaxPath || c.isRecorded(v, d.path, last.Seq) || isRecordedByLink(v, d, last.Seq)
				})...)
			})
		}
		if err != nil {
			return err
		}
	}
	if len(unrecorded) > 0 {
		c.rec.addDifferences(unrecorded, nil, true)
	}
	return nil
}

// isRecorded reports whether a change to a path since a point has a record, or maybe only a report.
func (c *core) isRecorded(v *journal.View, path string, from uint64) bool {
	for {
		change, at := c.nextChange(v, path, from)
		switch {
		case at == "":
			return false
		case change.IsExternal() && at == path, !change.IsExternal() && change.Op != journal.Touch:
			return true
		}
		from = change.Seq + 1
	}
}

// isRecordedByLink reports whether a file has been changed through another of its names since a point.
func isRecordedByLink(v *journal.View, d difference, from uint64) bool {
	if d.old == nil || d.now == nil || d.old.Ino != d.now.Ino {
		return false
	}
	for change := range v.SharedChanges(d.now.Ino, from) {
		if change.Op == journal.Modify {
			return true
		}
	}
	return false
}

// addDifferences records them as a step's changes, or if that is nil, as an external
// one's. foreign is true if they may be a person's work.
func (r *recorder) addDifferences(all []difference, by *step, foreign bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	flags := journal.Stamped
	if foreign {
		flags |= journal.Foreign
	}
	if by == nil && slices.ContainsFunc(all, difference.isChange) {
		r.endBursts(everyBurst)
		by = r.openBurst(journal.Step{Kind: KindExternal, PID: externalPID}, nil)
		defer r.endBurst(by)
	}
	for _, d := range all {
		if d.restamped {
			if len(d.path) <= journal.MaxPath {
				r.journal.Add(&journal.Change{Op: journal.Touch, Flags: journal.Stamped, Path: d.path, Mode: d.old.Mode, Ino: d.old.Ino, Before: d.old.Stamp, After: d.now.Stamp})
			}
			continue
		}
		c, e := journal.Change{Op: journal.Replace, Flags: flags, Path: d.path}, d.old
		switch {
		case d.old == nil:
			c.Op, e = journal.Create, d.now
		case d.now == nil:
			c.Op = journal.Remove
		case e.Mode.IsDir():
			c.Op = journal.Modify
		}
		c.Mode, c.UID, c.GID, c.Rdev, c.Ino, c.Mtime = e.Mode, e.UID, e.GID, e.Rdev, e.Ino, e.Mtime
		if d.old != nil {
			c.Before, c.Size, c.Loss = e.Stamp, e.Size, e.Loss
		}
		if d.now != nil {
			c.After = d.now.Stamp
		}
		if e.Nlink > 1 {
			c.Flags |= journal.Shared
		}
		if !r.routeAt(d.path, false).info.Persistent {
			c.Flags |= journal.Volatile
		}
		r.add(by, &c)
		if d.old != nil && !e.Mode.IsDir() {
			r.journal.AddBlocks(c.Seq, e.Blocks)
		}
	}
	if by != nil {
		by.active = time.Now()
	}
}
