// Package backendtest is the conformance suite of the backend contract. Every
// store, wrapper and router joins it with one call of [Run].
package backendtest

import (
	"slices"
	"testing"

	"github.com/deepmount/deepmount/backends"
)

// Config describes the backend under test.
type Config struct {
	// Open returns an empty backend. It is called once for each case, and the
	// cases run one after another. The suite closes what it is given.
	Open func(t *testing.T) backends.Backend
	// Reopen opens again the store of the latest Open, which has been closed.
	// A backend that says it is persistent must have it.
	Reopen func(t *testing.T) backends.Backend
	// Lacks names what the backend cannot hold.
	Lacks Feature
	// MaxSize is the size beyond which a file fails with EFBIG. Zero is
	// [backends.MaxSize].
	MaxSize int64
	// Operations is the length of the model test, and scales the other long
	// cases. Zero is 2,000; a slow backend does well with 200.
	Operations int
	// Seed selects the model test's operations.
	Seed uint64
}

// Feature is a set of things that not every backend can hold.
type Feature uint

// The features, and what the suite expects of a backend that lacks one.
const (
	HardLinks    Feature = 1 << iota // Link fails with ENOTSUP
	SpecialFiles                     // creating a FIFO, socket or device fails with ENOTSUP
	Xattrs                           // SetXattr fails with ENOTSUP
	Owners                           // giving a node away fails with ENOTSUP or EPERM; Create ignores the owner
	Exchange                         // RenameExchange fails with ENOTSUP
	Holes                            // a hole reads as zeros, but may take space
	NanoTimes                        // mtime is kept to the second, and atime not at all
	StableInodes                     // Ino may be another after reopening
)

type testCase struct {
	name string
	run  func(*fixture)
}

// Run checks a backend against the contract, each case as a subtest.
func Run(t *testing.T, cfg Config) {
	t.Helper()
	if cfg.Operations == 0 {
		cfg.Operations = 2000
	}
	if cfg.MaxSize == 0 {
		cfg.MaxSize = backends.MaxSize
	}
	for _, c := range slices.Concat(treeCases, renameCases, contentCases, attrCases, lifeCases, concurrentCases, modelCases) {
		t.Run(c.name, func(t *testing.T) {
			f := &fixture{T: t, cfg: cfg, ctx: t.Context(), b: cfg.Open(t)}
			defer f.close()
			c.run(f)
		})
	}
}

// CheckWrapper fails the test if wrapper hides an optional interface of the
// backend inside it from [backends.As].
func CheckWrapper(t *testing.T, wrap func(inner backends.Backend) backends.Backend, inner backends.Backend) {
	t.Helper()
	wrapper := wrap(marked{inner})
	if _, ok := backends.As[interface{ mark() }](wrapper); !ok {
		t.Errorf("%T hides the optional interfaces of what it wraps: give it an Unwrap method that returns the inner backend", wrapper)
	}
	if err := wrapper.Close(); err != nil {
		t.Errorf("Close: %v", err)
	}
}

// marked has an optional interface that no wrapper can know of, and so stands
// for all of them.
type marked struct{ backends.Backend }

func (m marked) Unwrap() backends.Backend { return m.Backend }
func (marked) mark()                      {}
