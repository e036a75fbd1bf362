//go:build linux

package fusefs

import (
	"context"
	"io"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// coherent is the backend as callers other than the kernel see it.
type coherent struct {
	backends.Backend
	fs *filesystem
}

func (c coherent) Unwrap() backends.Backend { return c.Backend }

func (c coherent) Sync(ctx context.Context, id backends.ID) error {
	err := c.Backend.Sync(ctx, id)
	if id == backends.All {
		c.fs.notifier.settleAll(ctx)
	} else {
		c.fs.notifier.settle(ctx, c.fs.place(id).Route)
	}
	return err
}

// Replace swaps the content at a moment when no process is half way through
// reading it.
func (c coherent) Replace(ctx context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	content, release, err := tree.Receive(ctx, c.Backend, id, "", content)
	if err != nil {
		return backends.Attr{}, err
	}
	defer release()
	// A shared mapping's changed pages would be written over the new content.
	c.fs.refresh(id, true)
	h := c.fs.hold(ctx, id)
	defer c.fs.release(id, h)
	return c.Backend.Replace(ctx, id, content, version)
}

// hold keeps processes from opening a file.
//
// We never hear of an open or a close, but there is a way to learn that nobody
// has a file open: drop its names from the kernel's cache, and the kernel
// forgets the node at the last close. Meanwhile new lookups are kept waiting.
// A process that keeps the file open, as tail -f does, is waited for only so
// long, and then sees the new content through its descriptor.
type hold struct {
	// closed is set once lookups must wait, and passed by one that did not have
	// to. Both are guarded by filesystem.mu.
	closed, passed bool
	forgotten      chan struct{}
	released       chan struct{}
}

const (
	readerGrace   = 250 * time.Millisecond
	keptOpenGrace = 2 * time.Millisecond
)

func (h *hold) signal() {
	select {
	case h.forgotten <- struct{}{}:
	default:
	}
}

func (fs *filesystem) hold(ctx context.Context, id backends.ID) *hold {
	h := &hold{forgotten: make(chan struct{}, 1), released: make(chan struct{})}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	unlocked := func(f func()) {
		fs.mu.Unlock()
		defer fs.mu.Lock()
		f()
	}
	for earlier := fs.holds[id]; earlier != nil; earlier = fs.holds[id] {
		unlocked(func() { <-earlier.released })
	}
	fs.holds[id] = h

	// Dropping a name waits for lookups in its directory, so none may be kept
	// waiting yet. One that slips through has cached the name again.
	deadline := time.Now().Add(readerGrace)
	for h.passed = true; h.passed && fs.inodes.Get(id) != nil && time.Now().Before(deadline); {
		h.passed = false
		unlocked(func() { fs.dropNames(ctx, id) })
	}
	h.closed = true

	grace := readerGrace
	if in := fs.inodes.Get(id); in != nil && in.keptOpen {
		grace = keptOpenGrace
	}
	timeUp := time.After(grace)
	for waiting := true; fs.inodes.Get(id) != nil; {
		if !waiting {
			fs.inodes.Get(id).keptOpen = true
			break
		}
		unlocked(func() {
			select {
			case <-h.forgotten:
			case <-timeUp:
				waiting = false
			}
		})
	}
	return h
}

func (fs *filesystem) release(id backends.ID, h *hold) {
	fs.refresh(id, true)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	delete(fs.holds, id)
	close(h.released)
}
