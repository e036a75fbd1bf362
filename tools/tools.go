// Package tools is the agent's door to a workspace: Deep Agents' file tools and
// execute, over any [backends.Backend].
//
// A path is a workspace path, or the same file's host path under the mountpoint.
// Symlinks are followed inside the workspace only. In arguments and results, a
// byte of a name that is not UTF-8 is written as U+FFFD and two hex digits.
//
// When a call returns, its changes are durable and every reader sees them. Each
// error is an [*Error] whose message is meant for a model to act on.
package tools

import (
	"cmp"
	"context"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/deepmount/deepmount/backends"
)

// Options configure a [Toolbox]. The zero value is valid.
type Options struct {
	// Mountpoint is the absolute host path at which the workspace appears.
	Mountpoint string
	// Executor grants the execute tool.
	Executor backends.Executor
	// Shell is the [backends.Command.Shell] of the commands that name none.
	Shell string
	// Observer is told of every call.
	Observer Observer
	// ExecuteTimeout is execute's default time limit; zero means 120 seconds.
	ExecuteTimeout time.Duration
	// MaxOutputBytes is execute's default output limit; zero means 100,000.
	MaxOutputBytes int
	// SearchTimeout is when glob and grep stop and return what they have. Zero
	// means 8 seconds, which is before Deep Agents gives up on them.
	SearchTimeout time.Duration
}

// Dialect picks the conventions of one of Deep Agents' two implementations,
// where they differ. The zero value is [Python].
type Dialect string

// The dialects.
const (
	Python     Dialect = "python"
	JavaScript Dialect = "js"
)

// Toolbox holds the tools of one workspace. It is safe for concurrent use.
type Toolbox struct {
	b       backends.Backend
	guard   backends.Guard   // or nil
	locator backends.Locator // or nil
	opts    Options
	// uid and gid own new files. Permission bits do not bind uid 0.
	uid, gid uint32
	files    fileTable

	mu      sync.RWMutex // orders new calls against Close
	closing context.Context
	close   context.CancelFunc
	running sync.WaitGroup
}

// New returns the tools for a backend, which stays the caller's to close.
func New(b backends.Backend, opts Options) *Toolbox {
	opts.Mountpoint = strings.TrimRight(opts.Mountpoint, "/")
	opts.ExecuteTimeout = cmp.Or(opts.ExecuteTimeout, 120*time.Second)
	opts.MaxOutputBytes = cmp.Or(opts.MaxOutputBytes, 100_000)
	opts.SearchTimeout = cmp.Or(opts.SearchTimeout, 8*time.Second)
	t := &Toolbox{b: b, opts: opts, uid: uint32(os.Geteuid()), gid: uint32(os.Getegid())}
	t.guard, _ = backends.As[backends.Guard](b)
	t.locator, _ = backends.As[backends.Locator](b)
	t.closing, t.close = context.WithCancel(context.Background())
	return t
}

// Close cancels the calls in flight and waits until none uses the backend.
// Later calls fail.
func (t *Toolbox) Close() {
	t.mu.Lock()
	t.close()
	t.mu.Unlock()
	t.running.Wait()
}

// admit registers a call, unless the toolbox is closed.
func (t *Toolbox) admit() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.closing.Err() != nil {
		return false
	}
	t.running.Add(1)
	return true
}

// place tells which route holds a node.
func (t *Toolbox) place(id backends.ID) backends.Place {
	if t.locator == nil {
		return backends.Place{Route: "/", Info: t.b.Info()}
	}
	return t.locator.Locate(id)
}
