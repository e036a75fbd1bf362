package merge

import (
	"fmt"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/internal/tree"
)

// A git directory is never merged by lines. What must hold afterwards:
//
//   - Every object that either side has is there, so no ref, log or index dangles.
//   - No commit that a side's ref named is left without a ref, unless the other
//     side deleted that ref and this one did not move it.
//   - HEAD and the index belong together, so that git status tells the truth, and
//     the next commit takes back nobody's work.
//
// The objects are written first and the refs last, so that a merge that is cut
// short leaves a sound repository.

// mergeRepositories deals with all that theirs has changed in git directories.
func (m *merger) mergeRepositories(changed []string) {
	isRepository := map[string]bool{}
	for _, path := range changed {
		for dir := range tree.Above(path) {
			if _, known := isRepository[dir]; known {
				break
			}
			isRepository[dir] = isGitDir(m.ours, dir) || isGitDir(m.theirs, dir) || isGitDir(m.base, dir)
			if isRepository[dir] {
				m.repositories = append(m.repositories, dir)
			}
		}
	}
	// A submodule's lies within its parent's, and comes first.
	slices.Sort(m.repositories)
	for _, dir := range slices.Backward(m.repositories) {
		switch {
		case !isGitDir(m.ours, dir) && !isGitDir(m.base, dir):
		case isGitDir(m.ours, dir) && isGitDir(m.theirs, dir) && !m.ours(dir+"/reftable").Exists():
			m.mergeRepository(dir)
		default:
			m.mergeWholeRepository(dir)
		}
	}
}

func isGitDir(side func(string) tree.Node, dir string) bool {
	return side(tree.Join(dir, "HEAD")).Mode.IsFile() && side(tree.Join(dir, "objects")).Mode.IsDir() && side(tree.Join(dir, "refs")).Mode.IsDir()
}

// mergeWholeRepository is for one that a side has removed, or whose refs are in a
// form that is not read here.
func (m *merger) mergeWholeRepository(dir string) {
	m.claim(dir)
	if !m.chosen(dir) {
		return
	}
	winner := Theirs
	if isGitDir(m.ours, dir) || isGitDir(m.theirs, dir) {
		paths := slices.Concat(m.below(m.base(dir)), m.below(m.ours(dir)))
		// git status alone rewrites the index.
		if !m.partlyTaken(slices.DeleteFunc(paths, func(path string) bool { return path == dir+"/index" })) {
			winner = m.settle(dir, "both changed this git repository, which can only be taken whole")
		}
	}
	if winner == Theirs {
		m.takeTree(dir)
	}
}

// repository is a git directory that both sides have.
type repository struct {
	*merger
	dir                          string // empty for the root
	baseRefs, ourRefs, theirRefs refs
	merged                       refs
	// following has the checkouts, by their directories, that are to be where theirs is.
	following map[string]bool
}

func (m *merger) mergeRepository(dir string) {
	r := &repository{merger: m, dir: strings.TrimSuffix(dir, "/"), following: map[string]bool{}}
	changed := m.claim(dir)
	if len(changed) > 0 && m.chosen(dir) {
		r.baseRefs, r.ourRefs, r.theirRefs = r.readRefs(m.base), r.readRefs(m.ours), r.readRefs(m.theirs)
		r.mergeRefs()
		for _, checkout := range r.checkouts() {
			r.mergeCheckout(checkout)
		}
		if m.KeepReplaced {
			r.keepReplaced()
		}
		r.writeRefs()
		r.joinObjects()
	}
	for _, path := range changed {
		if m.chosen(path) {
			r.mergeFile(path)
		}
	}
}

// joinObjects adds all that ours lacks, old ones too: ours may have pruned what
// their new commits rest on.
func (r *repository) joinObjects() {
	has := map[string]bool{}
	for _, path := range r.below(r.ours(r.dir + "/objects")) {
		has[path] = true
	}
	for _, path := range r.below(r.theirs(r.dir + "/objects")) {
		name := path[len(r.dir):]
		isCache := strings.HasPrefix(name, "/objects/info/") && name != "/objects/info/alternates" || strings.Contains(name, "multi-pack-index")
		if !has[path] && !isCache && !strings.Contains(name, "/tmp_") {
			r.take(path)
		}
	}
}

