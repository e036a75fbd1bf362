package router

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// rerouteEnds reroutes the directories that a rename has moved.
func (op *rename) rerouteEnds(ctx context.Context) error {
	err := op.reroute(ctx, op.source)
	if err == nil && op.mode == backends.RenameExchange {
		err = op.reroute(ctx, op.target)
	}
	return err
}

// revert takes back a rename after which some entry could not be rerouted.
func (op *rename) revert(ctx context.Context) error {
	back := rename{router: op.router, from: op.to, to: op.from, mode: backends.RenameNoReplace}
	if op.mode == backends.RenameExchange {
		back.mode = op.mode
	}
	defer back.releaseEnds()
	if err := back.run(ctx); err != nil {
		return fmt.Errorf("the directory stays at its new name: %w", err)
	}
	// What cannot go back to its route is still found where it is.
	_ = back.rerouteEnds(ctx)
	if op.target == nil || op.mode == backends.RenameExchange {
		return nil
	}
	// The empty directory that was replaced comes back as another, of which the
	// kernel has to hear.
	attr, err := tree.Copy(context.Background(), op.router, op.target.outer, op.router, op.to.parent.outer, op.to.name)
	if err == nil {
		op.Forget(attr.ID, 1)
	}
	return err
}

// reroute follows a directory's rename, which changes what an anchored rule
// takes. Entries leave a rule that no longer takes them, and none stays in, say,
// memory when its new path promises a disk. It ends at one that cannot be moved.
func (r *router) reroute(ctx context.Context, dir *node) error {
	if dir.dir == nil || !slices.ContainsFunc(r.rules, (*route).Anchored) {
		return nil
	}
	layers, err := r.allLayers(ctx, dir)
	if err != nil {
		return err
	}
	for _, l := range layers {
		if !l.Anchored() && !r.needsPersistence(r.path(dir), l.route) {
			continue
		}
		if err := r.rerouteLayer(ctx, dir, l.route); err != nil {
			return err
		}
	}
	return nil
}

// needsPersistence reports whether an anchored rule may promise to keep something
// below dir that a route would lose.
func (r *router) needsPersistence(dir string, than *route) bool {
	return !than.info.Persistent && slices.ContainsFunc(r.rules, func(rule *route) bool {
		return rule.info.Persistent && rule.Anchored() && rule.MayTakeBelow(dir)
	})
}

func (r *router) rerouteLayer(ctx context.Context, dir *node, from *route) error {
	l, err := r.layerIn(ctx, dir, from, false)
	if err != nil {
		return unlessAbsent(err)
	}
	entries, err := r.listLayer(ctx, l)
	if err != nil {
		return unlessAbsent(err)
	}
	for _, e := range entries {
		to := r.routeFor(dir, e.Name, e.Type.IsDir())
		if !from.Anchored() && !to.info.Persistent {
			to = from
		}
		if to == from && (!e.Type.IsDir() || !r.needsPersistence(tree.Join(r.path(dir), e.Name), from)) {
			continue
		}
		child, err := r.rerouteEntry(ctx, link{dir, e.Name}, from, to)
		if err == nil && child != nil && child.dir != nil {
			err = r.rerouteLayer(ctx, child, from)
		}
		r.put(child)
		if err != nil {
			return err
		}
	}
	return nil
}

// rerouteEntry puts one entry into a route, and returns it referenced. That is
// nil if it has gone meanwhile.
func (r *router) rerouteEntry(ctx context.Context, at link, from, to *route) (*node, error) {
	at.parent.lock.Lock()
	defer at.parent.lock.Unlock()
	n, _, err := r.find(ctx, at.parent, at.name)
	if err != nil {
		return nil, unlessAbsent(err)
	}
	if n.dir != nil {
		_, err = r.layerIn(ctx, n, to, true)
	} else if r.layersOf(n)[0].route == from && to != from {
		err = r.move(ctx, n, at, to, at, backends.RenameNoReplace, nil)
	}
	// A file with hard links stays where it is, if it is as safe there.
	mayStay := errors.Is(err, syscall.EXDEV) && (from.info.Persistent || !to.info.Persistent)
	if err != nil && !mayStay {
		return n, backends.Errorf(backends.Errno(err), "route %s cannot take %s: %w", to, r.path(n), err)
	}
	return n, nil
}

func unlessAbsent(err error) error {
	if errors.Is(err, syscall.ENOENT) {
		return nil
	}
	return err
}
