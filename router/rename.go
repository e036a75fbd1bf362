package router

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// rename is one call of Rename. The target is nil if the new name is free.
type rename struct {
	*router
	from, to       link
	source, target *node
	mode           backends.RenameMode
	draft          *draft // may be nil
}

func (r *router) Rename(ctx context.Context, dirID backends.ID, name string, newDirID backends.ID, newName string, mode backends.RenameMode) error {
	dir, err := r.directory(dirID)
	if err != nil {
		return err
	}
	newDir, err := r.directory(newDirID)
	if err != nil {
		return err
	}
	switch {
	case newDir.dir.fixed[newName] != nil && mode == backends.RenameNoReplace:
		return syscall.EEXIST
	case dir.dir.fixed[name] != nil, newDir.dir.fixed[newName] != nil:
		return syscall.EBUSY
	case tree.IsTemp(newName):
		return errReserved
	}
	op := rename{router: r, from: link{dir, name}, to: link{newDir, newName}, mode: mode}
	err = op.perform(ctx)
	if errors.Is(err, syscall.EXDEV) {
		r.expectFallback(ctx, op.from, op.to)
	}
	return err
}

func (op *rename) perform(ctx context.Context) error {
	defer op.releaseEnds()
	if err := op.prepare(ctx); err != nil {
		return err
	}
	defer op.draft.discard(ctx)
	if err := op.run(ctx); err != nil {
		return err
	}
	if err := op.rerouteEnds(ctx); err != nil {
		return errors.Join(err, op.revert(context.WithoutCancel(ctx)))
	}
	return nil
}

func (op *rename) releaseEnds() {
	op.put(op.source)
	op.put(op.target)
	op.source, op.target = nil, nil
}

// prepare does the slow part of a move across routes while no directory is
// locked, so that neither a large file nor a route that hangs holds up the other
// route. What it finds may be out of date by the time of run, which looks again.
func (op *rename) prepare(ctx context.Context) error {
	if len(op.rules) == 0 && op.home(op.from.parent) == op.home(op.to.parent) {
		return nil
	}
	defer op.releaseEnds()
	if err := op.check(ctx, op.findLocking); err != nil {
		return err
	}
	if op.source.dir != nil || op.source == op.target || op.mode == backends.RenameExchange {
		return nil
	}
	defer op.source.use().done()
	rt := op.routeFor(op.to.parent, op.to.name, false)
	if op.source.route == rt {
		return nil
	}
	var err error
	op.draft, err = op.newDraft(ctx, op.source.layer, op.to.parent, rt)
	return err
}

// lockBoth is the one place that takes two directories' locks.
func lockBoth(a, b *node) (unlock func()) {
	if a.outer > b.outer {
		a, b = b, a
	}
	a.lock.Lock()
	if a == b {
		return a.lock.Unlock
	}
	b.lock.Lock()
	return func() {
		b.lock.Unlock()
		a.lock.Unlock()
	}
}

func (op *rename) run(ctx context.Context) error {
	defer lockBoth(op.from.parent, op.to.parent)()
	if err := op.check(ctx, op.find); err != nil || op.source == op.target {
		return err
	}
	var err error
	switch {
	case op.mode == backends.RenameExchange:
		err = op.exchange(ctx)
	case op.source.dir != nil:
		err = op.renameDir(ctx)
	default:
		err = op.renameFile(ctx)
	}
	if err == nil {
		op.record(ctx)
	}
	return err
}

// check finds both ends, and refuses what rename(2) would.
func (op *rename) check(ctx context.Context, find func(context.Context, *node, string) (*node, backends.Attr, error)) error {
	var source, target backends.Attr
	var err error
	op.source, source, err = find(ctx, op.from.parent, op.from.name)
	if err != nil {
		return err
	}
	op.target, target, err = find(ctx, op.to.parent, op.to.name)
	if err != nil && !errors.Is(err, syscall.ENOENT) {
		return err
	}
	op.mu.RLock()
	defer op.mu.RUnlock()
	return tree.Rename{
		Mode: op.mode, Source: source.Mode, Target: target.Mode, SameNode: op.source == op.target,
		IntoSource: op.source.holds(op.to.parent), OutOfTarget: op.target != nil && op.target.holds(op.from.parent),
	}.Check()
}

