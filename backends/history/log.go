package history

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"maps"
	"math"
	"os/user"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

const (
	defaultLimit = 100
	// listedChanges is how many of its changes a step shows in a list.
	listedChanges = 5
	followPause   = 100 * time.Millisecond
)

// Query selects steps. Zero fields select all.
type Query struct {
	// Before and After bound the IDs, exclusively.
	Before, After uint64
	// Oldest takes the oldest steps, oldest first, instead of the newest, newest first.
	Oldest bool
	// Limit is 100 unless given.
	Limit int
	// Path selects the steps that changed, named or were denied a file or
	// something in a directory, also under a name that it had before.
	Path               string
	Thread, Tool, Kind string
	Since, Until       time.Time
	// Changed selects the steps that changed something.
	Changed bool
}

// Steps returns a page of steps, and whether more follow.
func (h *History) Steps(q Query) (steps []Step, more bool, err error) {
	if err := h.gate.enter(); err != nil {
		return nil, false, err
	}
	defer h.gate.leave()
	q.Path, err = cleanPath(q.Path)
	if err != nil {
		return nil, false, err
	}
	h.rec.settle()
	var found []listed
	err = h.core.journal.View(func(v *journal.View) {
		f := h.core.newFilter(v, q)
		for s := range f.steps() {
			if !f.matches(s) {
				continue
			}
			more = len(found) >= cmp.Or(q.Limit, defaultLimit)
			if more {
				break
			}
			found = append(found, f.list(s))
		}
	})
	return h.core.exportAll(found), more, err
}

// Step returns one step in full, with up to limit of its changes from an offset on.
func (h *History) Step(id uint64, offset, limit int) (Step, error) {
	if err := h.gate.enter(); err != nil {
		return Step{}, err
	}
	defer h.gate.leave()
	h.rec.settle()
	var l listed
	found := false
	err := h.core.journal.View(func(v *journal.View) {
		l.step, found = v.Step(id)
		if found {
			l.changes = h.core.changesOf(v, &l.step, offset, cmp.Or(limit, defaultLimit))
		}
	})
	if err != nil || !found {
		return Step{}, cmp.Or(err, errNoStep(id))
	}
	return h.core.export(&l, true), nil
}

// Follow calls f with the steps after q.After, and with each again when it has
// changed, until the context ends or f fails.
func (h *History) Follow(ctx context.Context, q Query, f func(Step) error) (err error) {
	q.Path, err = cleanPath(q.Path)
	if err != nil {
		return err
	}
	q.Oldest = true
	running := map[uint64]string{} // how each looked when it was last sent
	for {
		changed := h.core.journal.Changed()
		found, err := h.news(&q, running)
		if err != nil {
			return err
		}
		for _, s := range found {
			if err := f(s); err != nil {
				return err
			}
		}
		if len(found) >= defaultLimit && ctx.Err() == nil {
			continue
		}
		select {
		case <-changed:
			time.Sleep(followPause) // lets a busy workspace gather a batch
		case <-ctx.Done():
			return ctx.Err()
		case <-h.gate.closing.Done():
			return errClosed
		}
	}
}

// news advances q.After past what it returns.
func (h *History) news(q *Query, running map[uint64]string) ([]Step, error) {
	if err := h.gate.enter(); err != nil {
		return nil, err
	}
	defer h.gate.leave()
	h.rec.settle()
	var found []listed
	err := h.core.journal.View(func(v *journal.View) { found, q.After = h.core.newFilter(v, *q).news(running) })
	return h.core.exportAll(found), err
}

// listed is a step and the changes to show with it.
type listed struct {
	step    journal.Step
	changes []Change
}

// filter applies a query to one view.
type filter struct {
	*core
	Query
	view *journal.View
	// changed holds the first changes of each step to the query's path.
	changed map[uint64][]Change
}

