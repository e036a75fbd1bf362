package history

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
)

// Checkpoint is a named point, which outlives the limits on size and age.
type Checkpoint struct {
	Name string `json:"name"`
	// Step is the step that made it.
	Step uint64    `json:"step"`
	Time time.Time `json:"time"`
}

// Pinned is a checkpoint that has just been made.
type Pinned struct {
	Name string    `json:"name"`
	Step uint64    `json:"step"`
	Time time.Time `json:"time"`
	// Uncovered names what it does not hold, and so cannot be sure to bring back.
	Uncovered []Problem `json:"uncovered"`
}

// Progress is how far a checkpoint has come. The totals are zero while it is
// still looking for what has changed, and Files then counts what it has seen.
type Progress struct {
	Files      int64 `json:"files"`
	Bytes      int64 `json:"bytes"`
	TotalFiles int64 `json:"total_files"`
	TotalBytes int64 `json:"total_bytes"`
}

// PinOptions describe a new pin: a point of which nothing is lost.
type PinOptions struct {
	// Name must not be taken. That of a hidden pin may be any text, and is apart from the checkpoints' names.
	Name string
	// Hidden keeps it from being a checkpoint, which users list, name and delete.
	Hidden bool
	// At is an earlier point to pin. Empty means now.
	At string
	// Leave holds paths to leave out with all below them, and the MATCHes of routes to leave out.
	Leave []string
	// Progress, if set, is called up to ten times a second.
	Progress func(Progress)
}

// hiddenPrefix starts the stored names of hidden pins, as it can no checkpoint's.
const hiddenPrefix = "/"

// pinTable holds the pins, which never change once they are in it.
type pinTable struct {
	mu     sync.RWMutex
	byName map[string]*journal.Checkpoint
}

func (t *pinTable) get(name string) *journal.Checkpoint {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byName[name]
}

// has reports whether a pin is still there, maybe with another copy.
func (t *pinTable) has(pin *journal.Checkpoint) bool {
	now := t.get(pin.Name)
	return now != nil && now.Seq == pin.Seq && now.Time == pin.Time
}

// set deletes a pin whose Step is zero.
func (t *pinTable) set(pin *journal.Checkpoint) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byName == nil {
		t.byName = map[string]*journal.Checkpoint{}
	}
	t.byName[pin.Name] = pin
	if pin.Step == 0 {
		delete(t.byName, pin.Name)
	}
}

func comparePins(a, b *journal.Checkpoint) int {
	return cmp.Or(cmp.Compare(a.Seq, b.Seq), cmp.Compare(a.Time, b.Time), cmp.Compare(a.Name, b.Name))
}

// all returns them oldest first.
func (t *pinTable) all() []*journal.Checkpoint {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.SortedFunc(maps.Values(t.byName), comparePins)
}

func (t *pinTable) listed() []*journal.Checkpoint {
	return slices.DeleteFunc(t.all(), func(pin *journal.Checkpoint) bool { return pin.Hidden })
}

// lastCopy returns the last pin up to a point that has a copy of a route's present store, or nil.
func (c *core) lastCopy(rt *route, at point) (last *journal.Checkpoint) {
	c.pins.mu.RLock()
	defer c.pins.mu.RUnlock()
	for _, pin := range c.pins.byName {
		isEarlier := pin.Seq < at.seq || pin.Seq == at.seq && (at.of == 0 || pin.Step <= at.of)
		if isEarlier && pointOfPin(pin).copies(rt) && c.layoutOfStep(pin.Step).has(&rt.owner) && (last == nil || comparePins(last, pin) < 0) {
			last = pin
		}
	}
	return last
}

// storePin returns once a pin, or its deletion, is durable.
func (c *core) storePin(pin *journal.Checkpoint) error {
	c.journal.SetCheckpoint(*pin)
	if err := c.journal.Sync(); err != nil {
		return err
	}
	c.pins.set(pin)
	return nil
}

// Checkpoint is [History.Pin] with a name alone.
func (h *History) Checkpoint(name string) (Checkpoint, error) {
	pinned, err := h.Pin(context.Background(), PinOptions{Name: name})
	return Checkpoint{pinned.Name, pinned.Step, pinned.Time}, err
}

