package history

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// A file up to this size is swapped in whole; a larger one is patched.
const maxAtomic = 8 << 20

// applier carries out a plan through the top of the stack. Whatever moved is
// moved back first, and removals come last, so that no failure loses content
// that the history could not keep. Running it again finishes the job.
type applier struct {
	*core
	top     backends.Backend
	failed  []Problem
	spared  []Problem // as in the latest plan
	changed []string
	moved   []string
	// needed holds the present paths of what could not be put back.
	needed map[string]bool
}

// replanner plans again after paths were renamed, which changes what is left to do.
type replanner func(moved []string) (*plan, error)

func (a *applier) run(ctx context.Context, p *plan, replan replanner) (err error) {
	for rounds := len(p.tasks); rounds > 0 && a.moveBack(ctx, p.tasks); rounds-- {
		p, err = replan(a.moved)
		if err != nil {
			return errors.Join(err, a.sync(ctx))
		}
		a.spared = p.spared
	}
	for _, t := range p.tasks {
		if t.want.exists() && t.linkTo == "" && (t.want.mode.IsDir() || !t.have.mode.IsDir()) {
			a.do(ctx, t, a.put)
		}
	}
	for _, t := range slices.Backward(p.tasks) {
		switch {
		case !t.want.exists():
			a.do(ctx, t, a.remove)
		case t.have.mode.IsDir() && !t.want.mode.IsDir() && t.linkTo == "":
			a.do(ctx, t, a.put)
		}
	}
	for _, t := range p.tasks {
		if t.linkTo != "" && !t.follows {
			a.do(ctx, t, a.link)
		}
	}
	for _, t := range slices.Backward(p.tasks) {
		if t.want.mode.IsDir() && t.want.mode&0o700 != 0o700 {
			a.do(ctx, t, a.closeDir)
		}
	}
	return a.sync(ctx)
}

func (a *applier) do(ctx context.Context, t *task, action func(ctx context.Context, t *task, dir backends.ID, name string) error) {
	err := ctx.Err()
	if a.needed[t.path] {
		err = errors.New("it was left, since what it holds could not be put back")
	}
	if err == nil {
		err = a.at(ctx, path.Dir(t.path), func(dir backends.Attr) error {
			return a.unlocking(ctx, dir, func() error { return action(ctx, t, dir.ID, path.Base(t.path)) })
		})
		a.changed = append(a.changed, t.path)
	}
	if err != nil {
		a.failed = append(a.failed, Problem{t.path, err.Error()})
		if t.want.live != t.path {
			a.needed[t.want.live] = true
		}
	}
}

// unlocking calls f, and if a directory's mode stands in its way, as it does on
// a disk route, once more with the directory opened for the while.
func (a *applier) unlocking(ctx context.Context, dir backends.Attr, f func() error) error {
	err := f()
	if !errors.Is(err, syscall.EACCES) || openMode(dir.Mode) == dir.Mode {
		return err
	}
	if _, refused := a.top.SetAttr(ctx, dir.ID, backends.Update{Perm: new(openMode(dir.Mode).Perm())}); refused != nil {
		return err
	}
	err = f()
	_, errBack := a.top.SetAttr(context.WithoutCancel(ctx), dir.ID, backends.Update{Perm: new(dir.Mode.Perm())})
	return errors.Join(err, errBack)
}

// at calls f with the node at a path.
func (a *applier) at(ctx context.Context, path string, f func(backends.Attr) error) error {
	attr, err := tree.Resolve(ctx, a.top, path)
	if err != nil {
		return err
	}
	defer a.top.Forget(attr.ID, 1)
	return f(attr)
}

// moveBack renames what it can, and reports whether it did.
func (a *applier) moveBack(ctx context.Context, tasks []*task) bool {
	byPath := map[string]*task{}
	for _, t := range tasks {
		byPath[t.path] = t
	}
	moved := map[string]bool{}
	stale := func(p string) bool {
		for p != "/" && !moved[p] {
			p = path.Dir(p)
		}
		return p != "/"
	}
	for _, t := range tasks {
		source := byPath[t.want.live]
		if source == nil || source == t || stale(t.path) || stale(source.path) || tree.Within(t.path, source.path) || tree.Within(source.path, t.path) {
			continue
		}
		mode := backends.RenameNoReplace
		if t.have.exists() {
			mode = backends.RenameExchange
		}
		// What fails here is copied instead, and only a failure of that is reported.
		if a.makeParents(ctx, path.Dir(t.path), byPath, stale) == nil && a.rename(ctx, source.path, t.path, mode) == nil {
			moved[t.path], moved[source.path] = true, true
			a.changed, a.moved = append(a.changed, t.path, source.path), append(a.moved, t.path, source.path)
		}
	}
	return len(moved) > 0
}

// makeParents makes the missing directories on the way to a rename's target.
func (a *applier) makeParents(ctx context.Context, dir string, tasks map[string]*task, stale func(string) bool) error {
	t := tasks[dir]
	if t == nil || t.have.mode.IsDir() {
		return nil
	} else if t.have.exists() || !t.want.mode.IsDir() || stale(dir) {
		return syscall.ENOTDIR
	}
	if err := a.makeParents(ctx, path.Dir(dir), tasks, stale); err != nil {
		return err
	}
	a.changed = append(a.changed, dir)
	err := a.at(ctx, path.Dir(dir), func(parent backends.Attr) error { return a.create(ctx, t, parent.ID, path.Base(dir)) })
	if err == nil {
		t.have.mode = t.want.mode
	}
	return err
}

func (a *applier) rename(ctx context.Context, from, to string, mode backends.RenameMode) error {
	return a.at(ctx, path.Dir(from), func(dir backends.Attr) error {
		return a.at(ctx, path.Dir(to), func(newDir backends.Attr) error {
			return a.top.Rename(ctx, dir.ID, path.Base(from), newDir.ID, path.Base(to), mode)
		})
	})
}

