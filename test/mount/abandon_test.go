//go:build linux

package mount_test

import (
	"context"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/fusefs"
	"github.com/deepmount/deepmount/router"
	"github.com/deepmount/deepmount/test/internal/harness"
)

// stubborn is a store whose first Lookup or Create of the name "slow", once it is
// armed, succeeds and then waits to be released, whatever its context says.
type stubborn struct {
	backends.Backend
	armed      atomic.Bool
	released   chan struct{}
	slow       atomic.Uint64 // that node's ID
	references atomic.Int64  // to it
}

func (s *stubborn) Unwrap() backends.Backend { return s.Backend }

func (s *stubborn) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	attr, err := s.Backend.Lookup(ctx, dir, name)
	return s.delay(name, attr, err)
}

func (s *stubborn) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (backends.Attr, error) {
	attr, err := s.Backend.Create(ctx, dir, name, n)
	return s.delay(name, attr, err)
}

func (s *stubborn) delay(name string, attr backends.Attr, err error) (backends.Attr, error) {
	if err != nil || name != "slow" {
		return attr, err
	}
	s.slow.Store(uint64(attr.ID))
	s.references.Add(1)
	wasArmed := s.armed.Swap(false)
	if wasArmed {
		<-s.released
	}
	return attr, nil
}

func (s *stubborn) Forget(id backends.ID, n uint64) {
	if uint64(id) == s.slow.Load() {
		s.references.Add(-int64(n))
	}
	s.Backend.Forget(id, n)
}

// No shipped store ignores its context, so this process serves the mount.
func TestAProcessLeavesACallThatWillNotStop(t *testing.T) {
	for name, script := range map[string]string{"lookup": `stat "$0/slow"`, "listing": `ls "$0"`, "change": `mkdir "$0/slow"`} {
		t.Run(name, func(t *testing.T) {
			routes, err := router.New(router.Route{Match: "/", Backend: memory.New(memory.Options{})})
			check(t, err)
			for _, entry := range []string{"a", "slow", "a much longer name"} {
				if entry != "slow" || name != "change" {
					_, err := routes.Create(t.Context(), backends.Root, entry, backends.Node{Mode: backends.TypeDir | 0o755})
					check(t, err)
				}
			}
			store := &stubborn{Backend: routes, released: make(chan struct{})}
			dir := harness.TempDir(t)
			server, err := fusefs.Mount(dir, store, fusefs.Options{})
			check(t, err)
			defer func() { check(t, server.Unmount(true)) }()
			release := sync.OnceFunc(func() { close(store.released) })
			defer release()
			if name == "change" {
				harness.Sh(t, dir, "ls; [ ! -e slow ]").OK(t) // which the kernel now remembers
			}

			store.armed.Store(true)
			cmd := exec.Command("sh", "-c", "exec "+script, dir)
			check(t, cmd.Start())
			var ended atomic.Bool
			go func() {
				_ = cmd.Wait()
				ended.Store(true)
			}()
			harness.Eventually(t, "the call has begun", func() bool { return !store.armed.Load() })
			check(t, cmd.Process.Signal(syscall.SIGTERM))
			harness.Eventually(t, "the process has ended", ended.Load)

			release()
			harness.Eventually(t, "the node is given back", func() bool { return store.references.Load() == 0 })
			harness.Eventually(t, "the mount shows the node", func() bool { return harness.Sh(t, dir, "[ -d slow ]; ls | grep slow").Status == 0 })
		})
	}
}
