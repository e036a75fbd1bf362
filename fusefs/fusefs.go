// Package fusefs mounts a backend as a directory.
//
// The kernel is told to cache everything for good, and is told again when the
// change feed says otherwise. Opening and closing a file send no request, and
// every write goes straight to the backend, so both doors share one buffer.
//
// A program that imports this package may be started again as a helper process,
// which ends before main begins.
package fusefs

import (
	"errors"
	"log/slog"
)

// Options configure a mount.
type Options struct {
	// AllowOther lets other users in, as far as the files' modes allow.
	AllowOther bool
	// ReadOnly has the kernel refuse every change.
	ReadOnly bool
	// Logger gets the errors that an errno cannot convey. Nil discards them.
	Logger *slog.Logger
}

var (
	// ErrUnavailable is wrapped by Mount's error when this machine, or this
	// user, cannot mount at all.
	ErrUnavailable = errors.New("FUSE is not available")
	// ErrBusy is wrapped by Unmount's error when processes are using the mount.
	ErrBusy = errors.New("the mount is busy")
)
