package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/mount"
)

func addThreadsFlags(flags *pflag.FlagSet, c *mount.Config) {
	t := &c.Threads
	flags.BoolVar(&c.PerThread, "per-thread", c.PerThread, "keep a workspace for each thread, at DIR/THREAD; a SPEC may hold {thread} or a {label}")
	textFlag(flags, &t.MaxAge, "threads-max-age", "delete a thread that has not been used for this `AGE` (default: never)")
	textFlag(flags, &t.Idle, "threads-idle", "close the stores of a thread that has not been used for `DURATION` (default 1m)")
	flags.IntVar(&t.MaxOpen, "threads-max-open", t.MaxOpen, "keep at most `N` threads open at once, which bounds the descriptors (default 256, or an eighth of ulimit -Hn)")
	textFlag(flags, &t.MaxMemory, "threads-max-memory", "limit all threads' memory routes to `SIZE` (default: half of the RAM)")
	textFlag(flags, &t.MaxMemoryEach, "threads-max-memory-each", "limit one thread's memory routes to `SIZE` (default: an eighth of the total)")
	flags.IntVar(&t.MaxCommands, "threads-max-commands", t.MaxCommands, "run at most `N` commands at once; further ones wait (default: a quarter of the open threads' limit)")
	flags.IntVar(&t.MaxCommandsEach, "threads-max-commands-each", t.MaxCommandsEach, "run at most `N` commands of one thread at once (default: an eighth of the total, and at least 2)")
}

func threadsCommand() command {
	return command{
		name: "threads", summary: "List, add or delete the threads of a --per-thread mount",
		about: `A thread's first call adds it too. Deleting one removes its history and the
stores that are its own, and nothing that it shared.`,
		examples: `deepmount threads
deepmount threads --add t1 --label user=ann
deepmount -C workspace/t1 log
deepmount threads --label user=ann
deepmount threads --delete t1`,
		setup: func(flags *pflag.FlagSet) runFunc {
			add := flags.String("add", "", "add the thread with this `ID`")
			labels := map[string]string{}
			flags.Func("label", "give the new thread the label `NAME=VALUE`, or list only those that have it (repeatable)", func(text string) error {
				return addLabel(labels, text)
			})
			remove := flags.String("delete", "", "delete the thread with this `ID`, and its files")
			where, asJSON := addPlaceFlags(flags), addJSONFlag(flags)
			return func(ctx context.Context, e *env, _ []string) error {
				adding, deleting := flags.Changed("add"), flags.Changed("delete")
				switch {
				case deleting && (adding || len(labels) > 0):
					return usagef("--delete takes one thread's ID, and no --add or --label")
				case adding && *add == "", deleting && *remove == "":
					return usagef("the thread's ID is empty")
				}
				c, err := where.daemon()
				switch {
				case err != nil:
					return err
				case adding:
					return addThread(ctx, e, c, api.NewThread{ID: *add, Labels: labels}, *asJSON)
				case deleting:
					return c.Call(ctx, http.MethodDelete, api.ThreadPath(*remove), nil, nil)
				}
				return listThreads(ctx, e, c, labels, *asJSON)
			}
		},
	}
}

// addLabel takes the value as it is: it is data, which a program must match.
func addLabel(labels map[string]string, text string) error {
	name, value, _ := strings.Cut(text, "=")
	name, err := spec.Clean(name)
	switch {
	case err != nil:
		return err
	case name == "" || value == "" || labels[name] != "":
		return errors.New("write NAME=VALUE, and each name once")
	case spec.Trim(value) != value:
		return errors.New("the value has a space or an invisible character at one end")
	}
	labels[name] = value
	return nil
}

func addThread(ctx context.Context, e *env, c *api.Client, request api.NewThread, asJSON bool) error {
	if err := needText(append(slices.Collect(maps.Values(request.Labels)), request.ID)...); err != nil {
		return err
	}
	var added mount.Thread
	if err := c.Call(ctx, http.MethodPost, "/v1/threads", request, &added); err != nil {
		return err
	}
	if asJSON {
		return printSafeJSON(e.stdout, added)
	}
	fmt.Fprintf(e.stdout, "Thread %s is at %s\n", added.ID, added.Path)
	return nil
}

func listThreads(ctx context.Context, e *env, c *api.Client, labels map[string]string, asJSON bool) error {
	var list api.ThreadList
	query := url.Values{"label": labelPairs(labels)}
	switch err := c.Call(ctx, http.MethodGet, "/v1/threads?"+query.Encode(), nil, &list); {
	case err != nil:
		return err
	case asJSON:
		return printSafeJSON(e.stdout, list)
	case len(list.Threads) == 0:
		fmt.Fprintln(e.stderr, "No threads: `deepmount threads --add ID` makes one.")
	}
	table := tabwriter.NewWriter(e.stdout, 0, 0, 2, ' ', 0)
	for _, t := range list.Threads {
		state := "idle"
		if t.Error != "" {
			state = "failing: " + oneLine(t.Error)
		} else if t.Open {
			state = "open"
		}
		fmt.Fprintf(table, "%s\t%s\tused %s\t%s\n", t.ID, strings.Join(labelPairs(t.Labels), " "), t.Used.Local().Format(time.DateTime), state)
	}
	return table.Flush()
}

func labelPairs(labels map[string]string) []string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, name+"="+labels[name])
	}
	return pairs
}
