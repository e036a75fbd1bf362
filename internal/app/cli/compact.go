package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/tree"
)

type compacted struct {
	Compacted bool   `json:"compacted"`
	Before    int64  `json:"bytes_before"`
	After     int64  `json:"bytes_after"`
	Message   string `json:"message"`
}

func compactCommand() command {
	return command{
		name: "compact", args: "SPEC", minArgs: 1, maxArgs: 1,
		summary: "Shrink a bolt store to the size of its files",
		about: `A bolt file reuses the space of deleted files, but never shrinks by itself.
This writes a copy beside it, reads that back and swaps the two, so it is safe
to interrupt. The store must not be mounted. No other backend needs it.`,
		examples: "deepmount compact bolt:results.db",
		setup: func(flags *pflag.FlagSet) runFunc {
			asJSON := addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) error {
				result, err := compact(ctx, args[0])
				if err != nil {
					return err
				}
				if *asJSON {
					return printJSON(e.stdout, result)
				}
				_, err = fmt.Fprintln(e.stdout, result.Message)
				return err
			}
		},
	}
}

func compact(ctx context.Context, text string) (compacted, error) {
	s, err := spec.Parse(text)
	if err != nil {
		return compacted{}, usageError{err}
	}
	switch readOnly, err := s.Bool("ro"); {
	case s.Kind != "bolt":
		return notCompacted(s)
	case readOnly || err != nil:
		return compacted{}, usagef("compacting rewrites the file: leave out ro")
	}
	ctx, stop := untilInterrupt(ctx)
	defer stop()
	b, err := openExisting(ctx, s)
	if err != nil {
		return compacted{}, err
	}
	store, _ := backends.As[tree.Compactor](b)
	before, after, err := store.Compact(ctx)
	message := fmt.Sprintf("Compacted %s from %s to %s", s.Target, spec.FormatSize(before), spec.FormatSize(after))
	return compacted{true, before, after, message}, errors.Join(err, b.Close())
}

// notCompacted opens nothing, since opening a sandbox may create one.
func notCompacted(s spec.Spec) (compacted, error) {
	switch s.Kind {
	case "memory", "disk":
		return compacted{Message: "Nothing to do: " + s.Kind + " gives space back as files are deleted"}, nil
	case "postgres", "postgresql", "langgraph":
		return compacted{Message: "Nothing to do: the database looks after its own space"}, nil
	case "overlay":
		return compacted{}, usagef("an overlay's changes are a bolt store: compact that, as bolt:FILE with the FILE of its upper option")
	}
	return compacted{}, usagef("only a bolt store needs compacting, and %s is not one: write it like bolt:results.db", s)
}
