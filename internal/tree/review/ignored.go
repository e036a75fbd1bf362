package review

import (
	"context"
	"path"
	"strings"
	"sync"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/gitignore"
	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/merge"
)

// GitRoute is where a workspace has the repository of the linked worktree at its root.
const GitRoute = "/.git-shared"

// BothChanged, with a path after it, is why apply holds back a place that git ignores.
const BothChanged = "both sides have changed the ignored "

// GitDir returns the git directory that a workspace path is or lies in, or "".
// git apply refuses every such path.
func GitDir(path string) string {
	if tree.Within(path, GitRoute) {
		return "/.git"
	}
	end := 0
	for name := range strings.SplitSeq(path, "/") {
		end += len(name) + 1
		if strings.EqualFold(name, ".git") {
			return path[:end-1]
		}
	}
	return ""
}

// Ignored tells which paths of a workspace git ignores, by the workspace as it is now.
type Ignored struct {
	ctx   context.Context
	store backends.Backend
	dirs  map[string]*directory
}

type directory struct {
	patterns *gitignore.Dir
	// ignoredFrom is the highest ignored directory at or above it, if there is one.
	ignoredFrom string
	// top is that of its checkout, and tracked returns the paths from there in the index.
	top     string
	tracked func() map[string]bool
}

// NewIgnored reads below a workspace's wrappers, so its reading is no one's step.
func NewIgnored(ctx context.Context, workspace backends.Backend) *Ignored {
	if wrapper, ok := workspace.(backends.Wrapper); ok {
		return NewIgnored(ctx, wrapper.Unwrap())
	}
	return &Ignored{ctx, workspace, map[string]*directory{}}
}

// From returns the highest ignored path at or above a path, or "" if git does not
// ignore it. As in git, no pattern hides a file that is tracked.
func (g *Ignored) From(path string, isDir bool) string {
	if path == "/" || GitDir(path) != "" {
		return ""
	}
	parent, name := tree.Split(path)
	switch d := g.directory(parent); {
	case !d.patterns.Ignores(name, isDir), d.tracked()[strings.TrimPrefix(path[len(d.top):], "/")]:
		return ""
	case d.ignoredFrom != "":
		return d.ignoredFrom
	}
	return path
}

func (g *Ignored) directory(path string) *directory {
	if d := g.dirs[path]; d != nil {
		return d
	}
	d := &directory{patterns: &gitignore.Dir{}, tracked: func() map[string]bool { return nil }}
	if parent, name := tree.Split(path); path != "/" {
		*d = *g.directory(parent)
		d.patterns = d.patterns.Enter(name)
	}
	g.dirs[path] = d
	if d.patterns.Ignored() {
		if d.ignoredFrom == "" {
			d.ignoredFrom = path
		}
		return d
	}
	if own, common := g.gitDirs(path); own != "" {
		d.patterns, d.top = &gitignore.Dir{}, path
		d.patterns.Add(g.read(common + "/info/exclude"))
		d.tracked = sync.OnceValue(func() map[string]bool {
			index := g.open(own + "/index")
			defer index.Release()
			return merge.Tracked(g.ctx, index)
		})
	}
	d.patterns.Add(g.read(tree.Join(path, gitignore.File)))
	return d
}

// gitDirs returns where the checkout at dir has its index, and all else, or "" if dir is none.
func (g *Ignored) gitDirs(dir string) (own, common string) {
	dotGit := g.open(tree.Join(dir, ".git"))
	defer dotGit.Release()
	if !dotGit.Exists() {
		return "", ""
	}
	target, linked := strings.CutPrefix(strings.TrimSpace(string(g.read(dotGit.Path))), "gitdir: ")
	if !linked {
		return dotGit.Path, dotGit.Path
	}
	shared := g.open(GitRoute)
	defer shared.Release()
	switch {
	case dir != "/" || !shared.Exists():
		return path.Join(dir, target), path.Join(dir, target)
	case path.Base(path.Dir(target)) == "worktrees":
		return GitRoute + "/worktrees/" + path.Base(target), GitRoute
	}
	return GitRoute, GitRoute
}

// What cannot be read ignores nothing.

func (g *Ignored) open(path string) tree.Node {
	n, _ := tree.Open(g.ctx, g.store, path)
	return n
}

func (g *Ignored) read(path string) []byte {
	n := g.open(path)
	defer n.Release()
	content, _ := n.Content(g.ctx, patch.MaxSize)
	return content
}
