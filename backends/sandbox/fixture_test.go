package sandbox_test

import (
	"context"
	"errors"
	"io"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/sandbox"
	"github.com/deepmount/deepmount/internal/host/remote"
	"github.com/deepmount/deepmount/internal/testkit/standin"
	"github.com/deepmount/deepmount/internal/tree"
)

// fixture is a backend at /box on a stand-in.
type fixture struct {
	*testing.T
	remote.Sandbox
	service *standin.Service
	box     *standin.Box
}

func eachProvider(t *testing.T, test func(*testing.T, *standin.Service)) {
	t.Parallel()
	for _, kind := range standin.Kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, standin.Start(t, kind, standin.Options{}))
		})
	}
}

// eachImage is for what the scripts do, which is the same on every provider.
func eachImage(t *testing.T, test func(*fixture)) {
	t.Parallel()
	for name, busyBox := range map[string]bool{"gnu": false, "busybox": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, standin.Start(t, "daytona", standin.Options{BusyBox: busyBox}), sandbox.Options{}))
		})
	}
}

func tryOpen(t *testing.T, s *standin.Service, o sandbox.Options, env ...string) (remote.Sandbox, error) {
	p, err := s.Provider(env...)
	if err != nil {
		return nil, err
	}
	if o.Path == "" {
		o.Path = "/box"
	}
	return openOn(t, p, o)
}

func openOn(t *testing.T, p sandbox.Provider, o sandbox.Options) (remote.Sandbox, error) {
	b, err := sandbox.Open(t.Context(), p, o)
	opened, _ := b.(remote.Sandbox)
	return opened, err
}

func open(t *testing.T, s *standin.Service, o sandbox.Options) remote.Sandbox {
	t.Helper()
	b, err := tryOpen(t, s, o)
	check(t, err)
	return b
}

func id(b remote.Sandbox) string { return b.Report().Details["id"] }

// newFixture caches for long, so that only what a test does causes a call.
func newFixture(t *testing.T, s *standin.Service, o sandbox.Options) *fixture {
	t.Helper()
	if o.CacheTTL == 0 {
		o.CacheTTL = time.Hour
	}
	b := open(t, s, o)
	t.Cleanup(func() {
		if err := b.Close(); err != nil {
			t.Error(err)
		}
	})
	return &fixture{t, b, s, s.Box(id(b))}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#.300v, want %#.300v", what, got, want)
	}
}

// fails checks an error's text and, unless it is nil, what it wraps.
func fails(t *testing.T, err, target error, text string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want %v with %q", err, target, text)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for", what)
		}
	}
}

func create(t *testing.T, b backends.Backend, p string, n backends.Node) {
	t.Helper()
	dir, err := tree.Resolve(t.Context(), b, path.Dir(p))
	check(t, err)
	_, err = b.Create(t.Context(), dir.ID, path.Base(p), n)
	check(t, err)
}

func write(t *testing.T, b backends.Backend, p, content string) {
	t.Helper()
	create(t, b, p, backends.Node{Mode: backends.TypeFile | 0o644, Content: strings.NewReader(content)})
}

func tryRead(t *testing.T, b backends.Backend, p string) (string, error) {
	a, err := tree.Resolve(t.Context(), b, p)
	if err != nil {
		return "", err
	}
	data, err := io.ReadAll(tree.NewReader(t.Context(), b, a.ID))
	return string(data), err
}

func read(t *testing.T, b backends.Backend, p string) string {
	t.Helper()
	content, err := tryRead(t, b, p)
	check(t, err)
	return content
}

type run struct {
	stdout, stderr string
	status         int
}

func execute(ctx context.Context, e backends.Executor, c backends.Command) (run, error) {
	var stdout, stderr strings.Builder
	c.Stdout, c.Stderr = &stdout, &stderr
	status, err := e.Execute(ctx, c)
	return run{stdout.String(), stderr.String(), status}, err
}

// sh runs a command that must succeed, and returns its output.
func sh(t *testing.T, e backends.Executor, script string) string {
	t.Helper()
	r, err := execute(t.Context(), e, backends.Command{Script: script})
	if err != nil || r.status != 0 {
		t.Fatalf("%s: %+v, %v", script, r, err)
	}
	return r.stdout
}
