package history

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// Commands change a direct route without a call to the history. So it keeps a copy
// of the route, in a hidden pin, and brings that up to date before and after each
// command. What a scan finds between two copies, and no record tells of, belongs to
// the command that ran meanwhile, or if none did, to an external step.
//
// Under [Options.Run] the command is an agent that lives long, and nothing tells
// which of its processes wrote. So the route is scanned at each pause in the writing,
// and what is found is a step of its own.
//
// The copy is no checkpoint: it leaves out what does not fit, is not synced, and
// asks nothing of the other routes.

// scanPause is how long a route must be quiet before it is scanned unasked.
const scanPause = 100 * time.Millisecond

// commandsNote holds the steps of the running commands, for the scan after a crash.
const commandsNote = "direct commands"

// Why a step's changes may not be its own alone.
const (
	sharedWithStep   = "step %d ran at the same time, and on a direct route their changes cannot be told apart"
	sharedWithJob    = "a job ran at the same time, and on a direct route their changes cannot be told apart"
	sharedWithMount  = "the tools or the mount changed the same files while it ran on a direct route"
	sharedAfterCrash = "its changes to a direct route were found only at the next mount, along with any that others made since"
	sharedUnscanned  = "a scan of a direct route failed, so its changes cannot be told from others'"
)

// direct is the history's hold on a direct route. History.pinning guards the plain fields.
type direct struct {
	tracker tree.Tracker
	// calls counts the calls through the history that may have changed the route.
	calls      atomic.Uint64
	overfull   atomic.Bool
	copy       *journal.Checkpoint // to which the tracker's marks refer, or nil
	callsThen  uint64              // when that was made
	unread     []string            // the directories with new files that it lacks the content of
	copiedSize int64               // at least what all copies take
}

// directRoutes is what they share. History.pinning guards commands.
type directRoutes struct {
	routes   []*route
	commands []*step // that run now, oldest first
	// interrupted is true while those are the commands of the last mount.
	interrupted bool
	timer       *time.Timer
	pause       atomic.Int64
}

func (rt *route) scanName() string { return journal.ScanPrefix + rt.Match }

// loadDirect drops the copies that are of no more use, and has the routes scanned soon.
func (h *History) loadDirect() {
	c, ds := h.core, &h.direct
	for _, rt := range c.routes {
		if rt.direct != nil {
			ds.routes = append(ds.routes, rt)
		}
	}
	for _, pin := range c.pins.all() {
		isOwner := func(rt *route) bool { return rt.scanName() == pin.Name && c.layoutOfStep(pin.Step).has(&rt.owner) }
		if pin.IsScan() && !slices.ContainsFunc(ds.routes, isOwner) {
			c.setScan(&journal.Checkpoint{Name: pin.Name})
		}
	}
	var ids []uint64
	_ = json.Unmarshal([]byte(c.journal.Notes[commandsNote]), &ids) // there is none after a clean end
	for _, id := range ids {
		if stored, err := c.step(id); err == nil && len(ds.routes) > 0 {
			stored.Duration = time.Now().UnixNano() - stored.Time
			ds.commands, ds.interrupted = append(ds.commands, &step{Step: stored, rec: h.rec}), true
		}
	}
	if len(ds.routes) == 0 {
		if len(ids) > 0 {
			h.noteCommands()
		}
		return
	}
	ds.pause.Store(int64(scanPause))
	ds.timer = time.AfterFunc(time.Hour, h.scanIfIdle)
	for _, rt := range ds.routes {
		store, _ := backends.As[tree.Direct](rt.store)
		rt.direct.tracker, rt.direct.copiedSize = store.Track(h.scanSoon), math.MaxInt64
	}
	ds.timer.Reset(0)
}

func (h *History) closeDirect() {
	for _, rt := range h.direct.routes {
		rt.direct.tracker.Close()
	}
	if h.direct.timer != nil {
		h.direct.timer.Stop()
	}
}

// setScan stores a direct route's copy, or deletes it.
func (c *core) setScan(pin *journal.Checkpoint) {
	c.journal.SetCheckpoint(*pin)
	c.pins.set(pin)
}

func (h *History) noteCommands() {
	var ids []string
	for _, s := range h.direct.commands {
		if !h.core.opts.Run { // whose last burst is then an external step
			ids = append(ids, fmt.Sprint(s.ID))
		}
	}
	h.core.journal.SetNote(commandsNote, "["+strings.Join(ids, ",")+"]")
	h.core.journal.Flush()
}

