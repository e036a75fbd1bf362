package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/mount"
)

func diffCommand() command {
	return command{
		name: "diff", args: "[FROM [TO]] [PATH]", maxArgs: -1,
		summary: "Show what changed, as a patch that git apply takes",
		about: aboutPoints + `
FROM is by default the latest checkpoint, or else the start of the history, and
TO is now. Given only a path on an overlay route, it shows what is pending
there. In the project of a run it shows what is staged, at any number of PATHs.

Lines that start with # name what a patch cannot show. One sums up each git
directory and, in a run or with --stat, one the files that git ignores.`,
		examples: "deepmount diff\ndeepmount diff --stat\ndeepmount diff --step 12\ndeepmount diff before-refactor 12 /src\ndeepmount diff /repo/ | git -C myproject apply -p2 --check",
		setup: func(flags *pflag.FlagSet) runFunc {
			step := flags.Uint64("step", 0, "show what step `N` changed")
			against := flags.String("against", "", "in a fork, compare it with `WHAT`: start, parent or another fork")
			stat := flags.Bool("stat", false, "only list the files, with the lines added and removed")
			all := flags.Bool("all", false, "sum up nothing: also show git's own files, and those that it ignores")
			colour := new("auto")
			wordFlag(flags, "color", "`WHEN` to colour it: auto (the default), always or never", func(when string) error { *colour = when; return nil })
			find, asJSON := addWorkspaceFlag(flags), addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) error {
				switch {
				case !slices.Contains([]string{"auto", "always", "never"}, *colour):
					return usagef("--color is %q: give auto, always or never", *colour)
				case flags.Changed("step") && (*step == 0 || len(args) > 1):
					return usagef("usage: deepmount diff --step N [PATH], where N is 1 or more")
				}
				c, err := find()
				if err != nil {
					return err
				}
				request := diffRequests
				if flags.Changed("against") {
					c, request = forkDiffRequests(c, *against)
				}
				route, queries, err := request(ctx, c, args, *step)
				if err != nil {
					return err
				}
				onTerminal := toolRun{}.onTerminal(e.stdout)
				for _, query := range queries {
					for name, set := range map[string]bool{"all": *all, "sum_ignored": c.IsRun} {
						if set {
							query.Set(name, "true")
						}
					}
					if *stat || onTerminal && !*asJSON {
						query.Set("binary", "brief")
					}
				}
				if *stat {
					return showStat(ctx, e.stdout, c, route, queries, *asJSON)
				}
				var patches []io.Reader
				for _, query := range queries {
					part, err := openStream(ctx, c, route, query)
					if err != nil {
						return err
					}
					defer part.Close()
					patches = append(patches, part)
				}
				body := io.MultiReader(patches...)
				switch {
				case *asJSON:
					text, err := io.ReadAll(body)
					return cmp.Or(err, printSafeJSON(e.stdout, map[string]string{"patch": format.EscapePath(string(text))}))
				case onTerminal || *colour == "always":
					return patch.Show(e.stdout, body, *colour == "always" || *colour == "auto" && os.Getenv("NO_COLOR") == "")
				}
				_, err = io.Copy(e.stdout, body)
				return err
			}
		},
	}
}

const overlayDiffRoute = "/v1/overlay/diff"

func showStat(ctx context.Context, w io.Writer, c *api.Client, route string, queries []url.Values, asJSON bool) error {
	stat, err := fetchStat(ctx, c, route, queries)
	switch {
	case err != nil:
		return err
	case asJSON:
		return printSafeJSON(w, stat)
	}
	printStat(w, stat, pathShower(c))
	return nil
}

// diffRequests is diffRequest, but for a run's staged work it has a query for each path.
func diffRequests(ctx context.Context, c *api.Client, args []string, step uint64) (string, []url.Values, error) {
	switch staged := stagedRoutes(ctx, c); {
	case staged == nil, step != 0:
	case len(args) == 0:
		return overlayDiffRoute, pathQueries(staged), nil
	case !isPoint(ctx, c, args[0]):
		paths, err := pendingPaths(c, args)
		if err == nil {
			err = checkPending(ctx, c, paths)
		}
		return overlayDiffRoute, pathQueries(tree.Outermost(paths)), err
	}
	if len(args) > 3 {
		return "", nil, usagef("usage: deepmount diff [FROM [TO]] [PATH]")
	}
	route, query, err := diffRequest(ctx, c, args, step)
	return route, []url.Values{query}, err
}

// diffRequest returns the API route and the query for diff's arguments.
func diffRequest(ctx context.Context, c *api.Client, args []string, step uint64) (string, url.Values, error) {
	query := url.Values{}
	if step != 0 {
		query.Set("step", fmt.Sprint(step))
	}
	if n := len(args); n == 3 || n > 0 && (step != 0 || !isPoint(ctx, c, args[n-1])) {
		path, _ := workspacePath(c, args[n-1])
		query.Set("path", path)
		if n == 1 && step == 0 && isOverlay(ctx, c, path) {
			return overlayDiffRoute, query, nil
		}
		if n < 3 && step == 0 && !strings.ContainsAny(args[n-1], "/") && !isKnownPath(ctx, c, path) {
			return "", nil, fmt.Errorf("%q is neither a checkpoint nor a path that the history knows: `deepmount checkpoint` lists the checkpoints", args[n-1])
		}
		args = args[:n-1]
	}
	for i, point := range args {
		query.Set([]string{"from", "to"}[i], point)
	}
	return "/v1/history/diff", query, nil
}

var stepPoint = regexp.MustCompile(`^([0-9]+\^?|` + history.Now + `)$`)

// The three that follow leave failures to the request for the diff.

func isPoint(ctx context.Context, c *api.Client, arg string) bool {
	if stepPoint.MatchString(arg) {
		return true
	}
	var list api.CheckpointList
	_ = c.Call(ctx, http.MethodGet, checkpointsRoute, nil, &list)
	return slices.ContainsFunc(list.Checkpoints, func(cp history.Checkpoint) bool { return cp.Name == arg })
}

func isOverlay(ctx context.Context, c *api.Client, path string) bool {
	status, _ := fetchStatus(ctx, c)
	var nearest mount.RouteStatus
	for _, r := range status.Routes {
		if strings.HasPrefix("/"+strings.TrimPrefix(path, "/")+"/", r.Match) && len(r.Match) > len(nearest.Match) {
			nearest = r
		}
	}
	return nearest.Backend == "overlay"
}

func isKnownPath(ctx context.Context, c *api.Client, path string) bool {
	var page api.StepPage
	query := url.Values{"path": {path}, "limit": {"1"}}.Encode()
	err := c.Call(ctx, http.MethodGet, "/v1/history/steps?"+query, nil, &page)
	if err != nil || len(page.Steps) > 0 {
		return true
	}
	err = c.Call(ctx, http.MethodGet, "/v1/history/tree?"+url.Values{"path": {path}}.Encode(), nil, nil)
	return !api.HasStatus(err, http.StatusNotFound)
}
