package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// Options configure a history.
type Options struct {
	// Dir is the directory that holds the history. It is created if need be.
	Dir string
	// MaxSize bounds the bytes in Dir that steps take, and again those that the
	// checkpoints' copies take; zero means 1 GiB. The oldest steps are dropped first.
	MaxSize int64
	// MaxAge bounds the age of steps; zero means 30 days.
	MaxAge time.Duration
	// MaxMemory bounds the RAM that holds old content of routes that are not
	// persistent; zero means 64 MiB.
	MaxMemory int64
	// Exclude reports the paths whose changes are not recorded. It must hold for
	// everything below a directory for which it holds. Nil excludes nothing.
	Exclude func(path string) bool
	// Excluded names those paths for people, as globs do.
	Excluded []string
	// AllPersistent promises that every route is persistent. Without it, what
	// may quote a memory route, such as a command's output, is kept in RAM only.
	AllPersistent bool
	// Allows is the policy above the history. Nil allows everything.
	Allows func(path string, write bool) bool
	// AllowsApproved takes its place in an undo or a restore that a person has approved. It may be nil.
	AllowsApproved func(path string, write bool) bool
	// PolicyID differs between policies. What a call was given and returned is
	// withheld if it ran under another policy than a present one.
	PolicyID string
	// Stores describes the routes' stores, by MATCH. Any may be left out.
	Stores map[string]Store
	// Run is for `deepmount run`, where a call's command is a long-lived agent. Each
	// command that it starts is then a step, and it can make a checkpoint with mkdir.
	//
	// Deprecated: exported only for wiring.
	Run bool
	// Resume is what [History.Suspend] returned, if the memory routes are still the same.
	Resume *Suspended
}

// History is the wrapper. Closing it closes the backend that it wraps.
type History struct {
	backends.Backend

	rec    *recorder
	gate   gate
	core   *core
	past   pastDir
	direct directRoutes
	// restoring lets one undo or restore run at a time, and pinning one change to the pins. They rank in that order.
	restoring, pinning sync.Mutex
	// notes are what Open had to say.
	notes     []string
	suspended atomic.Bool
}

var _ backends.Wrapper = (*History)(nil)

// core is what recording and reading the past share.
type core struct {
	opts    Options
	inner   backends.Backend
	locator backends.Locator
	journal *journal.Journal
	rec     *recorder
	locks   tree.PathLocks
	// mounted is the first change since the memory routes were made.
	mounted uint64

	routes             []*route // in the order of the present layout
	anyShared, anyRule bool
	layouts            []layout
	pins               pinTable
	attempts           attempts
}

// Open wraps a backend, which must be or wrap a [backends.Locator].
func Open(inner backends.Backend, opts Options) (*History, error) {
	locator, ok := backends.As[backends.Locator](inner)
	switch {
	case !ok:
		return nil, errors.New("history must wrap a router")
	case opts.Dir == "":
		return nil, errors.New("history needs a directory")
	case opts.MaxSize < 0 || opts.MaxAge < 0 || opts.MaxMemory < 0:
		return nil, errors.New("history's limits cannot be negative")
	}
	opts.MaxSize = cmp.Or(opts.MaxSize, 1<<30)
	opts.MaxAge = cmp.Or(opts.MaxAge, 30*24*time.Hour)
	opts.MaxMemory = cmp.Or(opts.MaxMemory, 64<<20)
	c := &core{opts: opts, inner: inner, locator: locator}
	if err := c.findRoutes(); err != nil {
		return nil, err
	}
	resumed := cmp.Or(opts.Resume, new(Suspended))
	j, err := journal.Open(opts.Dir, journal.Limits{Size: opts.MaxSize, RAM: opts.MaxMemory, Age: opts.MaxAge}, resumed.ram)
	if err != nil {
		return nil, err
	}
	c.journal, c.mounted = j, cmp.Or(resumed.mounted, j.FirstSeq)
	c.rec = newRecorder(c)
	h := &History{rec: c.rec, core: c}
	points := c.newPointsTree()
	if opts.Run {
		points.pin = h.Pin
	}
	h.past = newPastDir(c.rec, points)
	h.Backend = h.past
	h.gate.closing, h.gate.cancel = context.WithCancel(context.Background())
	if err := h.load(); err != nil {
		c.rec.stop()
		return nil, errors.Join(fmt.Errorf("%w; delete %s to start a new history", err, opts.Dir), j.Close())
	}
	if feed, ok := backends.As[backends.Watcher](inner); ok {
		feed.Watch(c.rec.noteExternal)
	}
	return h, nil
}