func (c *core) newFilter(v *journal.View, q Query) *filter {
	f := &filter{core: c, Query: q, view: v}
	if q.Path != "/" {
		f.changed = map[uint64][]Change{}
		for change := range lineOf(v, q.Path) {
			if shown, ok := c.exportLogged(v, &change); ok && len(f.changed[change.Step]) < listedChanges && !slices.Contains(f.changed[change.Step], shown) {
				f.changed[change.Step] = append(f.changed[change.Step], shown)
			}
		}
	}
	return f
}

func (f *filter) steps() iter.Seq[*journal.Step] {
	before := cmp.Or(f.Before, math.MaxUint64)
	all := f.view.StepsBefore(before)
	if f.Oldest {
		all = f.view.StepsAfter(f.After)
	}
	return func(yield func(*journal.Step) bool) {
		for s := range all {
			if s.ID <= f.After || s.ID >= before || !yield(s) {
				return
			}
		}
	}
}

func (f *filter) matches(s *journal.Step) bool {
	within := func(path string) bool { return tree.Within(path, f.Path) }
	switch {
	case s.Changes == 0 && (f.Changed || len(s.Denied) == 0 && (s.Kind == KindProcess || s.Kind == KindExternal)),
		f.Changed && s.Kind == KindGap,
		f.Thread != "" && s.Thread != f.Thread,
		f.Tool != "" && s.Tool != f.Tool,
		f.Kind != "" && s.Kind != f.Kind,
		!f.Since.IsZero() && time.Unix(0, s.Time+s.Duration).Before(f.Since),
		!f.Until.IsZero() && time.Unix(0, s.Time).After(f.Until):
		return false
	}
	return f.changed == nil || f.changed[s.ID] != nil ||
		!f.Changed && (slices.ContainsFunc(s.Paths, within) || slices.ContainsFunc(s.Denied, within))
}

func (f *filter) list(s *journal.Step) listed {
	if f.changed != nil {
		return listed{*s, f.changed[s.ID]}
	}
	return listed{*s, f.changesOf(f.view, s, 0, listedChanges)}
}