func (a *applier) remove(ctx context.Context, t *task, dir backends.ID, name string) error {
	var err error
	if t.have.mode.IsDir() {
		err = a.top.Rmdir(ctx, dir, name)
		if errors.Is(err, syscall.ENOTEMPTY) {
			err = backends.Errorf(syscall.ENOTEMPTY, "it was left, since it still holds files, such as those that the history excludes")
		}
	} else if t.have.exists() {
		err = a.top.Unlink(ctx, dir, name)
	}
	if errors.Is(err, syscall.ENOENT) {
		return nil
	}
	return err
}

func (a *applier) put(ctx context.Context, t *task, dir backends.ID, name string) error {
	kind := t.want.mode.Type()
	if t.anew || kind != t.have.mode.Type() || t.want.target != t.have.target || t.want.rdev != t.have.rdev {
		if err := a.remove(ctx, t, dir, name); err != nil {
			return err
		}
		return a.create(ctx, t, dir, name)
	}
	return a.at(ctx, t.path, func(attr backends.Attr) error {
		if same, err := a.sameContent(ctx, &t.want, &t.have); err != nil {
			return err
		} else if !same {
			attr, err = a.rewrite(ctx, &t.want, attr)
			if err != nil {
				return err
			}
		}
		return a.setAttr(ctx, &t.want, attr)
	})
}

func (a *applier) create(ctx context.Context, t *task, dir backends.ID, name string) error {
	want := &t.want
	n := backends.Node{Mode: openMode(want.mode), UID: want.uid, GID: want.gid, Rdev: want.rdev, Target: want.target}
	if want.mode.IsFile() && want.size <= maxAtomic {
		n.Content = a.reader(ctx, want)
	}
	attr, err := a.top.Create(ctx, dir, name, n)
	if err != nil {
		return err
	}
	defer a.top.Forget(attr.ID, 1)
	if want.mode.IsFile() && n.Content == nil {
		attr, err = a.rewrite(ctx, want, attr)
		if err != nil {
			return err
		}
	}
	return a.setAttr(ctx, want, attr)
}

// openMode lets a directory be filled. Its real mode is set last.
func openMode(m backends.Mode) backends.Mode {
	if m.IsDir() {
		return m | 0o700
	}
	return m
}

func (a *applier) closeDir(ctx context.Context, t *task, _ backends.ID, _ string) error {
	return a.at(ctx, t.path, func(attr backends.Attr) error {
		_, err := a.top.SetAttr(ctx, attr.ID, backends.Update{Perm: new(t.want.mode.Perm())})
		return err
	})
}

func (a *applier) setAttr(ctx context.Context, want *state, have backends.Attr) error {
	var u backends.Update
	if want.uid != have.UID || want.gid != have.GID {
		u.UID, u.GID = &want.uid, &want.gid
	}
	if mode := openMode(want.mode); !mode.IsSymlink() && (mode != have.Mode || u.UID != nil) {
		u.Perm = new(mode.Perm())
	}
	if u == (backends.Update{}) {
		return nil
	}
	_, err := a.top.SetAttr(ctx, have.ID, u)
	return err
}

// rewrite gives a file its old content, and returns its attributes.
func (a *applier) rewrite(ctx context.Context, want *state, file backends.Attr) (backends.Attr, error) {
	if want.size <= maxAtomic {
		return a.top.Replace(ctx, file.ID, a.reader(ctx, want), backends.AnyVersion)
	}
	var kept int64
	if want.live != "" && want.now.ino == file.Ino {
		kept = want.keep
	}
	indexes, err := a.dataBlocks(ctx, want, kept)
	if err != nil {
		return file, err
	}
	if _, err := a.top.SetAttr(ctx, file.ID, backends.Update{Size: &kept}); err != nil {
		return file, err
	}
	old, buf := a.contentOf(want), make([]byte, blockSize)
	if kept > 0 {
		old.s.keep = 0 // the file itself holds all but the saved blocks
	}
	for _, index := range slices.Compact(slices.Sorted(slices.Values(indexes))) {
		if _, saved := want.blocks[index]; !saved && kept > 0 {
			continue
		}
		n, err := old.readAt(ctx, buf, index*blockSize)
		if err == nil {
			_, err = a.top.WriteAt(ctx, file.ID, buf[:n], index*blockSize)
		}
		if err != nil {
			return file, err
		}
	}
	return a.top.SetAttr(ctx, file.ID, backends.Update{Size: &want.size})
}

func (a *applier) link(ctx context.Context, t *task, dir backends.ID, name string) error {
	if slices.ContainsFunc(a.failed, func(p Problem) bool { return p.Path == t.linkTo }) {
		return errors.New("it is a hard link to " + t.linkTo + ", which could not be restored")
	}
	if err := a.remove(ctx, t, dir, name); err != nil {
		return err
	}
	return a.at(ctx, t.linkTo, func(file backends.Attr) error {
		linked, err := a.top.Link(ctx, file.ID, dir, name)
		if err == nil {
			a.top.Forget(linked.ID, 1)
		} else if errors.Is(err, syscall.EXDEV) { // a rule takes one of the names
			err = cmp.Or(a.create(ctx, t, dir, name), errors.New("it came back as a copy of "+t.linkTo+", since hard links do not cross routes"))
		}
		return err
	})
}

// sync makes what was done durable and visible, also after a cancellation.
func (a *applier) sync(ctx context.Context) error {
	return tree.SyncPaths(context.WithoutCancel(ctx), tree.Dir(a.top, backends.Root, "/"), a.changed)
}