// Pin names a point, and keeps all that it takes to return to it. Memory and bolt
// routes cost nothing. Others cost a scan, and a copy of what changed since the
// last pin. It is durable when it returns, and fails with ENOSPC if it does not fit.
func (h *History) Pin(ctx context.Context, opts PinOptions) (Pinned, error) {
	ctx, leave, err := h.gate.enterWith(ctx)
	if err != nil {
		return Pinned{}, err
	}
	defer leave()
	c, name := h.core, opts.Name
	if opts.Hidden && len(name) < journal.MaxPath {
		name = hiddenPrefix + name
	} else if len(name) > backends.MaxName || !checkpointName.MatchString(name) || stepPoint.MatchString(name) || name == Now {
		return Pinned{}, backends.Errorf(syscall.EINVAL,
			`%.300q cannot name a checkpoint: start with a letter, digit or "_", go on with those and ".:@+=-", and use neither a plain number nor "now"`, name)
	}
	left, err := c.parseLeftOut(opts.Leave)
	if err != nil {
		return Pinned{}, err
	}
	h.catchUpDirect(ctx)
	h.pinning.Lock()
	defer h.pinning.Unlock()
	if c.pins.get(name) != nil {
		return Pinned{}, backends.Errorf(syscall.EEXIST, "checkpoint %s exists: choose another name, or delete it first", opts.Name)
	}
	defer c.journal.Hold()()
	at, err := c.point(cmp.Or(opts.At, Now))
	if err != nil {
		return Pinned{}, err
	}
	pin := &journal.Checkpoint{Name: name, Hidden: opts.Hidden, Left: left}
	s := c.newScanner(at, "/", left)
	stop := s.report(opts.Progress)
	if at == present {
		err = c.pinPresent(ctx, s, pin)
	} else {
		err = c.pinPast(ctx, s, pin)
	}
	stop()
	if err != nil {
		return Pinned{}, err
	}
	return Pinned{opts.Name, pin.Step, time.Unix(0, pin.Time), append(c.uncovered(pin), s.missing...)}, nil
}

// report calls progress now and then, until stop is called.
func (s *scanner) report(progress func(Progress)) (stop func()) {
	done := make(chan struct{})
	var reporting sync.WaitGroup
	if progress != nil {
		reporting.Go(func() {
			for {
				select {
				case <-done:
					return
				case <-time.After(100 * time.Millisecond):
					progress(Progress{s.files.Load(), s.bytes.Load(), s.totalFiles.Load(), s.totalBytes.Load()})
				}
			}
		})
	}
	return func() { close(done); reporting.Wait() }
}

// pinPresent records what the scan finds as the changes of an external step.
func (c *core) pinPresent(ctx context.Context, s *scanner, pin *journal.Checkpoint) error {
	r := c.rec
	if err := c.catchUp(ctx, s.scope, s.left); err != nil {
		return err
	}
	before := r.countSharedChanges()
	if err := s.copyInto(ctx, pin); err != nil {
		return err
	}
	if r.countSharedChanges() != before { // take in what was written meanwhile
		first := *pin
		s.base = func(*route) *journal.Checkpoint { return &first }
		if err := s.copyInto(ctx, pin); err != nil {
			return err
		}
	}
	if err := c.recordScan(s, pin); err != nil {
		return err
	}
	r.seal(func() { r.place(pin, present) })
	for _, rt := range c.routes {
		if !rt.shared && rt.info.Persistent {
			if err := rt.store.Sync(ctx, backends.All); err != nil {
				return err
			}
		}
	}
	return c.storePin(pin)
}

func (c *core) pinPast(ctx context.Context, s *scanner, pin *journal.Checkpoint) error {
	if old := s.from.pin; old != nil && !old.Legacy {
		pin.Root, pin.Copied, pin.Left = old.Root, old.Copied, append(pin.Left, old.Left...)
	} else if err := s.copyInto(ctx, pin); err != nil {
		return err
	}
	c.rec.seal(func() { c.rec.place(pin, s.from) })
	if err := c.storePin(pin); err != nil {
		return err
	}
	return c.journal.Repin()
}

// place gives a pin its point and its step. It needs r.mu held.
func (r *recorder) place(pin *journal.Checkpoint, at point) {
	r.placeNow(pin)
	if !pin.Hidden {
		pin.Step = r.open(journal.Step{Kind: KindCheckpoint, Name: pin.Name, Done: true}, nil).ID
	}
	if at != present {
		pin.Seq, pin.Time, pin.Step = at.seq, at.time, at.of
	}
	r.settled = map[uint64]bool{}
}

func (r *recorder) placeNow(pin *journal.Checkpoint) {
	pin.Seq, pin.Time, pin.Step = r.journal.NextSeq(), time.Now().UnixNano(), max(r.journal.LastStep(), r.presentLayout().Step)
}