// load takes up where the journal's last user left off.
func (h *History) load() error {
	c, j := h.core, h.core.journal
	if err := c.loadLayouts(); err != nil {
		return err
	}
	for _, pin := range j.Pins {
		c.pins.set(&pin)
		if !pin.IsScan() {
			c.rec.settled = map[uint64]bool{}
		}
	}
	c.attempts.load(j)
	if j.Crashed {
		j.AddGap("deepmount was not unmounted cleanly: changes of its last moments may be missing, and memory routes were emptied")
	}
	if os.Remove(filepath.Join(c.opts.Dir, skippedFile)) == nil {
		j.AddGap("the workspace ran with the history off")
	}
	if emptied := j.Notes[suspendedNote]; emptied != "" {
		j.SetNote(suspendedNote, "")
		if c.opts.Resume == nil {
			j.AddGap(emptied)
		}
	}
	if c.opts.Resume != nil {
		maps.Copy(c.rec.memoryRoutes, c.opts.Resume.memoryRoutes)
	}
	for _, rt := range c.routes {
		if err := c.rec.followCommits(rt); err != nil {
			return err
		}
	}
	h.migratePins()
	h.loadDirect()
	return nil
}

// Suspended is what a history keeps in RAM, while it is closed and its memory routes live on.
type Suspended struct {
	ram          *journal.RAM
	mounted      uint64
	memoryRoutes map[string]bool
}

// suspendedNote holds the gap that there is if a suspended history is never resumed.
const suspendedNote = "suspended"

// Suspend makes the Close that follows it no unmount. The result is for [Options].
func (h *History) Suspend() *Suspended {
	h.suspended.Store(true)
	return &Suspended{h.core.journal.RAM(), h.core.mounted, h.rec.memoryRoutes}
}

// skippedFile marks a history that [Skip] was called on since it was last open.
const skippedFile = "skipped"

// Skip notes that the workspace is about to run without the history in dir, if
// there is one. The next [Open] records that as a gap.
//
// Deprecated: exported only for wiring. Set mount.History.Off.
func Skip(dir string) error {
	if err := os.WriteFile(filepath.Join(dir, skippedFile), nil, 0o600); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// Unwrap implements [backends.Wrapper].
func (h *History) Unwrap() backends.Backend { return h.Backend }

// Close implements [backends.Backend]. Queries, undos and restores may be in
// flight or follow: they are cancelled, or fail with ENOTCONN. It waits for an
// undo or a restore that has begun to change files.
func (h *History) Close() error {
	h.gate.close()
	h.closeDirect()
	if emptied := h.rec.stop(); len(emptied) > 0 {
		gap := "unmounting emptied the memory routes " + strings.Join(slices.Sorted(maps.Keys(emptied)), ", ")
		if h.suspended.Load() {
			h.core.journal.SetNote(suspendedNote, gap)
		} else {
			h.core.journal.AddGap(gap)
		}
	}
	return errors.Join(h.core.inner.Close(), h.core.journal.Close())
}

// Warnings says what is wrong with the history, if anything.
func (h *History) Warnings() []string {
	warnings := slices.Concat(h.notes, h.directWarnings())
	if left, ok := h.core.attempts.unfinished(); ok {
		warnings = append(warnings, fmt.Sprintf("step %d was cut short, and left its files half way: finish it with `%s`", left.Steps[len(left.Steps)-1], left.Command))
	}
	health := h.core.journal.Health()
	if health.Failure != nil {
		warnings = append(warnings, "the history is failing: "+health.Failure.Error())
	}
	if h.core.journal.Room() < blockSize {
		warnings = append(warnings, "the disk of "+h.core.opts.Dir+" is nearly full, so what is overwritten or removed is not kept: free some space")
	}
	if health.Overfull {
		warnings = append(warnings, "checkpoints alone take more than the history's size limit: delete some, or raise it")
	}
	return warnings
}

func (c *core) excluded(path string) bool { return c.opts.Exclude != nil && c.opts.Exclude(path) }

func (c *core) readable(path string) bool { return c.opts.Allows == nil || c.opts.Allows(path, false) }
