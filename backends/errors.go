package backends

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
)

// ErrChanged is returned by Replace when the file is no longer at the version
// that the caller named.
var ErrChanged = Errorf(syscall.EAGAIN, "the file has changed")

// Errorf returns an error that reads as the message and wraps errno, along
// with whatever the format wraps.
func Errorf(errno syscall.Errno, format string, args ...any) error {
	return &errnoError{errno, fmt.Errorf(format, args...)}
}

type errnoError struct {
	errno syscall.Errno
	cause error
}

func (e *errnoError) Error() string   { return e.cause.Error() }
func (e *errnoError) Unwrap() []error { return []error{e.errno, e.cause} }

// Errno returns the errno that err stands for: 0 for nil, and EIO for an error
// that names none.
func Errno(err error) syscall.Errno {
	if err == nil {
		return 0
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return syscall.ENOENT
	case errors.Is(err, fs.ErrExist):
		return syscall.EEXIST
	case errors.Is(err, fs.ErrPermission):
		return syscall.EACCES
	case errors.Is(err, errors.ErrUnsupported):
		return syscall.ENOTSUP
	case errors.Is(err, context.DeadlineExceeded):
		return syscall.ETIMEDOUT
	}
	return syscall.EIO
}