// BeginDirect comes before a command that works on the direct routes, and end after
// its last process. ctx is that of its step. besideJobs reports whether other processes
// than those of running commands may have written. It fails only if ctx or the history ends.
//
// Deprecated: exported only for wiring. A mount.Workspace calls it around its commands.
func (h *History) BeginDirect(ctx context.Context, besideJobs func() bool) (end func(), err error) {
	s, _ := ctx.Value(stepKey{}).(*step)
	ds := &h.direct
	if s == nil || len(ds.routes) == 0 {
		return func() {}, nil
	}
	ctx, leave, err := h.gate.enterWith(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	h.pinning.Lock()
	defer h.pinning.Unlock()
	scanErr := h.scanAll(ctx, false)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if scanErr != nil {
		h.rec.markDirect(s, sharedUnscanned)
	}
	s.besideJobs, ds.commands = besideJobs, append(ds.commands, s)
	h.noteCommands()
	return func() { h.endDirect(s) }, nil
}

// endDirect leaves the reading of new files until the agent thinks, or the next command begins.
func (h *History) endDirect(s *step) {
	if h.gate.enter() != nil {
		return // the next mount does it
	}
	defer h.gate.leave()
	h.pinning.Lock()
	defer h.pinning.Unlock()
	ds := &h.direct
	others := slices.DeleteFunc(ds.commands, func(other *step) bool { return other == s })
	ds.commands = append(others, s)
	err := h.scanAll(h.gate.closing, len(others) == 0)
	if h.gate.closing.Err() != nil {
		return
	}
	if err != nil {
		h.rec.markDirect(s, sharedUnscanned)
		h.core.journal.AddGap("a command's changes to a direct route were not recorded: " + err.Error())
	}
	ds.commands = others
	h.noteCommands()
	h.scanSoon()
}

func (h *History) scanSoon() {
	pause := time.Duration(h.direct.pause.Load())
	if h.core.opts.Run {
		pause = max(pause, burstIdle)
	}
	h.direct.timer.Reset(pause)
}

// scanIfIdle takes a tenth of the time at most, however often others write.
func (h *History) scanIfIdle() {
	if h.gate.enter() != nil {
		return
	}
	defer h.gate.leave()
	h.pinning.Lock()
	defer h.pinning.Unlock()
	if len(h.direct.commands) == 0 || h.direct.interrupted || h.core.opts.Run {
		began := time.Now()
		_ = h.scanAll(h.gate.closing, false) // the next command meets the failure again
		h.direct.pause.Store(int64(min(max(scanPause, 10*time.Since(began)), 10*time.Second)))
	}
}

// catchUpDirect records what has changed on the direct routes so far. The caller has
// entered the gate. If it fails, stamps still keep the past from being taken for the present.
func (h *History) catchUpDirect(ctx context.Context) {
	if len(h.direct.routes) > 0 {
		h.pinning.Lock()
		defer h.pinning.Unlock()
		_ = h.scanAll(ctx, false)
	}
}

// scanAll needs h.pinning held.
func (h *History) scanAll(ctx context.Context, skipsNew bool) (err error) {
	ds := &h.direct
	for _, rt := range ds.routes {
		if scanErr := h.scanRoute(ctx, rt, skipsNew); scanErr != nil {
			err = fmt.Errorf("route %s: %w", rt.Match, scanErr)
		}
	}
	if ds.interrupted && ctx.Err() == nil {
		ds.commands, ds.interrupted = nil, false
		h.noteCommands()
	}
	return err
}

func (h *History) scanRoute(ctx context.Context, rt *route, skipsNew bool) error {
	c, d := h.core, rt.direct
	last := c.pins.get(rt.scanName())
	dirs, all := d.tracker.Take()
	isNew := last == nil || last != d.copy
	if !all && !isNew && len(dirs)+len(d.unread) == 0 {
		return nil
	}
	d.copy = nil // until the marks that were taken are dealt with
	defer c.journal.Hold()()
	// With no call under way, a record tells of a change that either both copies have, or only the new one.
	lock, err := c.locks.Lock(ctx, func() (tree.Scope, error) { return tree.Scope{Paths: []string{rt.dir()}, Subtrees: true}, nil })
	if err != nil {
		return err
	}
	defer lock.Unlock()
	later, allLater := d.tracker.Take()
	scan := &directScan{route: rt, all: all || allLater || isNew, checksBase: isNew, skipsNew: skipsNew && last != nil}
	scan.mark(slices.Concat(dirs, later, d.unread))
	pin, found, err := scan.run(ctx, c, last)
	if err != nil {
		return err
	}
	if isNew || d.calls.Load() != d.callsThen {
		err = c.sortOutRecorded(found, last)
	}
	if err != nil {
		return err
	}
	h.recordFound(rt, found)
	d.copy, d.unread = last, scan.unread
	if pin != nil {
		c.rec.seal(func() { c.rec.placeNow(pin) })
		c.setScan(pin)
		d.copy, d.callsThen = pin, d.calls.Load()
	}
	return nil
}

func (h *History) directWarnings() (warnings []string) {
	for _, rt := range h.direct.routes {
		if rt.direct.overfull.Load() {
			warnings = append(warnings, "the history has no room for a whole copy of the direct route "+rt.Match+
				", so some of what commands change there cannot be undone: raise --history-max-size, or leave paths out with --history-exclude")
		}
	}
	return warnings
}
