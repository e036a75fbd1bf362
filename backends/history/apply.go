package history

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// parkedPrefix starts the name of a node that waits for its own to come free.
const parkedPrefix = ".deepmount-undo-"

// apply carries the plan out through the top of the stack, and returns what failed.
// [tree.Plan.Apply] copies, so two things come first that cost only what changed:
// what was renamed is renamed back, and large files are patched.
func (j *job) apply(ctx context.Context) (failed []Problem, err error) {
	root := tree.Dir(j.top, backends.Root, "/")
	var changed []string
	defer func() { err = errors.Join(err, tree.SyncPaths(ctx, root, changed)) }()
	for rounds := 2 * len(j.plan.Changes); rounds > 0 && len(j.origins) > 0; rounds-- {
		moved := j.renameBack(ctx, root)
		if len(moved) == 0 {
			break
		}
		changed = append(changed, moved...)
		if err := j.replan(ctx, moved); err != nil {
			return nil, err
		}
	}
	// A change in place gives a file's other names another stamp than the plan has.
	var inPlace, rest []tree.Change
	edited := map[uint64]bool{}
	for _, c := range j.plan.Changes {
		if blocks, isPatch := j.patches[c.Path]; isPatch {
			changed, edited[c.Old.Ino] = append(changed, c.Path), true
			if err := root.At(ctx, c.Path, func(n tree.Node) error { return j.patch(ctx, c, n, blocks) }); err != nil {
				failed = append(failed, Problem{c.Path, err.Error()})
			}
		} else if c.Old.Nlink > 1 && c.Old.Mode.IsFile() && c.New.Mode.IsFile() && !c.Anew {
			inPlace = append(inPlace, c)
		} else {
			rest = append(rest, c)
		}
	}
	for _, changes := range [][]tree.Change{inPlace, rest} {
		if len(changes) == 0 {
			continue
		}
		j.restamp(ctx, root, changes, edited)
		j.plan.Changes = changes
		left, syncErr := j.plan.Apply(ctx, j.source, root, tree.ApplyOptions{KeepGoing: true, Force: j.Force})
		err = errors.Join(err, syncErr)
		for _, c := range left {
			failed = append(failed, Problem{c.Path, c.Err.Error()})
		}
		for _, c := range changes {
			edited[c.Old.Ino] = c.Old.Nlink > 1
		}
	}
	return failed, err
}

// restamp has changes expect what the edits in place have made of their files.
func (j *job) restamp(ctx context.Context, root tree.Node, changes []tree.Change, edited map[uint64]bool) {
	for i, c := range changes {
		if edited[c.Old.Ino] {
			_ = root.At(ctx, c.Path, func(n tree.Node) error { // if it fails, so will the change
				if n.Ino == c.Old.Ino {
					changes[i].Old = n.Attr
				}
				return nil
			})
		}
	}
}

// replan compares again the paths of the plan, and all that has been renamed.
func (j *job) replan(ctx context.Context, moved []string) (err error) {
	m := j.comparison
	for _, path := range moved {
		m.add(path, true)
	}
	j.plan, err = m.plan(ctx)
	if err != nil {
		return err
	}
	for path, reason := range m.unknown {
		if !j.alone[path] {
			j.skip(path, reason)
		}
	}
	return j.finishPlan(ctx)
}

// renamer is one round of renames. What fails here is copied instead, and only a failure of that is reported.
type renamer struct {
	*job
	root  tree.Node
	moved map[string]bool
	made  map[string]bool
}

// renameBack returns the paths that it has changed.
func (j *job) renameBack(ctx context.Context, root tree.Node) []string {
	r := renamer{job: j, root: root, moved: map[string]bool{}, made: map[string]bool{}}
	for _, path := range slices.Sorted(maps.Keys(j.origins)) {
		switch origin := j.origins[path]; {
		case r.isStale(path) || r.isStale(origin) || r.wouldDisplace(path, origin):
		case tree.Within(path, origin) || tree.Within(origin, path):
			r.park(ctx, origin, min(path, origin))
		case r.makeParents(ctx, path):
			mode := backends.RenameNoReplace
			if j.comparison.pairs[path].b.exists() || r.made[path] {
				mode = backends.RenameExchange
			}
			r.rename(ctx, origin, path, mode)
		}
	}
	return slices.Concat(slices.Collect(maps.Keys(r.moved)), slices.Collect(maps.Keys(r.made)))
}