// news returns the running steps that have changed and a page of new ones, and the last ID seen.
func (f *filter) news(running map[uint64]string) (found []listed, last uint64) {
	consider := func(s *journal.Step) {
		look, _ := json.Marshal(s) // It holds only numbers and strings.
		if string(look) != running[s.ID] && f.matches(s) {
			found = append(found, f.list(s))
		}
		running[s.ID] = string(look)
		if !f.running(s) {
			delete(running, s.ID)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(running)) {
		if s, ok := f.view.Step(id); ok {
			consider(&s)
		} else {
			delete(running, id)
		}
	}
	last = f.After
	for s := range f.steps() {
		consider(s)
		last = s.ID
		if len(found) >= defaultLimit {
			break
		}
	}
	return found, last
}

func (c *core) changesOf(v *journal.View, s *journal.Step, offset, limit int) []Change {
	var changes []Change
	for change := range v.Changes(s.First, s.End) {
		if change.Step != s.ID {
			continue
		}
		if shown, ok := c.exportLogged(v, &change); ok {
			offset--
			if offset < 0 {
				changes = append(changes, shown)
			}
		}
		if len(changes) >= limit {
			break
		}
	}
	return changes
}

func (c *core) running(s *journal.Step) bool { return !s.Done && s.ID >= c.journal.FirstStep }

func (c *core) exportAll(found []listed) []Step {
	steps := make([]Step, len(found))
	for i := range found {
		steps[i] = c.export(&found[i], false)
	}
	return steps
}

func (c *core) export(l *listed, full bool) Step {
	s := &l.step
	out := Step{
		ID: s.ID, Kind: s.Kind, Time: time.Unix(0, s.Time), DurationMS: float64(s.Duration/1e3) / 1e3, Running: c.running(s),
		Tool: s.Tool, Thread: s.Thread, CallID: s.CallID, Name: s.Name, Undoes: s.Undoes, UndoneBy: s.UndoneBy, Failed: s.Failed,
		Paths: s.Paths, ChangeCount: s.Changes, Changes: l.changes, Direct: s.Direct, Shared: s.Shared,
	}
	switch s.Kind {
	case KindProcess:
		out.Name, out.Process = "", &Process{PID: s.PID, Name: s.Name, UID: s.UID, User: userName(s.UID)}
	case KindGap:
		out.ChangeCount = 0
	}
	if s.Exited {
		out.ExitCode = new(int(s.ExitCode))
	}
	for pair := range slices.Chunk(s.Denied, 2) {
		out.Denied = append(out.Denied, Denial{pair[0], pair[1]})
	}
	c.exportTexts(s, &out, full)
	if !s.Done && !out.Running && s.Kind != KindProcess && s.Kind != KindExternal {
		out.Failed, out.Error = true, "deepmount stopped before this step ended"
	}
	return out
}

func (c *core) exportTexts(s *journal.Step, out *Step, full bool) {
	if c.opts.Allows != nil && s.Texts != [journal.Texts]journal.Ref{} && (s.Secret || s.Rules != c.opts.PolicyID) {
		out.Withheld = "it involved a path that the policy denies reading"
		if !s.Secret {
			out.Withheld = "it ran under another policy"
		}
		return
	}
	if s.Texts != [journal.Texts]journal.Ref{} && c.mayQuoteAnotherStore(s) {
		out.Withheld = "it may quote a store that is no longer mounted"
		return
	}
	text := func(i int) []byte {
		if s.Texts[i] == journal.Forgotten {
			out.Withheld = "it was removed with `deepmount forget`"
			return nil
		}
		data, err := c.journal.Read(s.Texts[i])
		if err != nil {
			out.Withheld = "part of it is no longer kept"
			if s.Texts[i].InRAM {
				out.Withheld = "what may quote a memory route is kept in RAM only, and is gone"
			}
		}
		return data
	}
	out.Command, out.Error = string(text(journal.TextCommand)), string(text(journal.TextError))
	if !full {
		out.Command = clip(out.Command, maxBrief)
		return
	}
	out.Arguments, out.Result, out.Output = text(journal.TextArguments), text(journal.TextResult), string(text(journal.TextOutput))
}

// mayQuoteAnotherStore reports whether a step may have read or written a store that has since left its route.
func (c *core) mayQuoteAnotherStore(s *journal.Step) bool {
	then := c.layoutOfStep(s.ID)
	for i := range then.Owners {
		if o := &then.Owners[i]; !c.presentLayout().has(o) {
			reaches := func(p string) bool { return o.match.IsRule() || tree.Within(o.Match, p) || then.indexOf(p, true) == i }
			if len(s.Paths) == 0 || slices.ContainsFunc(s.Paths, reaches) {
				return true
			}
		}
	}
	return false
}

var userNames sync.Map

func userName(uid uint32) string {
	known, _ := userNames.Load(uid)
	name, ok := known.(string)
	if !ok {
		name = strconv.FormatUint(uint64(uid), 10)
		if u, err := user.LookupId(name); err == nil {
			name = u.Username
		}
		userNames.Store(uid, name)
	}
	return name
}

// exportLogged does not call a change behind the mount lost if a pin has what it overwrote.
func (c *core) exportLogged(v *journal.View, change *journal.Change) (Change, bool) {
	shown, ok := c.exportChange(change)
	if !ok || !change.IsExternal() {
		return shown, ok
	}
	pin := c.lastCopy(c.routeAt(change.Path, change.Mode.IsDir()), point{seq: change.Seq})
	if pin == nil || c.isOutside(change.Path, pointOfPin(pin)) {
		return shown, ok
	}
	if first, _ := c.nextChange(v, change.Path, pin.Seq); first.Step == change.Step {
		shown.Lost = ""
	}
	return shown, ok
}