func (r *recorder) countSharedChanges() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sharedChanges
}

// uncovered names the routes and paths of which a pin cannot be sure.
func (c *core) uncovered(pin *journal.Checkpoint) []Problem {
	problems := []Problem{}
	for _, rt := range c.routes {
		if !rt.covered && !slices.Contains(pin.Left, rt.Match) {
			problems = append(problems, Problem{rt.Match, "commands change a remote sandbox unseen, so only what goes through the tools and the mount can be taken back"})
		}
	}
	for _, path := range pin.Left {
		problems = append(problems, Problem{path, "it was left out"})
	}
	for _, glob := range c.opts.Excluded {
		problems = append(problems, Problem{glob, "the history excludes it"})
	}
	return problems
}

// DeleteCheckpoint forgets a name, and lets go of what was kept only for it.
func (h *History) DeleteCheckpoint(name string) error {
	if pin := h.core.pins.get(name); pin == nil || pin.Hidden {
		return errNoCheckpoint(name)
	}
	return h.unpin(name, name)
}

// Unpin deletes a hidden pin.
func (h *History) Unpin(name string) error { return h.unpin(hiddenPrefix+name, name) }

func (h *History) unpin(name, shown string) error {
	if err := h.gate.enter(); err != nil {
		return err
	}
	defer h.gate.leave()
	h.restoring.Lock() // a restore may be reading it
	defer h.restoring.Unlock()
	h.pinning.Lock()
	defer h.pinning.Unlock()
	if h.core.pins.get(name) == nil {
		return errNoCheckpoint(shown)
	}
	err := h.core.storePin(&journal.Checkpoint{Name: name})
	if !slices.ContainsFunc(h.core.pins.all(), func(pin *journal.Checkpoint) bool { return !pin.IsScan() }) {
		h.rec.mu.Lock()
		defer h.rec.mu.Unlock()
		h.rec.settled = nil
	}
	return err
}

// Checkpoints returns them all, oldest first.
func (h *History) Checkpoints() ([]Checkpoint, error) {
	if err := h.gate.enter(); err != nil {
		return nil, err
	}
	defer h.gate.leave()
	all := []Checkpoint{}
	for _, pin := range h.core.pins.listed() {
		all = append(all, Checkpoint{Name: pin.Name, Step: pin.Step, Time: time.Unix(0, pin.Time)})
	}
	return all, nil
}

// findPin returns a hidden pin, or else the checkpoint of that name.
func (c *core) findPin(name string) (point, error) {
	pin := cmp.Or(c.pins.get(hiddenPrefix+name), c.pins.get(name))
	if pin == nil {
		return point{}, errNoCheckpoint(name)
	}
	return pointOfPin(pin), nil
}

// OpenPin returns a directory as a pin has it, read-only and under no policy. Its
// inode numbers are the same at every mount, and hard links are separate files. It
// must not be used once the history is closed, and closing it does nothing.
func (h *History) OpenPin(name, dir string) (backends.Backend, error) {
	c := h.core
	at, pinErr := c.findPin(name)
	dir, pathErr := cleanPath(dir)
	if err := errors.Join(pinErr, pathErr); err != nil {
		return nil, err
	}
	top, err := c.stateAt(h.gate.closing, dir, at, nil)
	if err != nil {
		return nil, err
	} else if !top.Mode.IsDir() {
		return nil, backends.Errorf(syscall.ENOTDIR, "%s is no directory at %s", dir, name)
	}
	t := c.newTree()
	t.info.Persistent = c.routeAt(dir, true).info.Persistent && !c.leadsTo(dir, func(rt *route) bool { return !rt.info.Persistent })
	t.intern("/", &top, 0)
	return t, nil
}

// ChangedSince returns, in order, the paths that differ between a pin and the
// present. It costs what changed, and for routes that others can change, a scan.
func (h *History) ChangedSince(ctx context.Context, name string) ([]string, error) {
	ctx, leave, err := h.gate.enterWith(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	at, err := h.core.findPin(name)
	if err != nil {
		return nil, err
	}
	m := h.core.newComparison(at, present, "/")
	if err := m.findPaths(ctx); err != nil {
		return nil, err
	}
	plan, err := m.plan(ctx)
	paths := slices.Collect(maps.Keys(m.unknown))
	for _, change := range plan.Changes {
		paths = append(paths, change.Path)
	}
	slices.Sort(paths)
	return slices.Compact(paths), err
}