// mergeFile deals with a path that theirs has changed, unless it is an object, a ref or an index.
func (r *repository) mergeFile(path string) {
	checkout, name := r.checkoutOf(path)
	first, _, _ := strings.Cut(name, "/")
	base, ours, theirs := r.base(path), r.ours(path), r.theirs(path)
	follows, shared := r.following[checkout]
	ref, isRefLog := strings.CutPrefix(name, "logs/refs/")
	switch {
	case checkout != r.dir && !shared: // a worktree that one side lacks
		r.mergeWholeFile(path)
	case slices.Contains([]string{"", "objects", "refs", "packed-refs", "HEAD", "index", "gc.pid", "gc.log"}, first), name == "info/refs", strings.HasSuffix(name, ".lock"):
	case strings.HasPrefix(name, "sharedindex."):
		if theirs.Exists() {
			r.take(path)
		}
	case first == "logs" && (ours.Mode.IsDir() || theirs.Mode.IsDir() || base.Mode.IsDir()):
	case isRefLog:
		if r.merged != nil && r.merged["refs/"+ref] == r.theirRefs["refs/"+ref] && r.same(base, ours) {
			r.put(path, entryOf(theirs))
		}
	case first == "logs" || first == "sequencer" || strings.HasPrefix(first, "rebase-") || first == strings.ToUpper(first):
		// What a command that is under way, or the last one, has noted.
		if follows {
			r.put(path, entryOf(theirs))
		}
	default:
		r.mergeWholeFile(path)
	}
}

func (r *repository) mergeWholeFile(path string) {
	base, ours, theirs := r.base(path), r.ours(path), r.theirs(path)
	switch {
	case r.same(ours, theirs):
	case r.same(base, ours):
		r.take(path)
	default:
		winner := r.settle(path, fmt.Sprintf("both changed it, and nothing in %s is merged by lines", r.dir))
		if winner == Theirs {
			r.take(path)
		}
	}
}

// put wants an entry, with the directories that git would make for it. Git leaves
// empty directories about, so one that is in the way goes.
func (r *repository) put(path string, e entry) {
	if !e.Exists() && r.ours(path).Mode.IsDir() {
		return
	}
	for _, below := range r.below(r.ours(path)) {
		r.wanted[below] = entry{}
	}
	r.wanted[path] = e
	for dir := range tree.Above(path) {
		if e.Exists() && !r.final(dir).Mode.IsDir() {
			r.wanted[dir] = entryOf(r.ours(r.dir + "/refs"))
		}
	}
}

func (r *repository) write(path string, data []byte) {
	r.put(path, entryOf(r.ours(r.dir+"/HEAD")).holding(data))
}

// orderForGit moves the changes that make git look at new objects to the end of the plan.
func (m *merger) orderForGit() {
	rank := func(c tree.Change) int {
		for _, dir := range m.repositories {
			if !tree.Within(c.Path, dir) || c.New.Mode.IsDir() || !isGitDir(m.ours, dir) {
				continue
			}
			dir = strings.TrimSuffix(dir, "/")
			switch _, name := tree.Split(c.Path); {
			case c.New.Mode == 0, strings.Contains(c.Path[len(dir):], "/objects/") && !strings.HasSuffix(name, ".idx"):
				return 0
			case strings.HasSuffix(name, ".idx"): // which announces its pack
				return 1
			case name != "HEAD" && !strings.Contains(c.Path[len(dir):], "/refs/"):
				return 2
			case name != "HEAD":
				return 3
			}
			return 4
		}
		return 0
	}
	slices.SortStableFunc(m.Plan.Changes, func(a, b tree.Change) int { return rank(a) - rank(b) })
}
