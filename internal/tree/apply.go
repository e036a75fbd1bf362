package tree

import (
	"context"
	"errors"
	"maps"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// Beyond this many paths, one Sync of everything is cheaper than one each.
const maxSyncs = 32

// ApplyOptions say how a plan is carried out.
type ApplyOptions struct {
	// Temp, if set, is a name under which each new node is made, with its times
	// and xattrs, before it is renamed over the old one. Otherwise files change
	// in place, so that descriptors and hard links see it; that is also the only
	// way through a router, which refuses such names.
	Temp string
	// Force skips the check, just before each change, that its path is as the
	// plan found it.
	Force bool
	// KeepGoing goes on after a change has failed.
	KeepGoing bool
}

// Apply makes a plan's changes in target, with content from source, and syncs
// them. It returns those that it did not make; the ones that failed have an Err.
// The error is that of the sync.
//
// The invariant: a crash or a failure leaves each path as it was or as it is to
// be, or absent where its type or its links change, and never loses the only
// copy of what was moved. So comparing again gives the rest. The order:
//
//  1. Add and modify, in the plan's order, deleting only what is in the way.
//     Directories stay open to their owner, so that they can be filled.
//  2. Delete the rest.
//  3. Give the directories their real modes, from the bottom up.
func (p Plan) Apply(ctx context.Context, source, target Node, opts ApplyOptions) ([]Change, error) {
	a := applier{ApplyOptions: opts, aspects: p.Aspects, source: source, target: target, placed: map[uint64]string{}}
	maps.Copy(a.placed, p.Placed)
	changes, made := slices.Clone(p.Changes), make([]bool, len(p.Changes))
	for i := range changes {
		changes[i].Err = nil
	}
	var attempted []string
	for _, i := range p.order() {
		attempted = append(attempted, changes[i].Path)
		changes[i].Err = a.make(ctx, changes[i])
		made[i] = changes[i].Err == nil
		if !made[i] && !opts.KeepGoing {
			break
		}
	}
	ctx = context.WithoutCancel(ctx)
	var left []Change
	for i, c := range slices.Backward(changes) {
		if made[i] && c.New.Mode != openMode(c.New.Mode) {
			c.Err = target.At(ctx, c.Path, func(dir Node) error { return dir.chmod(ctx, c.New.Mode) })
		}
		if !made[i] || c.Err != nil {
			left = append(left, c)
		}
	}
	slices.Reverse(left)
	return left, SyncPaths(ctx, target, attempted)
}

// InOrder returns the changes in the order in which [Plan.Apply] makes them.
func (p Plan) InOrder() (changes []Change) {
	for _, i := range p.order() {
		changes = append(changes, p.Changes[i])
	}
	return changes
}

// order returns the indexes of the changes, with the deletions that can wait last.
func (p Plan) order() []int {
	added := map[string]bool{}
	for _, c := range p.Changes {
		if c.Old.Mode == 0 {
			added[c.Path] = true
		}
	}
	var first, last []int
	for i, c := range p.Changes {
		inTheWay := added[c.Path]
		for dir := range Above(c.Path) {
			inTheWay = inTheWay || added[dir]
		}
		if c.New.Mode != 0 || inTheWay {
			first = append(first, i)
		} else {
			last = append(last, i)
		}
	}
	return append(first, last...)
}

type applier struct {
	ApplyOptions
	aspects        Aspects
	source, target Node
	placed         map[uint64]string
}

func (a *applier) make(ctx context.Context, c Change) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if c.New.Mode == 0 {
		return a.inParent(ctx, c.Path, func(dir Node) error { return a.delete(ctx, c, dir) })
	}
	err := a.source.At(ctx, c.Path, func(want Node) error {
		switch {
		case want.Mode.Type() != c.New.Mode.Type():
			return ErrConflict
		case c.Old.Mode.IsDir():
			return a.target.At(ctx, c.Path, func(have Node) error { return a.updateDir(ctx, have, want) })
		case a.Temp != "":
			return a.inParent(ctx, c.Path, func(dir Node) error { return a.putByRename(ctx, c, dir, want) })
		}
		return a.inParent(ctx, c.Path, func(dir Node) error { return a.putInPlace(ctx, c, dir, want) })
	})
	if err == nil && c.hasOtherNames() {
		a.placed[c.New.Ino] = c.Path
	}
	return err
}

// inParent calls f with the directory of a path. If its mode would stand in the
// way, as it does on a disk, it is opened for the while.
func (a *applier) inParent(ctx context.Context, path string, f func(dir Node) error) error {
	parent, _ := Split(path)
	return a.target.At(ctx, parent, func(dir Node) error {
		if !dir.Mode.IsDir() {
			return backends.Errorf(syscall.ENOENT, "its directory is not there")
		}
		err := f(dir)
		if !errors.Is(err, syscall.EACCES) || openMode(dir.Mode) == dir.Mode {
			return err
		}
		if refused := dir.chmod(ctx, openMode(dir.Mode)); refused != nil {
			return err
		}
		err = f(dir)
		return errors.Join(err, dir.chmod(context.WithoutCancel(ctx), dir.Mode))
	})
}

// atOld calls f with what is at a change's path, unless that is a conflict.
func (a *applier) atOld(ctx context.Context, c Change, dir Node, f func(have Node) error) error {
	return dir.At(ctx, c.Path, func(have Node) error {
		if err := c.check(have); err != nil && !a.Force {
			return err
		}
		return f(have)
	})
}

func (a *applier) delete(ctx context.Context, c Change, dir Node) error {
	return a.atOld(ctx, c, dir, func(have Node) error {
		if !have.Exists() {
			return nil
		}
		entries, err := have.Entries(ctx)
		for _, e := range entries {
			if IsTemp(e.Name) { // a crash's leftover
				err = errors.Join(err, RemoveAll(ctx, have.Backend, have.ID, e.Name))
			}
		}
		if err != nil {
			return err
		}
		return have.Remove(ctx)
	})
}

// SyncPaths makes some paths at or below top, and their names, durable.
func SyncPaths(ctx context.Context, top Node, paths []string) error {
	if len(paths) > maxSyncs {
		return top.Backend.Sync(ctx, backends.All)
	}
	all := map[string]bool{}
	for _, path := range paths {
		all[path] = true
		if dir, _ := Split(path); path != top.Path {
			all[dir] = true
		}
	}
	var errs []error
	for path := range all {
		// A path that cannot be reached has not been changed.
		_ = top.At(ctx, path, func(n Node) error {
			if n.Mode.IsDir() || n.Mode.IsFile() {
				errs = append(errs, n.Backend.Sync(ctx, n.ID))
			}
			return nil
		})
	}
	return errors.Join(errs...)
}
