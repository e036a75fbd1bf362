package merge

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-git/go-git/v5/plumbing/format/index"

	"github.com/deepmount/deepmount/internal/tree"
)

// checkouts returns the directories of ours that have a HEAD and an index: the
// git directory, and one for each linked worktree.
func (r *repository) checkouts() []string {
	dirs := []string{r.dir}
	names, err := tree.AllNames(r.ctx, r.ours(r.dir+"/worktrees"))
	r.check(r.dir, err)
	for _, name := range names {
		dirs = append(dirs, r.dir+"/worktrees/"+name)
	}
	return dirs
}

// checkoutOf splits a path in the git directory into its checkout and the rest.
func (r *repository) checkoutOf(path string) (checkout, name string) {
	name = strings.TrimPrefix(path[len(r.dir):], "/")
	if rest, linked := strings.CutPrefix(name, "worktrees/"); linked {
		worktree, rest, _ := strings.Cut(rest, "/")
		return r.dir + "/worktrees/" + worktree, rest
	}
	return r.dir, name
}

// head is what a HEAD file says, and the commit that this leads to.
type head struct{ value, commit string }

func (r *repository) readHead(side func(string) tree.Node, known refs, checkout string) head {
	value := r.text(side(checkout + "/HEAD"))
	return head{value, known.resolve(value)}
}

// mergeCheckout moves our HEAD to where theirs is, if ours has stayed where it was.
// Otherwise ours stays, and so does its branch.
func (r *repository) mergeCheckout(checkout string) {
	base, ours, theirs := r.readHead(r.base, r.baseRefs, checkout), r.readHead(r.ours, r.ourRefs, checkout), r.readHead(r.theirs, r.theirRefs, checkout)
	if theirs.value == "" && base.value != "" { // they have removed the worktree
		return
	}
	follows := theirs.value != "" && (ours == base || ours == theirs) && r.merged.resolve(theirs.value) == theirs.commit
	if theirs.value != "" {
		r.following[checkout] = follows
	}
	if follows {
		r.write(checkout+"/HEAD", []byte(theirs.value+"\n"))
		r.mergeIndex(checkout+"/index", theirs.commit != ours.commit)
		return
	}
	if branch, symbolic := strings.CutPrefix(ours.value, "ref: "); symbolic && r.merged[branch] != r.ourRefs[branch] {
		moved := r.merged[branch]
		r.merged[branch] = r.ourRefs[branch]
		maps.DeleteFunc(r.merged, func(_, value string) bool { return value == "" })
		if moved != "" {
			r.setAside(branch, r.baseRefs[branch], moved)
		}
	}
	if theirs.value == theirs.commit && theirs.commit != base.commit && theirs.commit != ours.commit && theirs.commit != "" {
		r.setAside("HEAD", base.commit, theirs.commit)
	}
}

// stages has a path's entries in an index: one, or several during a conflict.
type stages map[string][]*index.Entry

func (r *repository) readIndex(n tree.Node) (stages, bool) {
	var decoded index.Index
	if n.Exists() && index.NewDecoder(bytes.NewReader(r.read(n))).Decode(&decoded) != nil {
		return nil, false
	}
	all := stages{}
	for _, e := range decoded.Entries {
		all[e.Name] = append(all[e.Name], e)
	}
	return all, true
}

func sameStages(a, b []*index.Entry) bool {
	return slices.EqualFunc(a, b, func(a, b *index.Entry) bool {
		return a.Hash == b.Hash && a.Mode == b.Mode && a.Stage == b.Stage && a.IntentToAdd == b.IntentToAdd && a.SkipWorktree == b.SkipWorktree
	})
}

// mergeIndex brings in what they have staged or committed, and keeps what we have
// staged. Where both changed an entry, theirs wins if it comes with a new commit.
func (r *repository) mergeIndex(path string, newCommit bool) {
	if r.same(r.base(path), r.theirs(path)) {
		return
	}
	base, baseOK := r.readIndex(r.base(path))
	ours, oursOK := r.readIndex(r.ours(path))
	theirs, theirsOK := r.readIndex(r.theirs(path))
	if !baseOK || !oursOK || !theirsOK { // a split or sparse index, or one of SHA-256 names
		if newCommit || r.same(r.base(path), r.ours(path)) {
			r.take(path)
		}
		return
	}
	merged := maps.Clone(ours)
	for _, side := range []stages{base, theirs} {
		for name := range side {
			if !sameStages(base[name], theirs[name]) && (newCommit || sameStages(base[name], ours[name])) {
				merged[name] = theirs[name]
			}
		}
	}
	maps.DeleteFunc(merged, func(_ string, entries []*index.Entry) bool { return entries == nil })
	for name := range theirs { // a file of ours may stand where they have a directory, or the reverse
		for dir := range tree.Above(name) {
			if merged[name] != nil {
				delete(merged, dir)
			}
		}
	}
	maps.DeleteFunc(merged, func(name string, _ []*index.Entry) bool {
		return slices.ContainsFunc(slices.Collect(tree.Above(name)), func(dir string) bool { return merged[dir] != nil })
	})
	if maps.EqualFunc(merged, ours, sameStages) {
		return
	}
	result := index.Index{Version: 3}
	for _, name := range slices.Sorted(maps.Keys(merged)) {
		for _, e := range merged[name] {
			// Without its times, git reads the file once, and cannot take a changed one for clean.
			e.CreatedAt, e.ModifiedAt, e.Size = time.Time{}, time.Time{}, 0
			result.Entries = append(result.Entries, e)
		}
	}
	if len(result.Entries) > len(merged) { // a conflict, whose stages the encoder may reorder
		r.take(path)
		return
	}
	var data bytes.Buffer
	r.check(path, index.NewEncoder(&data).Encode(&result))
	r.write(path, data.Bytes())
}
