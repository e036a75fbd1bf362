package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"syscall"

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

func printPathProblems(w io.Writer, label string, problems []upkeep.Problem, warnings []string) {
	for _, p := range problems {
		fmt.Fprintf(w, "%s: %q: %s\n", label, p.Path, p.Error)
	}
	for _, warning := range warnings {
		fmt.Fprintln(w, "warning:", warning)
	}
}