// isStale reports whether this round has renamed a path, so that the plan no longer knows what is there.
func (r *renamer) isStale(path string) bool {
	for dir := range tree.Above(path) {
		if r.moved[dir] {
			return true
		}
	}
	return r.moved[path]
}

// wouldDisplace reports whether renaming a node back would take along something that is to stay where it is.
func (r *renamer) wouldDisplace(path, origin string) bool {
	for alone := range r.alone {
		if p := r.comparison.pairs[alone]; p != nil && p.b.exists() && (tree.Within(alone, path) || tree.Within(alone, origin)) {
			return true
		}
	}
	return slices.ContainsFunc(r.comparison.outside, func(p string) bool { return tree.Within(p, path) && !tree.Within(p, origin) })
}

// park renames a node to a free name beside a path.
func (r *renamer) park(ctx context.Context, path, beside string) {
	dir, _ := tree.Split(beside)
	r.rename(ctx, path, tree.Join(dir, parkedPrefix+rand.Text()[:8]), backends.RenameNoReplace)
}

// makeParents makes the missing directories above a path, and reports whether all are there.
func (r *renamer) makeParents(ctx context.Context, path string) bool {
	for _, dir := range slices.Backward(slices.Collect(tree.Above(path))) {
		switch p := r.comparison.pairs[dir]; {
		case p.b.Mode.IsDir() || r.made[dir]:
		case r.alone[dir]:
			return false
		case p.b.exists():
			r.park(ctx, dir, dir)
			return false
		default:
			only := tree.Plan{Aspects: r.plan.Aspects, Changes: []tree.Change{{Path: dir, New: backends.Attr{Mode: p.a.Mode | 0o700}}}}
			if left, _ := only.Apply(ctx, r.source, r.root, tree.ApplyOptions{}); len(left) > 0 {
				return false
			}
			r.made[dir] = true
		}
	}
	return true
}

func (r *renamer) rename(ctx context.Context, from, to string, mode backends.RenameMode) {
	fromDir, fromName := tree.Split(from)
	toDir, toName := tree.Split(to)
	err := r.root.At(ctx, fromDir, func(dir tree.Node) error {
		return r.root.At(ctx, toDir, func(newDir tree.Node) error {
			if !dir.Mode.IsDir() || !newDir.Mode.IsDir() {
				return syscall.ENOTDIR
			}
			return r.top.Rename(ctx, dir.ID, fromName, newDir.ID, toName, mode)
		})
	})
	if err == nil {
		r.moved[from], r.moved[to] = true, true
	} else if mode == backends.RenameExchange && errors.Is(err, syscall.ENOTSUP) {
		r.park(ctx, to, to)
	}
}

// patch writes the blocks in which a large file differs, and sets its attributes.
func (j *job) patch(ctx context.Context, c tree.Change, file tree.Node, blocks []int64) error {
	if !file.Mode.IsFile() || !j.Force && !tree.StampOf(c.Old).Matches(tree.StampOf(file.Attr)) {
		return tree.ErrConflict
	}
	want := j.comparison.pairs[c.Path].a
	old, buf := j.contentOf(want), make([]byte, blockSize)
	for _, index := range blocks {
		n, err := old.readAt(ctx, buf, index*blockSize)
		if err == nil {
			_, err = j.top.WriteAt(ctx, file.ID, buf[:n], index*blockSize)
		}
		if err != nil {
			return err
		}
	}
	update := backends.Update{Size: &want.Size, Perm: new(want.Mode.Perm())}
	if want.UID != file.UID || want.GID != file.GID {
		update.UID, update.GID = &want.UID, &want.GID
	}
	_, err := j.top.SetAttr(ctx, file.ID, update)
	return err
}
