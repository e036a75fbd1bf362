package merge

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// IsGitDir reports whether a directory is a git repository's.
func IsGitDir(ctx context.Context, dir tree.Node) bool { return isGitDir(childrenOf(ctx, dir), "") }

// CanMergeGitDir reports whether it is one that is merged by refs, and not taken whole.
func CanMergeGitDir(ctx context.Context, dir tree.Node) bool {
	return IsGitDir(ctx, dir) && !childrenOf(ctx, dir)("reftable").Exists()
}

// childrenOf gives nodes that are good for their attributes alone.
func childrenOf(ctx context.Context, dir tree.Node) func(name string) tree.Node {
	return func(name string) tree.Node {
		child, _ := dir.Child(ctx, name) // what cannot be read is no use to git either
		child.Release()
		return child
	}
}

// IsGitState reports whether a path in a git directory is among those that change
// together as git works: HEAD and its like, the index, refs, logs and locks.
func IsGitState(path string) bool {
	first, _, _ := strings.Cut(path, "/")
	switch first {
	case "":
		return false
	case "index", "refs", "packed-refs", "packed-refs.new", "reftable", "logs", "worktrees", "shallow", "sequencer", "rebase-merge", "rebase-apply", "gc.pid", "gc.log":
		return true
	}
	return first == strings.ToUpper(first) || strings.HasPrefix(first, "sharedindex.") || strings.HasSuffix(first, ".lock")
}

// SameGitState reports whether two trees mean the same to git at some absolute paths.
// Directories do not count, nor what an index notes of the working files.
func SameGitState(ctx context.Context, a, b backends.Backend, paths []string) (bool, error) {
	r := &repository{merger: &merger{ctx: ctx, opened: map[place]tree.Node{}}}
	defer r.Release()
	var indexes []string
	for _, path := range paths {
		switch first, second := r.open(a, path), r.open(b, path); {
		case !first.Mode.IsFile() && !second.Mode.IsFile(), r.sameContent(first, second):
		case first.Name() == "index":
			indexes = append(indexes, path)
		default:
			return false, r.err
		}
	}
	differ := slices.ContainsFunc(indexes, func(path string) bool {
		changed, readable := r.indexChanges(a, b, path)
		return !readable || len(changed) > 0
	})
	return !differ, r.err
}

// Blob is a file's content, by git's name for it. The zero value stands for no file.
type Blob plumbing.Hash

// Is reports whether a node has that content.
func (b Blob) Is(ctx context.Context, n tree.Node) (bool, error) {
	if !n.Exists() || b == (Blob{}) {
		return n.Exists() == (b != Blob{}), nil
	}
	if !n.Mode.IsFile() {
		target, err := n.Content(ctx, 0)
		return Blob(plumbing.ComputeHash(plumbing.BlobObject, target)) == b, err
	}
	hasher := plumbing.NewHasher(plumbing.BlobObject, n.Size)
	_, err := io.Copy(hasher, tree.NewReader(ctx, n.Backend, n.ID))
	return Blob(hasher.Sum()) == b, err
}

// IndexChanges returns the files whose entries differ between two trees' git indexes at
// an absolute path, each with what a has for it, and whether both can be read here.
func IndexChanges(ctx context.Context, a, b backends.Backend, path string) (changed map[string]Blob, readable bool, err error) {
	r := &repository{merger: &merger{ctx: ctx, opened: map[place]tree.Node{}}}
	defer r.Release()
	changed, readable = r.indexChanges(a, b, path)
	return changed, readable, r.err
}

func (r *repository) indexChanges(a, b backends.Backend, path string) (changed map[string]Blob, readable bool) {
	first, firstOK := r.readIndex(r.open(a, path))
	second, secondOK := r.readIndex(r.open(b, path))
	if !firstOK || !secondOK {
		return nil, false
	}
	changed = map[string]Blob{}
	for name := range second {
		if first[name] == nil {
			changed[name] = Blob{}
		}
	}
	for name, entries := range first {
		if !sameStages(entries, second[name]) {
			changed[name] = Blob(entries[0].Hash)
		}
	}
	return changed, true
}

// Tracked returns the paths that a git index lists, and the directories above them.
func Tracked(ctx context.Context, index tree.Node) map[string]bool {
	listed, _ := (&repository{merger: &merger{ctx: ctx}}).readIndex(index) // one that cannot be read lists none
	tracked := map[string]bool{}
	for path := range listed {
		for ; path != "" && !tracked[path]; path, _ = tree.Split(path) {
			tracked[path] = true
		}
	}
	return tracked
}
