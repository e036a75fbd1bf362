// Package history is a backend around a router that records who changed what,
// as steps, and keeps what is needed to go back.
//
// The present is the router's. For each change, history stores only what the
// change destroyed; a path's past is the present with those laid over it. The
// past is also served, read-only and unlisted, at /.deepmount/at/POINT/.
//
// A point is a checkpoint's name, a step's number for the workspace as that
// step left it, a number and "^" for the workspace as the step found it, or "now".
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
	// MaxSize bounds the bytes in Dir; zero means 1 GiB. The oldest steps are
	// dropped first, and what checkpoints need is kept.
	MaxSize int64
	// MaxAge bounds the age of steps; zero means 30 days.
	MaxAge time.Duration
	// MaxMemory bounds the RAM that holds old content of routes that are not
	// persistent; zero means 64 MiB.
	MaxMemory int64
	// Exclude reports the paths whose changes are not recorded. It must hold for
	// everything below a directory for which it holds. Nil excludes nothing.
	Exclude func(path string) bool
	// AllPersistent promises that every route is persistent. Without it, what
	// may quote a memory route, such as a command's output, is kept in RAM only.
	AllPersistent bool
	// Allows is the policy above the history. Nil allows everything.
	Allows func(path string, write bool) bool
	// PolicyID differs between policies. What a call was given and returned is
	// withheld if it ran under another policy than a present one.
	PolicyID string
}

// History is the wrapper. Closing it closes the backend that it wraps.
type History struct {
	backends.Backend

	rec       *recorder
	gate      gate
	core      *core
	restoring sync.Mutex // lets one undo or restore run at a time

	// names holds the checkpoints, so that making one need not wait for the index.
	naming sync.Mutex
	names  map[string]bool
}

var _ backends.Wrapper = (*History)(nil)

// core is what recording and reading the past share.
type core struct {
	opts    Options
	inner   backends.Backend
	locator backends.Locator
	journal *journal.Journal
	locks   tree.PathLocks
	opened  int64 // in Unix nanoseconds
	// checkpoints counts them.
	checkpoints atomic.Int64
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
	j, err := journal.Open(opts.Dir, journal.Limits{Size: opts.MaxSize, RAM: opts.MaxMemory, Age: opts.MaxAge})
	if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	err = j.View(func(v *journal.View) {
		for _, cp := range v.Checkpoints() {
			names[cp.Name] = true
		}
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%w; delete %s to start a new history", err, opts.Dir), j.Close())
	}
	if j.Crashed {
		j.AddGap("deepmount was not unmounted cleanly: changes of its last moments may be missing, and memory routes were emptied")
	}
	if os.Remove(filepath.Join(opts.Dir, skippedFile)) == nil {
		j.AddGap("the workspace ran with the history off")
	}
	c := &core{opts: opts, inner: inner, locator: locator, journal: j, opened: time.Now().UnixNano()}
	c.checkpoints.Store(int64(len(names)))
	rec := newRecorder(c)
	if feed, ok := backends.As[backends.Watcher](inner); ok {
		feed.Watch(rec.noteExternal)
	}
	h := &History{Backend: newPastDir(rec), rec: rec, core: c, names: names}
	h.gate.closing, h.gate.cancel = context.WithCancel(context.Background())
	return h, nil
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
// flight or follow: they are cancelled, or fail with ENOTCONN.
func (h *History) Close() error {
	h.gate.close()
	if emptied := h.rec.stop(); len(emptied) > 0 {
		h.core.journal.AddGap("unmounting emptied the memory routes " + strings.Join(slices.Sorted(maps.Keys(emptied)), ", "))
	}
	return errors.Join(h.core.inner.Close(), h.core.journal.Close())
}

// Warnings says what is wrong with the history, if anything.
func (h *History) Warnings() []string {
	var warnings []string
	health := h.core.journal.Health()
	if health.Failure != nil {
		warnings = append(warnings, "the history is failing: "+health.Failure.Error())
	}
	if h.core.journal.Room() < blockSize {
		warnings = append(warnings, "the disk of "+h.core.opts.Dir+" is nearly full, so what is overwritten or removed is not kept: free some space")
	}
	if health.Overfull {
		warnings = append(warnings, "checkpoints alone need more than the history's size limit: delete some, or raise it")
	}
	return warnings
}

func (c *core) excluded(path string) bool { return c.opts.Exclude != nil && c.opts.Exclude(path) }

func (c *core) readable(path string) bool { return c.opts.Allows == nil || c.opts.Allows(path, false) }

func (c *core) writable(path string) bool { return c.opts.Allows == nil || c.opts.Allows(path, true) }
