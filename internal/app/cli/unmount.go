package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/fusefs"
	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/mount"
)

func unmountCommand() command {
	return command{
		name: "unmount", args: "DIR", maxArgs: 1,
		summary: "Store everything, and end a workspace",
		about: `When it returns, all that the kept routes hold is safely stored. It refuses
while processes use the mount, or while accepted data cannot be stored.`,
		examples: "deepmount unmount workspace",
		setup: func(flags *pflag.FlagSet) runFunc {
			force := flags.Bool("force", false, "end it even so: open files are cut off")
			dir, asJSON := flags.StringP("workspace", "C", "", "the workspace at `DIR`"), addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) error {
				if len(args) > 0 {
					*dir = args[0]
				}
				if *dir == "" {
					return usagef("usage: deepmount unmount DIR\n`deepmount status` lists the running workspaces.")
				}
				if isURL(*dir) {
					return usagef("a daemon cannot be ended over TCP: run `deepmount unmount DIR` on its machine")
				}
				result, err := unmount(ctx, *dir, *force)
				if err != nil {
					return err
				}
				if *asJSON {
					return printJSON(e.stdout, result)
				}
				printUnmounted(e.stdout, result)
				return nil
			}
		},
	}
}

func unmount(ctx context.Context, dir string, force bool) (api.UnmountResult, error) {
	path, err := state.Canonical(dir)
	if err != nil {
		return api.UnmountResult{}, err
	}
	result := api.UnmountResult{Mountpoint: path, Discarded: []mount.Discarded{}}
	c, err := (&place{dir: path}).daemon()
	if err != nil || c.Mountpoint != path && c.Mountpoint != spec.Trim(path) {
		if cleared, err := fusefs.ClearStale(path); cleared {
			return result, err
		}
		if m, ok := mounts.At(path); ok && m.Type == mounts.Type {
			return result, fmt.Errorf("%s was mounted by another user, or by a Go program: end it there, or with `fusermount3 -u %[1]s`", path)
		}
		if err == nil {
			err = fmt.Errorf("%s lies inside a workspace: to end that, run `deepmount unmount %s`", path, c.Mountpoint)
		}
		return result, err
	}
	err = c.Call(ctx, http.MethodPost, "/v1/unmount", api.UnmountRequest{Force: force}, &result)
	if api.HasStatus(err, http.StatusConflict) {
		err = fmt.Errorf("%w\nPut that right and try again, or end the workspace anyway with --force", err)
	}
	return result, err
}

func printUnmounted(w io.Writer, result api.UnmountResult) {
	fmt.Fprintln(w, "Unmounted", result.Mountpoint)
	for _, d := range result.Discarded {
		if d.Entries > 0 {
			fmt.Fprintf(w, "  discarded %s: %s, %s\n", d.Match, counted(d.Entries, "entry", "entries"), spec.FormatSize(int64(d.Bytes)))
		} else {
			fmt.Fprintln(w, "  discarded", d.Match) // empty, or remote and so not counted
		}
	}
}
