package tree

import (
	"context"
	"errors"
	"path"
	"slices"
	"sync"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// The lock order of the whole stack. A call takes locks from the top down, and
// holds none of them while it waits for a client's bytes.
//
//  1. tools: the file that a tool is rewriting.
//  2. fusefs: the hold that keeps processes from opening a file being replaced.
//     For a call from the kernel, the kernel's own inode locks stand here.
//  3. policy: one PathLock.
//  4. history: one PathLock.
//  5. router: directories, in the order of their IDs, and then one file.
//  6. A store's own locks. An overlay's come before those of its layers.
//
// The mutex of a table (the kernel's inodes, the history's steps, the router's
// nodes) is never held across a call to the layer below, except to Locate. The
// change feed runs upwards, maybe under a store's lock, so a listener takes
// nothing but such a mutex.

// PathLocks keeps the meaning of paths fixed while a call works on them. Calls
// on unrelated paths never wait for each other. The zero value is ready for use.
//
// A rename is not starved: while it waits, later calls on what it moves wait
// behind it. So whoever holds a lock must not ask the same table for another.
type PathLocks struct {
	mu    sync.Mutex
	queue []*PathLock // held and waiting, in the order of arrival
}

// Scope is what a lock covers.
type Scope struct {
	// Paths are clean and absolute. Each conflicts with itself, with its
	// directory and with its entries, but not with its siblings.
	Paths []string
	// Subtrees extends each path to all that lies below it, as a rename needs.
	Subtrees bool
	// Node, if not zero, is covered under all of its names.
	Node backends.ID
}

// PathLock is one call's place in a [PathLocks].
type PathLock struct {
	Scope // as located when the lock was granted

	// The rest is guarded by table.mu.
	table    *PathLocks
	held     bool
	unlocked chan struct{} // made by the first to wait
}

// Lock waits until it holds the scope that locate returns. It calls locate again
// after each wait, which may have been for a rename. locate runs under the
// table's mutex, so it must not wait for a disk or a server.
//
// It fails with locate's error, or if ctx ends during a wait: then the error
// wraps the context's, and EINTR or ETIMEDOUT.
func (t *PathLocks) Lock(ctx context.Context, locate func() (Scope, error)) (*PathLock, error) {
	l := &PathLock{table: t}
	for {
		wait, err := l.try(locate)
		if err != nil {
			l.Unlock()
			return nil, err
		}
		if wait == nil {
			return l, nil
		}
		select {
		case <-wait:
		case <-ctx.Done():
			l.Unlock()
			return nil, Interrupted(ctx)
		}
	}
}

// Interrupted returns the contract's error for a wait that ctx has ended.
func Interrupted(ctx context.Context) error {
	errno := syscall.EINTR
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		errno = syscall.ETIMEDOUT
	}
	return backends.Errorf(errno, "stopped waiting for another call on the same path: %w", ctx.Err())
}

// try queues l if it is new, and either grants it or returns what to wait for.
func (l *PathLock) try(locate func() (Scope, error)) (wait <-chan struct{}, err error) {
	t := l.table
	t.mu.Lock()
	defer t.mu.Unlock()
	l.Scope, err = locate()
	if err != nil {
		return nil, err
	}
	place := slices.Index(t.queue, l)
	if place < 0 {
		place = len(t.queue)
		t.queue = append(t.queue, l)
	}
	for i, other := range t.queue {
		goesFirst := other.held || i < place && (other.Subtrees || l.Subtrees)
		if goesFirst && (l.covers(other.Scope) || other.covers(l.Scope)) {
			if other.unlocked == nil {
				other.unlocked = make(chan struct{})
			}
			return other.unlocked, nil
		}
	}
	l.held = true
	return nil, nil
}

// Unlock gives the lock back. On a nil lock it does nothing.
func (l *PathLock) Unlock() {
	if l == nil {
		return
	}
	t := l.table
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queue = slices.DeleteFunc(t.queue, func(other *PathLock) bool { return other == l })
	if l.unlocked != nil {
		close(l.unlocked)
	}
}

func (s Scope) covers(other Scope) bool {
	for _, mine := range s.Paths {
		for _, theirs := range other.Paths {
			if Within(theirs, mine) && (s.Subtrees || theirs == mine || path.Dir(theirs) == mine) {
				return true
			}
		}
	}
	return s.Node != 0 && s.Node == other.Node
}
