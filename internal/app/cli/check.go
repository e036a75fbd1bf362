package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/upkeep"
	"github.com/deepmount/deepmount/internal/format/spec"
)

func checkCommand() command {
	return command{
		name: "check", args: "SPEC", minArgs: 1, maxArgs: 1,
		summary: "Read a whole store, and name the damaged files",
		about: `It changes nothing, and exits with 1 if it finds damage. In a bolt store, which
must not be mounted, it also examines every page and record.`,
		examples: "deepmount check bolt:results.db\ndeepmount check disk:./results --json",
		setup: func(flags *pflag.FlagSet) runFunc {
			asJSON := addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) error {
				s, err := parseStore(args[0])
				if err != nil {
					return err
				}
				result, err := checkStore(ctx, s, newMeter(e.stderr))
				switch {
				case err != nil:
					return err
				case *asJSON:
					err = printJSON(e.stdout, struct {
						OK bool `json:"ok"`
						upkeep.Checked
					}{result.OK(), result})
				default:
					printChecked(e.stdout, s, result)
				}
				if err == nil && !result.OK() {
					return exitStatus(exitFailed)
				}
				return err
			}
		},
	}
}

func checkStore(ctx context.Context, s spec.Spec, m *meter) (upkeep.Checked, error) {
	b, err := openExisting(ctx, s)
	if err != nil {
		return upkeep.Checked{}, err
	}
	defer m.clear()
	result, err := upkeep.Check(ctx, b, func(r upkeep.Checked) { m.show(r.Files, r.Bytes) })
	return result, errors.Join(err, b.Close())
}

func printChecked(w io.Writer, s spec.Spec, r upkeep.Checked) {
	printPathProblems(w, "unreadable", r.Damaged, r.Warnings)
	for _, fault := range r.Structure {
		fmt.Fprintln(w, "structure:", fault)
	}
	fmt.Fprintf(w, "Checked %s and %s, %s: ",
		counted(r.Files, "file", "files"), counted(r.Directories, "directory", "directories"), spec.FormatSize(r.Bytes))
	switch {
	case r.OK():
		fmt.Fprintln(w, "no damage")
	case len(r.Damaged) == 0:
		fmt.Fprintf(w, "all can be read, but the structure is damaged\nTo mend it, run `deepmount compact %s`.\n", s)
	default:
		fmt.Fprintf(w, "%d cannot be read\nTo save the rest in a new store, run `deepmount migrate %s bolt:NEW.db`.\n", len(r.Damaged), s)
	}
}
