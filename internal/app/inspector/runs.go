package inspector

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/review"
)

// Runs are the runs of one project, each with a daemon of its own. The one that
// was given no --fork has the empty name. It must be safe for concurrent use.
type Runs interface {
	// First names the one at which the page opens.
	First() string
	Names() []string
	Open(name string) (*api.Client, error)
}

// diffRuns compares two runs, as a daemon's diff routes compare two forks.
func (in *Inspector) diffRuns(run *api.Client, w http.ResponseWriter, r *http.Request) {
	if in.runs == nil {
		refuse(w, http.StatusNotFound, "this is not the project of a run")
		return
	}
	query := r.URL.Query()
	other, err := in.runs.Open(query.Get("against"))
	if err != nil {
		fail(w, err)
		return
	}
	var text bytes.Buffer
	filter := review.NewFilter(r.Context(), nil, &text, review.Options{All: true})
	sums, err := writeRunDiff(r.Context(), filter, [2]runFiles{newRunFiles(other), newRunFiles(run)}, query)
	switch {
	case err != nil:
		fail(w, err)
	case query.Get("stat") == "true":
		stat := filter.Stat()
		for i := range stat.Files {
			stat.Files[i].Path = format.EscapePath(stat.Files[i].Path)
		}
		api.WriteJSON(w, http.StatusOK, review.Stat{Files: append(stat.Files, sums...)})
	default:
		w.Header().Set("Content-Type", "text/x-diff")
		_, _ = text.WriteTo(w) // a page that has left needs no answer
	}
}

// writeRunDiff compares the files that either run has staged. Those that are only
// counted it returns unread, so they may be the same on both sides.
func writeRunDiff(ctx context.Context, out io.Writer, sides [2]runFiles, query url.Values) (sums []review.File, err error) {
	staged := map[string]review.File{}
	for _, side := range sides {
		var stat review.Stat
		asked := url.Values{"path": {cmp.Or(query.Get("path"), "/")}, "all": {query.Get("all")}, "stat": {"true"}, "binary": {"brief"}}
		if err := side.Call(ctx, http.MethodGet, "/v1/overlay/diff?"+asked.Encode(), nil, &stat); err != nil {
			return nil, err
		}
		for _, file := range stat.Files {
			file.Count = max(file.Count, staged[file.Path].Count)
			staged[file.Path] = file
		}
	}
	for _, path := range slices.Sorted(maps.Keys(staged)) {
		if staged[path].Count > 0 {
			sums = append(sums, staged[path])
			continue
		}
		before, beforeErr := sides[0].read(ctx, path)
		after, afterErr := sides[1].read(ctx, path)
		if failure := cmp.Or(beforeErr, afterErr); failure != nil {
			err = patch.Note(out, format.UnescapePath(path), "cannot be compared: "+failure.Error())
		} else {
			err = patch.Write(out, format.UnescapePath(path), before, after, patch.Options{BriefBinary: true})
		}
		if err != nil {
			return nil, err
		}
	}
	return sums, nil
}

// runFiles reads a run's files as they are now, and lists each directory once.
type runFiles struct {
	*api.Client
	listings map[string][]history.Entry
}

func newRunFiles(c *api.Client) runFiles { return runFiles{c, map[string][]history.Entry{}} }

var fileTypes = map[string]backends.Mode{"file": backends.TypeFile, "symlink": backends.TypeSymlink}

func (f runFiles) read(ctx context.Context, path string) (patch.File, error) {
	dir, name := tree.Split(path)
	if _, listed := f.listings[dir]; !listed {
		var listing api.PastTree
		err := f.Call(ctx, http.MethodGet, "/v1/history/tree?"+url.Values{"path": {dir}}.Encode(), nil, &listing)
		if err != nil && !api.HasStatus(err, http.StatusNotFound) && !api.HasStatus(err, http.StatusBadRequest) { // not a directory
			return patch.File{}, err
		}
		f.listings[dir] = listing.Entries
	}
	i := slices.IndexFunc(f.listings[dir], func(e history.Entry) bool { return e.Name == name && fileTypes[e.Type] != 0 })
	if i < 0 {
		return patch.File{}, nil
	}
	entry := f.listings[dir][i]
	if entry.Size > patch.MaxSize {
		return patch.File{}, syscall.EFBIG
	}
	response, err := f.Do(ctx, http.MethodGet, "/v1/history/content?"+url.Values{"path": {path}}.Encode(), nil)
	if err != nil {
		return patch.File{}, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return patch.File{Mode: fileTypes[entry.Type] | backends.Mode(entry.Mode), Data: data}, err
}