// record follows a finished rename in the table and the feed.
func (op *rename) record(ctx context.Context) {
	exchange := op.mode == backends.RenameExchange
	var rt *route
	op.edit(func() {
		rt = op.source.route
		op.unname(op.source, op.from)
		if op.target != nil {
			op.unname(op.target, op.to)
		}
		op.name(op.source, op.to, true)
		if exchange {
			op.name(op.target, op.from, true)
		}
	})
	op.updateMtime(ctx, op.from.parent, rt)
	op.updateMtime(ctx, op.to.parent, rt)
	var cookie uint64
	if !exchange {
		cookie = cookies.Add(1)
	}
	op.announceAs(ctx, cookie, backends.Removed, op.source, op.from)
	if op.target != nil && op.target.dir == nil && !exchange {
		op.announceAs(ctx, cookie, backends.Removed, op.target, op.to)
	} else if op.target != nil {
		op.announce(ctx, backends.Modified, op.target, link{})
	}
	if exchange {
		op.announce(ctx, backends.Created, op.target, op.from)
	}
	op.announceAs(ctx, cookie, backends.Created, op.source, op.to)
}

// within renames inside one route.
func (r *router) within(ctx context.Context, rt *route, from, to link, mode backends.RenameMode) error {
	dir, err := r.layerIn(ctx, from.parent, rt, false)
	if err != nil {
		return err
	}
	newDir, err := r.layerIn(ctx, to.parent, rt, true)
	if err != nil {
		return err
	}
	return rt.backend.Rename(ctx, dir.id, from.name, newDir.id, to.name, mode)
}

// exchange can be atomic only if one route holds all of both nodes.
func (op *rename) exchange(ctx context.Context) error {
	var rt *route
	for n, at := range map[*node]link{op.source: op.to, op.target: op.from} {
		layers := op.layersOf(n)
		if n.dir != nil {
			var err error
			layers, err = op.allLayers(ctx, n)
			if err != nil {
				return err
			}
		}
		if rt == nil {
			rt = op.routeFor(at.parent, at.name, n.dir != nil)
		}
		if len(layers) != 1 || layers[0].route != rt || op.routeFor(at.parent, at.name, n.dir != nil) != rt {
			return syscall.EXDEV
		}
	}
	return op.within(ctx, rt, op.from, op.to, op.mode)
}

func (op *rename) renameFile(ctx context.Context) error {
	rt := op.routeFor(op.to.parent, op.to.name, false)
	if op.target != nil && op.layersOf(op.target)[0].info.ReadOnly {
		return syscall.EROFS
	}
	var err error
	if op.layersOf(op.source)[0].route == rt {
		err = op.within(ctx, rt, op.from, op.to, op.mode)
	} else {
		err = op.move(ctx, op.source, op.from, rt, op.to, op.mode, op.draft)
	}
	// A target kept by another route, under earlier rules, is now covered.
	if err == nil && op.target != nil && op.layersOf(op.target)[0].route != rt {
		err = op.removeFile(ctx, op.target, op.to)
	}
	return err
}

// renameDir renames each layer, the main one last. A crash in between shows
// the entries divided between the two names, and loses none.
func (op *rename) renameDir(ctx context.Context) error {
	layers, err := op.orderedLayers(ctx, op.source)
	if err != nil {
		return err
	}
	home := op.home(op.to.parent)
	if op.routeFor(op.from.parent, op.from.name, true) != op.routeFor(op.to.parent, op.to.name, true) ||
		slices.ContainsFunc(layers, func(l layer) bool { return !l.IsRule() && l.route != home }) {
		return syscall.EXDEV
	}
	if err := op.clearTarget(ctx, layers); err != nil {
		return err
	}
	for i, l := range layers {
		if err := op.within(ctx, l.route, op.from, op.to, op.mode); err != nil {
			for _, done := range layers[:i] {
				err = errors.Join(err, op.within(context.WithoutCancel(ctx), done.route, op.to, op.from, backends.RenameNoReplace))
			}
			return err
		}
	}
	return nil
}

// clearTarget removes the layers of the target that the source's main one will
// not replace.
func (op *rename) clearTarget(ctx context.Context, source []layer) error {
	if op.target == nil {
		return nil
	}
	layers, err := op.emptyLayers(ctx, op.target)
	if err != nil {
		return err
	}
	for _, l := range layers {
		if l.route == source[len(source)-1].route {
			continue
		}
		if err := op.removeLayer(ctx, op.target, l, op.to); err != nil {
			return err
		}
	}
	return nil
}
