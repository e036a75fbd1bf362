package merge

import (
	"bufio"
	"cmp"
	"compress/zlib"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/internal/tree"
)

// maxAncestors is how many commits are read to tell that a branch has only grown.
const maxAncestors = 10_000

// keepReplaced gives a ref to each commit that a branch of ours is to leave behind, as it
// does when theirs has amended, reset or deleted it. Such a ref sorts before the branches,
// and so is written first.
func (r *repository) keepReplaced() {
	var reached map[string]bool
	for _, name := range slices.Sorted(maps.Keys(r.ourRefs)) {
		commit := r.ourRefs[name]
		branch, isBranch := strings.CutPrefix(name, "refs/heads/")
		if !isBranch || commit == r.merged[name] || strings.HasPrefix(commit, "ref: ") {
			continue
		}
		if reached == nil {
			reached = r.reachedCommits()
		}
		if reached[commit] {
			continue
		}
		stem := "refs/deepmount/" + strings.ReplaceAll(branch, "/", "-")
		saved := stem
		for i := 2; r.merged[saved] != "" || r.merged.clashes(saved); i++ {
			saved = fmt.Sprint(stem, "-", i)
		}
		r.merged[saved], reached[commit] = commit, true
		r.Replaced = append(r.Replaced, Branch{Repository: cmp.Or(r.dir, "/"), Ref: name, SavedAs: saved})
	}
}

// reachedCommits returns some of those that the merged refs lead to: the ones that they
// name, and the ancestors of their new values as far as those are not packed.
func (r *repository) reachedCommits() map[string]bool {
	reached, read := map[string]bool{}, map[string]bool{}
	var next []string
	for name, commit := range r.merged {
		reached[commit] = true
		if commit != r.ourRefs[name] {
			next = append(next, commit)
			read[r.ourRefs[name]] = true // where a branch has only grown, the search ends there
		}
	}
	for ; len(next) > 0 && len(read) < maxAncestors; next = next[1:] {
		commit := next[0]
		if !read[commit] {
			next = append(next, r.parents(commit)...)
		}
		reached[commit], read[commit] = true, true
	}
	return reached
}

// parents returns those of a commit that theirs has as a loose object.
func (r *repository) parents(commit string) (parents []string) {
	if len(commit) < 3 || strings.Trim(commit, "0123456789abcdef") != "" {
		return nil
	}
	object := r.theirs(r.dir + "/objects/" + commit[:2] + "/" + commit[2:])
	if !object.Mode.IsFile() {
		return nil
	}
	text, err := zlib.NewReader(tree.NewReader(r.ctx, object.Backend, object.ID))
	if err != nil {
		return nil
	}
	for lines := bufio.NewScanner(text); lines.Scan() && lines.Text() != ""; {
		if parent, ok := strings.CutPrefix(lines.Text(), "parent "); ok {
			parents = append(parents, parent)
		}
	}
	return parents
}
