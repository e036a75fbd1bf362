package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/review"
	"github.com/deepmount/deepmount/mount"
)

// stagedRoutes returns the overlay routes of a run that stages its changes, and
// nothing for another workspace. The project's repository goes with the first, "/".
func stagedRoutes(ctx context.Context, c *api.Client) []string {
	if !c.IsRun || !isOverlay(ctx, c, "/") {
		return nil
	}
	matches := []string{"/"}
	status, _ := fetchStatus(ctx, c) // the request that follows says what is wrong
	for _, r := range status.Routes {
		if r.Backend == "overlay" && r.Match != "/" && r.Match != review.GitRoute+"/" {
			matches = append(matches, r.Match)
		}
	}
	return matches
}

// pendingPaths returns the workspace paths of arguments that name pending changes.
// One that is a symlink stands for itself.
func pendingPaths(c *api.Client, args []string) (paths []string, err error) {
	for _, arg := range args {
		path, inMount := workspacePath(c, arg)
		dir, name := filepath.Split(arg)
		if parent, ok := workspacePath(c, dir+"."); ok && name != "" && name != "." && name != ".." {
			path, inMount = tree.Join(parent, nameText(name)), true
		}
		switch m, err := spec.ParseMatch(arg); {
		case arg == "":
			return nil, usagef("a PATH is empty")
		case err == nil && m.IsRule() && !c.IsRun:
			path = arg
		case c.IsRun && !inMount && !filepath.IsAbs(arg):
			return nil, usagef("%s is outside the project, %s", patch.Quote(arg), c.Mountpoint)
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// checkPending refuses a path that must be mistyped, as nothing is or has been there.
func checkPending(ctx context.Context, c *api.Client, paths []string) error {
	for _, path := range paths {
		if !isOverlay(ctx, c, path) || isKnownPath(ctx, c, path) {
			continue
		}
		// The history may have left it out. The request that follows says what else is wrong.
		pending, err := apply(ctx, c, api.ApplyRequest{Path: path, ApplyOptions: mount.ApplyOptions{DryRun: true}})
		if err == nil && len(pending.Changes) == 0 && review.GitDir(path) == "" {
			return fmt.Errorf("%s: there is no such file, and no change to one is pending", pathShower(c)(path))
		}
	}
	return nil
}

// pathShower returns how to print a workspace path: in a run, as it is to be typed here.
func pathShower(c *api.Client) func(escaped string) string {
	cwd, err := os.Getwd()
	if err == nil {
		cwd, err = state.Canonical(cwd)
	}
	here, _ := tree.FromHost(c.Mountpoint, cwd)
	if !c.IsRun {
		return showPath
	} else if err != nil || !tree.Within(cwd, c.Mountpoint) {
		here = "/"
	}
	return func(escaped string) string {
		relative, _ := filepath.Rel(here, format.UnescapePath(escaped)) // both are absolute
		if strings.HasSuffix(escaped, "/") {
			relative += "/"
		}
		return patch.Quote(relative)
	}
}

func fetchStat(ctx context.Context, c *api.Client, route string, queries []url.Values) (review.Stat, error) {
	all := review.Stat{Files: []review.File{}}
	for _, query := range queries {
		var stat review.Stat
		query.Set("stat", "true")
		if err := c.Call(ctx, http.MethodGet, route+"?"+query.Encode(), nil, &stat); err != nil {
			return all, err
		}
		all.Files = append(all.Files, stat.Files...)
	}
	return all, nil
}

// statLines returns a line for each file, and apart from those, the sums.
func statLines(stat review.Stat, show func(string) string) (files, sums []string) {
	for _, f := range stat.Files {
		if f.Count > 0 {
			continue
		}
		line := fmt.Sprintf("%-9s %s", f.Kind, show(f.Path))
		if f.Binary {
			line += "  binary"
		} else if f.Added+f.Removed > 0 {
			line += fmt.Sprintf("  +%d -%d", f.Added, f.Removed)
		}
		if f.Note != "" {
			line += "  (" + patch.Printable(f.Note) + ")"
		}
		files = append(files, line)
	}
	return files, stat.Sums(show)
}

func printStat(w io.Writer, stat review.Stat, show func(string) string) {
	files, sums := statLines(stat, show)
	added, removed := 0, 0
	for _, f := range stat.Files {
		added, removed = added+f.Added, removed+f.Removed
	}
	for _, line := range files {
		fmt.Fprintln(w, line)
	}
	fmt.Fprintf(w, "%s changed, +%d -%d\n", counted(len(files), "file", "files"), added, removed)
	for _, line := range sums {
		fmt.Fprintln(w, "#", line)
	}
}

// stagedLines sums up a run's staged work. The sums come first, as a long list is cut.
func stagedLines(ctx context.Context, c *api.Client) []string {
	stat, err := fetchStat(ctx, c, overlayDiffRoute, pathQueries(stagedRoutes(ctx, c)))
	if err != nil {
		return []string{"cannot be listed: " + err.Error()}
	}
	files, sums := statLines(stat, pathShower(c))
	return append(sums, files...)
}

func pathQueries(paths []string) (queries []url.Values) {
	for _, path := range paths {
		queries = append(queries, url.Values{"path": {path}})
	}
	return queries
}
