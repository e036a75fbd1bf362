package tools

import (
	"cmp"
	"slices"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/gitignore"
	"github.com/deepmount/deepmount/internal/tree"
)

// A search leaves nothing out because git ignores it. But it comes to such
// directories last, so that its limits are spent on the project's own files.

const maxIgnoreFile = 1 << 20

// ignoreAt returns the patterns that the directories above the end of a trail give it.
func (w *walker) ignoreAt(tr *trail) *gitignore.Dir {
	ignore := new(gitignore.Dir)
	for i, dir := range tr.nodes[:len(tr.nodes)-1] {
		w.readIgnoreFile(ignore, dir, dir.Path)
		ignore = ignore.Enter(tr.nodes[i+1].Name())
	}
	return ignore
}

// readIgnoreFile adds the patterns of dir, which is top or lies below it. A file
// that cannot be read has none.
func (w *walker) readIgnoreFile(ignore *gitignore.Dir, top node, dir string) {
	if ignore.Ignored() {
		return
	}
	_ = top.At(w.ctx, tree.Join(dir, gitignore.File), func(file node) error {
		if !file.Mode.IsFile() || file.Size > maxIgnoreFile {
			return nil
		}
		content, err := readAll(w.t.plain(w.ctx, file.Attr), file.Size)
		ignore.Add(content)
		return err
	})
}

// ignoreBelow returns what gives the patterns of each directory of a Finder's answer.
func (w *walker) ignoreBelow(f *folder, found []backends.Found) func(dir string) *gitignore.Dir {
	hasFile := map[string]bool{}
	for _, file := range found {
		if dir, name := tree.Split(file.Path); name == gitignore.File {
			hasFile[dir] = true
		}
	}
	known := map[string]*gitignore.Dir{}
	var ignoreIn func(dir string) *gitignore.Dir
	ignoreIn = func(dir string) *gitignore.Dir {
		if known[dir] != nil {
			return known[dir]
		}
		ignore, path := f.ignore, f.Path
		if dir != "" {
			parent, name := tree.Split(dir)
			ignore, path = ignoreIn(parent).Enter(name), tree.Join(f.Path, dir)
		}
		if hasFile[dir] {
			w.readIgnoreFile(ignore, f.node, path)
		}
		known[dir] = ignore
		return ignore
	}
	return ignoreIn
}

// postponed is an ignored directory that waits for its turn. It holds its parent.
type postponed struct {
	parent     *folder
	name, path string
	ignore     *gitignore.Dir
}

func (w *walker) postpone(parent *folder, e entry, ignore *gitignore.Dir) {
	parent.users.Add(1)
	w.mu.Lock()
	defer w.mu.Unlock()
	parent.route.postponed = append(parent.route.postponed, postponed{parent, e.name, tree.Join(parent.Path, e.key), ignore})
}

// resume searches a route's ignored directories, once its other work is done.
func (w *walker) resume(r *route) {
	w.mu.Lock()
	dirs := r.postponed
	r.postponed = nil
	w.mu.Unlock()
	slices.SortFunc(dirs, func(a, b postponed) int { return cmp.Compare(a.path, b.path) })
	for _, dir := range dirs {
		if w.wanted(dir.path, dir.ignore) {
			w.descend(dir.parent, dir.name, dir.ignore)
		}
		dir.parent.leave()
	}
}
