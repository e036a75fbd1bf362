package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/app/upkeep"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/mount"
)

func storeCommands() []command {
	return []command{checkCommand(), compactCommand(), migrateCommand()}
}

// parseStore reads the SPEC of a store that outlives a mount.
func parseStore(text string) (spec.Spec, error) {
	text, err := spec.CleanSpec(text, existsFrom("."))
	if err != nil {
		return spec.Spec{}, usageError{err}
	}
	s, err := spec.Parse(text)
	if err == nil {
		err = mount.CheckSpec(text)
	}
	if err != nil {
		return s, usageError{err}
	}
	if s.Kind == "memory" {
		return s, usagef("memory keeps nothing outside a running workspace: name a store such as bolt:results.db, or reach a mounted route with disk:DIR")
	}
	return s, nil
}

// openExisting opens a store read only, and so never creates one.
func openExisting(ctx context.Context, s spec.Spec) (backends.Backend, error) {
	s.Options = maps.Clone(s.Options)
	s.Options["ro"] = ""
	return mount.OpenSpec(ctx, s.Text())
}

// untilInterrupt lets a command clean up after a first signal. A second ends it.
func untilInterrupt(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// meter shows progress: on a terminal as one line, elsewhere as a line now and then.
type meter struct {
	w        io.Writer
	terminal bool
	last     time.Time
	shown    bool
	total    int64 // how many files there are, or zero if that is not known
}

func newMeter(w io.Writer) *meter {
	file, ok := w.(*os.File)
	return &meter{w: w, terminal: ok && term.IsTerminal(int(file.Fd())), last: time.Now()}
}

func (m *meter) show(files, bytes int64) {
	interval, layout := 5*time.Second, "%s, %s so far\n"
	if m.terminal {
		interval, layout = 100*time.Millisecond, "\r%s, %s so far\x1b[K"
	}
	if time.Since(m.last) >= interval {
		done := counted(files, "file", "files")
		if m.total > 0 && files <= m.total {
			done = fmt.Sprintf("%d of %s", files, counted(m.total, "file", "files"))
		}
		fmt.Fprintf(m.w, layout, done, spec.FormatSize(bytes))
		m.last, m.shown = time.Now(), true
	}
}

func (m *meter) clear() {
	if m.terminal && m.shown {
		fmt.Fprint(m.w, "\r\x1b[K")
	}
}

func printPathProblems(w io.Writer, label string, problems []upkeep.Problem, warnings []string) {
	for _, p := range problems {
		fmt.Fprintf(w, "%s: %q: %s\n", label, p.Path, p.Error)
	}
	for _, warning := range warnings {
		fmt.Fprintln(w, "warning:", warning)
	}
}
