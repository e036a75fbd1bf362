package sandbox

import (
	"context"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
)

// Provider reaches one sandbox of one vendor. It only carries text and uploads:
// files, time limits and binary output are built on those, once, by [Open]'s backend.
//
// A provider does not retry. Its errors say what may be repeated: [*BusyError]
// is a request that was turned away before it started, one that wraps EACCES,
// EINVAL or ESTALE will fail again, and any other may or may not have taken effect.
// No error holds a credential. Every call comes with a deadline.
type Provider interface {
	// Kind is the provider's name in a SPEC.
	Kind() string

	// Create asks for a new sandbox, and returns as soon as it has an id. An empty
	// image and a zero lifetime mean the provider's defaults. The deadline is zero
	// if Connect tells it.
	Create(ctx context.Context, image string, lifetime time.Duration) (id string, deadline time.Time, err error)

	// Connect makes the sandbox the one that Run and Upload reach. It wakes it,
	// waits until it is ready, and where it can, has it live for another lifetime.
	// It returns when the sandbox will stop, or zero if that is not known, and
	// fails with [ErrGone] if it is over. It is called again and again with the
	// same id, while other calls run.
	Connect(ctx context.Context, id string, lifetime time.Duration) (deadline time.Time, err error)

	// Run gives a line of ASCII, of at most 48 KiB, to a Bourne shell, and returns
	// what it printed. Standard error and carriage returns may be mixed in.
	Run(ctx context.Context, line string) ([]byte, error)

	// Upload stores data in a scratch file of that plain name, and returns a path
	// by which Run finds it.
	Upload(ctx context.Context, name string, data []byte) (path string, err error)

	// Destroy deletes a sandbox. One that is already over may give [ErrGone].
	Destroy(ctx context.Context, id string) error

	// Close releases connections, and leaves the sandbox running.
	Close() error
}

// ErrGone says that a sandbox has expired or was deleted, or never existed.
var ErrGone = backends.Errorf(syscall.ESTALE, "the sandbox has expired or was deleted")

// BusyError is a request that a rate limit turned away before it started.
type BusyError struct {
	// RetryAfter is the wait that the provider asked for, or zero.
	RetryAfter time.Duration
	// Message is what the provider said.
	Message string
}

func (e *BusyError) Error() string { return "rate limited: " + e.Message }
