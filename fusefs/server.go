//go:build linux

package fusefs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/mounts"
)

var errNoListings = fmt.Errorf("%w: this kernel's FUSE lacks READDIRPLUS, as gVisor's does, so no directory could be listed; "+
	"use a container runtime with a Linux kernel, such as runc", ErrUnavailable)

// Server is a mounted backend.
type Server struct {
	dir  string
	fs   *filesystem
	loop *loop
	done chan struct{}
	// unmounting lets one Unmount run at a time.
	unmounting sync.Mutex
}

// Mount serves b on dir, an absolute path without symlinks, and returns once the
// mount is usable. The calling process must not use the mount itself, nor start
// a child there: either can deadlock.
func Mount(dir string, b backends.Backend, opts Options) (*Server, error) {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	fd, err := attach(dir, opts)
	if err != nil {
		return nil, err
	}
	dev, err := newDevice(fd)
	if err != nil {
		return nil, errors.Join(err, detach(dir, true))
	}
	s := &Server{dir: dir, fs: newFilesystem(dir, b, dev, opts.Logger), done: make(chan struct{})}
	s.loop = newLoop(s.fs, fuse.NewProtocolServer(s.fs, protocolOptions(opts.Logger)))
	s.fs.loop = s.loop
	kernel, err := s.loop.handshake()
	if err == nil && kernel&fuse.CAP_READDIRPLUS == 0 {
		err = errNoListings
	}
	if err != nil {
		dev.close()
		return nil, errors.Join(fmt.Errorf("starting FUSE on %s: %w", dir, err), detach(dir, true))
	}
	s.fs.kernel = kernel
	if w, ok := backends.As[backends.Watcher](b); ok {
		w.Watch(s.fs.enqueue)
	}
	go func() {
		s.loop.run()
		dev.close()
		s.fs.notifier.stop()
		s.fs.helpers.stop()
		close(s.done)
	}()
	return s, nil
}

func protocolOptions(log *slog.Logger) *fuse.MountOptions {
	return &fuse.MountOptions{
		MaxWrite: maxTransfer,
		// Read-ahead on a route that hangs must not use up the others' share.
		MaxBackground:            256,
		EnableSymlinkCaching:     true,
		ExplicitDataCacheControl: true,
		// Taking over the clearing of setuid bits saves a request per chown.
		ExtraCapabilities:    fuse.CAP_NO_OPENDIR_SUPPORT | fuse.CAP_HANDLE_KILLPRIV_V2,
		DisabledCapabilities: fuse.CAP_PASSTHROUGH,
		Logger:               slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		PanicHandler: func(cause any) fuse.Status {
			log.Error("panic in a filesystem call", "cause", cause, "stack", string(debug.Stack()))
			return fuse.EIO
		},
	}
}

// Backend returns the mounted backend as callers other than the kernel should
// use it: Replace is atomic to readers of the mount too, and Sync also waits
// until the mount shows every change made so far on that route.
func (s *Server) Backend() backends.Backend { return coherent{s.fs.backend, s.fs} }

// Settle waits until the mount shows every change in the feed so far.
//
// Deprecated: exported only for wiring. A Sync through [Server.Backend] waits too.
func (s *Server) Settle(ctx context.Context) { s.fs.notifier.settleAll(ctx) }

// Requests returns how many requests the kernel has sent, by operation.
func (s *Server) Requests() map[string]uint64 { return s.loop.requests() }

// Done is closed once the mount is gone, by whatever means, and no call to the
// backend is in flight.
func (s *Server) Done() <-chan struct{} { return s.done }

// Unmount removes the mount. If it is busy, the error wraps [ErrBusy] and names
// the processes, or with force set, their open files are cut off.
func (s *Server) Unmount(force bool) error {
	s.unmounting.Lock()
	defer s.unmounting.Unlock()
	select {
	case <-s.done:
		return nil
	default:
	}
	err := s.detachIdle()
	if errors.Is(err, unix.EBUSY) {
		if !force {
			return busyError(s.dir)
		}
		s.fs.writeBackMappings()
		err = detach(s.dir, true)
	}
	if err != nil && !force {
		return err
	}
	// Another mount namespace may hold a copy, so the kernel need not hang up.
	s.loop.stop()
	<-s.done
	return err
}

// detachIdle gives a process that is just leaving the mount a moment to do so.
func (s *Server) detachIdle() error {
	if m, ok := mounts.At(s.dir); !ok || m.Type != mounts.Type {
		return nil
	}
	s.fs.helpers.paused.Store(true)
	defer s.fs.helpers.paused.Store(false)
	err := detach(s.dir, false)
	for pause := 5 * time.Millisecond; errors.Is(err, unix.EBUSY) && pause < 300*time.Millisecond; pause *= 2 {
		time.Sleep(pause)
		err = detach(s.dir, false)
	}
	return err
}

func busyError(dir string) error {
	var lines strings.Builder
	for _, holder := range mounts.Holders(dir) {
		fmt.Fprintf(&lines, "\n  %s", holder)
	}
	if lines.Len() == 0 {
		return fmt.Errorf("%w: another user's process, or a mount below %s, is using it", ErrBusy, dir)
	}
	return fmt.Errorf("%w:%s", ErrBusy, lines.String())
}
