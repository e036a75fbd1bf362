package overlay

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/backendtest"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree"
)

// lent is a store that outlives the overlay, and counts the calls that find nodes.
type lent struct {
	backends.Backend
	calls int
}

func (*lent) Close() error { return nil }

func (l *lent) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	l.calls++
	return l.Backend.Lookup(ctx, dir, name)
}

func (l *lent) List(ctx context.Context, dir backends.ID) ([]backends.Entry, error) {
	entries, err := l.Backend.List(ctx, dir)
	l.calls += 1 + len(entries)
	return entries, err
}

// filled returns a memory store after some commands.
func filled(t *testing.T, commands ...string) *lent {
	t.Helper()
	store := memory.New(memory.Options{})
	for _, command := range commands {
		check(t, run(t.Context(), store, command))
	}
	return &lent{Backend: store}
}

func over(t *testing.T, lower backends.Backend, opts Options) *rig {
	t.Helper()
	b, err := New(tree.ReadOnly(lower), opts)
	check(t, err)
	return &rig{Backend: b, t: t}
}

func TestConformanceOverABackend(t *testing.T) {
	t.Run("in memory", func(t *testing.T) {
		backendtest.Run(t, backendtest.Config{Open: func(t *testing.T) backends.Backend { return over(t, filled(t), Options{}).Backend }})
	})
	t.Run("in a file", func(t *testing.T) {
		var opts Options
		reopen := func(t *testing.T) backends.Backend { return over(t, filled(t), opts).Backend }
		backendtest.Run(t, backendtest.Config{Operations: 200, Reopen: reopen, Open: func(t *testing.T) backends.Backend {
			opts.File = filepath.Join(t.TempDir(), "layer.db")
			return reopen(t)
		}})
	})
}

func TestALayerFileIsMadeByTheFirstChange(t *testing.T) {
	ctx, state := t.Context(), filepath.Join(t.TempDir(), "state")
	lower, opts := filled(t, "mkdir d", "new d/f old", "new g old"), Options{File: filepath.Join(state, "layer.db")}
	before := treeOf(t, lower)
	r := over(t, lower, opts)
	before.expect(t, "unchanged", r.Backend)
	r.pending("")
	_, applyErr := r.Apply(ctx, false)
	usage, usageErr := r.Usage(ctx, backends.Root)
	check(t, errors.Join(applyErr, usageErr, r.Discard(ctx), r.Sync(ctx, backends.All), r.Close()))
	if _, err := os.Stat(state); err == nil || usage.Free == 0 || r.Report().Error != "" {
		t.Errorf("before any change, its directory gives %v, the usage is %+v and the report %+v", err, usage, r.Report())
	}

	r = over(t, lower, opts)
	r.do("write d/f new; mv d e; rm g")
	after := treeOf(t, r.Backend)
	check(t, r.Sync(ctx, backends.All))
	sh(t, state, "cp layer.db crashed.db")
	check(t, r.Close())
	r = over(t, lower, Options{File: filepath.Join(state, "crashed.db")})
	after.expect(t, "after a crash", r.Backend)
	r.pending("-d/f -d +e +e/f -g")
	if _, err := r.Apply(ctx, false); !errors.Is(err, syscall.EROFS) {
		t.Errorf("applying to what is read-only: %v", err)
	}
	check(t, r.Close())
	before.expect(t, "below", lower)
}

func TestOverlaysOfOneBackendAreApart(t *testing.T) {
	lower := filled(t, "new f old")
	first, second := over(t, lower, Options{}), over(t, lower, Options{})
	first.do("write f first")
	nested := over(t, first.Backend, Options{})
	nested.do("mv f g")
	first.pending("~f")
	second.pending("")
	nested.pending("-f +g")
	if got := nested.content(nested.resolve("g").ID) + second.content(second.resolve("f").ID); got != "first\nold\n" {
		t.Errorf("they hold %q", got)
	}
	check(t, errors.Join(nested.Close(), second.Close(), run(t.Context(), lower, "rm f")))
	if usage, _ := lower.Usage(t.Context(), backends.Root); usage.Nodes != 1 {
		t.Error("a closed overlay still references the file")
	}
}

func TestPendingCostsWhatChanged(t *testing.T) {
	lower := filled(t, "mkdir d", "new d/f old", "new d/g old")
	for i := range 500 {
		check(t, run(t.Context(), lower, "new d/"+strconv.Itoa(i)))
	}
	r := over(t, lower, Options{})
	defer r.Close()
	r.do("write d/f new; rm d/g; new d/h")
	lower.calls = 0
	r.pending("~d/f -d/g +d/h")
	if lower.calls > 20 {
		t.Errorf("it looked at %d entries below", lower.calls)
	}
}

func TestACopyUpStopsWithItsCaller(t *testing.T) {
	r := over(t, filled(t, "new f old"), Options{})
	defer r.Close()
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := r.Append(gone, r.resolve("f").ID, []byte("more")); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	r.pending("")
}

func BenchmarkNew(b *testing.B) {
	lower := tree.ReadOnly(&lent{Backend: memory.New(memory.Options{})})
	for name, opts := range map[string]Options{"memory": {}, "file": {File: filepath.Join(b.TempDir(), "layer.db")}} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				o, err := New(lower, opts)
				check(b, err)
				check(b, o.Close())
			}
		})
	}
}

// slowSync runs a function when it is synced.
type slowSync struct {
	backends.Backend
	meanwhile func()
}

func (s slowSync) Sync(context.Context, backends.ID) error {
	s.meanwhile()
	return nil
}

func TestTheRootAnswersDuringAnApply(t *testing.T) {
	var b *Backend
	answers := 0
	b, err := New(slowSync{filled(t), func() {
		done := make(chan error, 1)
		go func() {
			_, err := b.Stat(t.Context(), backends.Root)
			done <- err
		}()
		select {
		case err := <-done:
			check(t, err)
			answers++
		case <-time.After(time.Minute):
		}
	}}, Options{})
	check(t, err)
	check(t, run(t.Context(), b, "mkdir d"))
	_, err = b.Apply(t.Context(), false)
	check(t, errors.Join(err, b.Close()))
	if answers == 0 {
		t.Error("it waited for the apply")
	}
}
