package tools

import (
	"cmp"
	"context"

	"github.com/deepmount/deepmount/internal/format/gitignore"
)

// GlobArgs are the arguments of glob.
type GlobArgs struct {
	Pattern     string  `json:"pattern" jsonschema:"A glob with *, ?, [a-z], {a,b} and **. Without a slash it matches names at any depth; with one, paths relative to path."`
	Path        string  `json:"path,omitzero" jsonschema:"The directory to search; / by default."`
	Hidden      bool    `json:"hidden,omitzero" jsonschema:"Let wildcards match names that start with a dot."`
	IncludeDirs bool    `json:"include_dirs,omitzero" jsonschema:"Return directories too."`
	MaxCount    *int    `json:"max_count,omitzero" jsonschema:"The most matches to return; 100,000 by default and at most."`
	Dialect     Dialect `json:"dialect,omitzero" jsonschema:"With js, a pattern without a slash matches at the top only, and wildcards match dotfiles."`
}

// GlobResult is the result of glob.
type GlobResult struct {
	Matches          []FileInfo `json:"matches,omitzero" jsonschema:"Sorted by path. After a limit was reached, what git ignores comes last."`
	Truncated        bool       `json:"truncated" jsonschema:"There may be more matches."`
	TruncationReason Truncation `json:"truncation_reason,omitzero"`
}

// Glob finds files by name, across routes. If a route fails, it returns the
// others' matches together with an error that names it.
func (t *Toolbox) Glob(ctx context.Context, args GlobArgs) (GlobResult, error) {
	in := invocation{tool: "glob", args: args, paths: []string{cmp.Or(args.Path, "/")}, readOnly: true, dialect: args.Dialect}
	return invoke(ctx, t, in, func(ctx context.Context, paths []string, _ Step) (GlobResult, error) {
		js := args.Dialect == JavaScript
		filter, err := t.newFilter(args.Pattern, paths[0], args.Hidden || js, !js)
		if err != nil {
			return GlobResult{}, err
		}
		found, err := newResults(args.MaxCount, func(info FileInfo) int { return len(info.Path) })
		if err != nil {
			return GlobResult{}, err
		}
		w := &walker{t: t, filter: filter, links: true, dirs: args.IncludeDirs, past: found.past}
		w.visit = func(n node, in *gitignore.Dir) error {
			if attr := t.target(w.ctx, n); attr.Mode.IsFile() {
				found.add(n.Path, in, t.fileInfo(n.Path, attr))
			} else if attr.Mode.IsDir() && args.IncludeDirs {
				found.add(n.Path+"/", in, t.fileInfo(n.Path, attr))
			}
			return nil
		}
		tr, err := t.searchRoot(ctx, paths[0])
		if tr != nil && !tr.last().Mode.IsDir() {
			tr.release()
			tr = nil
		}
		if tr == nil {
			return GlobResult{Matches: []FileInfo{}}, err
		}
		reason, err := w.run(ctx, tr, paths[0])
		matches, reason := found.finish(reason)
		return GlobResult{Matches: matches, Truncated: reason != "", TruncationReason: reason}, w.explainEmpty(len(matches), err)
	})
}

// searchRoot finds where a search starts. As in Deep Agents, a missing path
// gives nothing, and no error, unless it has a look-alike.
func (t *Toolbox) searchRoot(ctx context.Context, path string) (*trail, error) {
	tr, err := t.find(ctx, path, follow)
	if hasCode(err, CodeNotFound, CodeNotDirectory) {
		return nil, t.missingButAlike(ctx, path)
	} else if err != nil {
		return nil, err
	}
	if n := tr.last(); n.Mode.IsDir() {
		err = cmp.Or(t.checkRules(ctx, n, mayRead), t.checkMode(n, mayRead|mayEnter))
	} else {
		err = t.checkFile(ctx, n, mayRead)
	}
	if err != nil {
		tr.release()
		return nil, err
	}
	return tr, nil
}
