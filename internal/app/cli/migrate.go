package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/upkeep"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/mount"
)

func migrateCommand() command {
	return command{
		name: "migrate", args: "FROM_SPEC TO_SPEC", minArgs: 2, maxArgs: 2,
		summary: "Copy one store into another, with no mount",
		about: `It keeps hard links, holes, modes, owners, times and extended attributes, and
says which of them the target cannot hold. Each file is read back before it gets
its name. Neither the source nor anything that the target already has is changed.
After an interruption, the same command goes on where it stopped. It exits with 1
if any file was not copied.`,
		examples: `deepmount migrate bolt:results.db disk:./results
deepmount migrate bolt:results.db 'postgres://localhost/agents?namespace=results'`,
		setup: func(flags *pflag.FlagSet) runFunc {
			asJSON := addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) error {
				from, to, err := parseMigration(args[0], args[1])
				if err != nil {
					return err
				}
				result, err := migrateStore(ctx, from, to, newMeter(e.stderr))
				if result == nil {
					return err
				}
				ok := err == nil && len(result.Failed) == 0
				if *asJSON {
					err = errors.Join(err, printJSON(e.stdout, struct {
						OK bool `json:"ok"`
						*upkeep.Migrated
					}{ok, result}))
				} else {
					printMigrated(e.stdout, result)
				}
				if err == nil && !ok {
					return exitStatus(exitFailed)
				}
				return err
			}
		},
	}
}

func parseMigration(fromText, toText string) (from, to spec.Spec, err error) {
	from, err = parseStore(fromText)
	if err != nil {
		return from, to, err
	}
	to, err = parseStore(toText)
	if err != nil {
		return from, to, err
	}
	if readOnly, _ := to.Bool("ro"); readOnly {
		return from, to, usagef("the target is written to: leave out its ro")
	}
	a, b := localPath(from), localPath(to)
	if from.Text() == to.Text() || a != "" && b != "" && tree.Within(b, a) {
		return from, to, usagef("%s is or lies within %s, so the copy would never end: choose a target outside the source", to, from)
	}
	workspaces, _ := mounts.Workspaces() // without the list, each file fails by itself
	if to.Kind == "disk" && slices.ContainsFunc(workspaces, func(dir string) bool { return tree.Within(b, dir) }) {
		return from, to, usagef("%s lies in a mounted workspace: migrate to a plain directory and move that in, or unmount and name the route's own SPEC", to)
	}
	return from, to, nil
}

// localPath returns where on this machine a store is, if it is.
func localPath(s spec.Spec) string {
	if s.Target == "" || s.Kind != "bolt" && s.Kind != "disk" && s.Kind != "overlay" {
		return ""
	}
	path := s.Target
	if rest, ok := strings.CutPrefix(path+"/", "~/"); ok {
		home, _ := os.UserHomeDir()
		path = filepath.Join(home, rest)
	}
	path, _ = state.Canonical(path) // if it fails, so does opening it
	return path
}

// migrateStore returns no result if it did not start.
func migrateStore(ctx context.Context, fromSpec, toSpec spec.Spec, m *meter) (_ *upkeep.Migrated, err error) {
	ctx, stop := untilInterrupt(ctx)
	defer stop()
	from, err := openExisting(ctx, fromSpec)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, from.Close()) }()
	to, err := mount.OpenSpec(ctx, toSpec.Text())
	if err != nil {
		return nil, err
	}
	if !to.Info().Persistent {
		return nil, errors.Join(fmt.Errorf("%s would end with this command, and the copy with it: name a store that stays, or a sandbox by its id", toSpec), to.Close())
	}
	defer m.clear()
	m.total = upkeep.Count(ctx, from)
	result, err := upkeep.Migrate(ctx, from, to, func(r upkeep.Migrated) { m.show(r.Copied+r.Present, r.Bytes) })
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	err = errors.Join(err, to.Close())
	if err != nil {
		err = fmt.Errorf("%w\nThe copy is not complete. The same command goes on from here", err)
	}
	return &result, err
}

func printMigrated(w io.Writer, r *upkeep.Migrated) {
	printPathProblems(w, "not copied", r.Failed, r.Warnings)
	for _, l := range r.Lost {
		fmt.Fprintf(w, "not kept by the target: %s, for %s such as %q\n", l.What, counted(l.Count, "path", "paths"), l.Example)
	}
	fmt.Fprintf(w, "Copied and verified %s in %s, %s",
		counted(r.Copied, "file", "files"), counted(r.Directories+1, "directory", "directories"), spec.FormatSize(r.Bytes))
	if r.Present > 0 {
		fmt.Fprintf(w, "; %d already there", r.Present)
	}
	if len(r.Failed) > 0 {
		fmt.Fprintf(w, "; %d not copied", len(r.Failed))
	}
	fmt.Fprintln(w)
}
