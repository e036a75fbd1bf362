package policy

import (
	"context"
	"fmt"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// The calls in this file change which path leads to a node, and so which rules
// bind it. None of them may leave a node more open than it was.

// Create also makes the directories on the way to what may be written.
func (g *guard) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (backends.Attr, error) {
	g = g.as(ctx)
	content, release, err := tree.Receive(ctx, g.Backend, dir, name, n.Content)
	if err != nil {
		return backends.Attr{}, err
	}
	defer release()
	n.Content = content
	held, err := g.lock(ctx, slot{dir, name})
	if err != nil {
		return backends.Attr{}, err
	}
	defer held.Unlock()
	if at := held.Paths[0]; !n.Mode.IsDir() || !g.leads(Write, at) {
		if err := g.mayPlace(ctx, at, n.Mode); err != nil {
			return backends.Attr{}, err
		}
	}
	return g.Backend.Create(ctx, dir, name, n)
}

// mayPlace refuses to put a node of the given type at a path.
func (g *guard) mayPlace(ctx context.Context, at string, mode backends.Mode) error {
	if !g.allows(Write, at) {
		return g.deny(ctx, Write, at)
	}
	if mode.IsSymlink() {
		if rule := g.policy.guardsBelow(g.opts.Alias(at)); rule != nil {
			return g.refuse(ctx, Write, at, fmt.Sprintf("a symlink there would get around the rule %q", rule.Rule))
		}
	}
	return nil
}

// Link gives a node only names that have the same rights as those it has.
func (g *guard) Link(ctx context.Context, id, dir backends.ID, name string) (backends.Attr, error) {
	g = g.as(ctx)
	attr, err := g.Stat(ctx, id)
	if err != nil {
		return backends.Attr{}, err
	}
	held, err := g.locks.Lock(ctx, func() (tree.Scope, error) {
		at, err := g.entry(dir, name)
		return tree.Scope{Paths: append([]string{at}, g.locator.Locate(id).Paths...)}, err
	})
	if err != nil {
		return backends.Attr{}, err
	}
	defer held.Unlock()
	at := held.Paths[0]
	if err := g.mayPlace(ctx, at, attr.Mode); err != nil {
		return backends.Attr{}, err
	}
	if err := g.check(ctx, Write, id); err != nil {
		return backends.Attr{}, err
	}
	if g.allows(Read, at) {
		err = g.check(ctx, Read, id)
	} else if g.readable(id) {
		err = g.refuse(ctx, Write, at, whyLinked)
	}
	if err != nil {
		return backends.Attr{}, err
	}
	return g.Backend.Link(ctx, id, dir, name)
}

const whyLinked = "it may not be read, and another hard link to the file may"

func (g *guard) Unlink(ctx context.Context, dir backends.ID, name string) error {
	return g.remove(ctx, slot{dir, name}, g.Backend.Unlink)
}

func (g *guard) Rmdir(ctx context.Context, dir backends.ID, name string) error {
	return g.remove(ctx, slot{dir, name}, g.Backend.Rmdir)
}

func (g *guard) remove(ctx context.Context, s slot, call func(context.Context, backends.ID, string) error) error {
	g = g.as(ctx)
	held, err := g.lock(ctx, s)
	if err != nil {
		return err
	}
	defer held.Unlock()
	if !g.allows(Write, held.Paths[0]) {
		return g.deny(ctx, Write, held.Paths[0])
	}
	return call(ctx, s.dir, s.name)
}

func (g *guard) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	g = g.as(ctx)
	source, target := slot{dir, name}, slot{newDir, newName}
	held, err := g.lock(ctx, source, target)
	if err != nil {
		return err
	}
	defer held.Unlock()
	from, to := held.Paths[0], held.Paths[1]
	if err := g.mayMove(ctx, source, from, to); err != nil {
		return err
	}
	if mode == backends.RenameExchange {
		if err := g.mayMove(ctx, target, to, from); err != nil {
			return err
		}
	}
	return g.Backend.Rename(ctx, dir, name, newDir, newName, mode)
}

// mayMove refuses a move unless the node, and each one below it, could be moved
// by itself.
func (g *guard) mayMove(ctx context.Context, s slot, from, to string) error {
	if g.free(from) && g.free(to) {
		return nil
	}
	for _, at := range []string{from, to} {
		if !g.allows(Write, at) {
			return g.deny(ctx, Write, at)
		}
	}
	attr, err := g.Backend.Lookup(ctx, s.dir, s.name)
	if err != nil {
		return err
	}
	defer g.Forget(attr.ID, 1)
	if err := g.mayPlace(ctx, to, attr.Mode); err != nil {
		return err
	}
	switch was, will := g.listed(from, attr.Mode), g.listed(to, attr.Mode); {
	case will && !was:
		return g.deny(ctx, Read, from)
	case was && !will && linked(attr):
		return g.refuse(ctx, Write, to, whyLinked)
	case !attr.Mode.IsDir():
		return nil
	}
	return g.walk(ctx, attr.ID, func(rel string, dir backends.ID, e backends.Entry) (bool, error) {
		old, moved := tree.Join(from, rel), tree.Join(to, rel)
		ok, err := g.mayCarry(ctx, dir, e, old, moved)
		switch {
		case err != nil || ok:
		case g.approvalOpens(Write, old) || g.approvalOpens(Write, moved) || g.approvalOpens(Read, old):
			err = g.ask(ctx, Write, from)
		default:
			// The path is left out, as it may be one that is not to be seen.
			err = g.refuse(ctx, Write, from, "the rules forbid moving something in it to "+to)
		}
		return !g.free(old) || !g.free(moved), err
	})
}

// mayCarry is mayMove for an entry that goes along with a directory above it.
func (g *guard) mayCarry(ctx context.Context, dir backends.ID, e backends.Entry, from, to string) (bool, error) {
	if !g.allows(Write, from) || !g.allows(Write, to) || e.Type.IsSymlink() && g.policy.guardsBelow(g.opts.Alias(to)) != nil {
		return false, nil
	}
	was, will := g.listed(from, e.Type), g.listed(to, e.Type)
	if !was || will {
		return was == will, nil
	}
	n, err := tree.Dir(g.Backend, dir, "").Child(ctx, e.Name)
	n.Release()
	return !linked(n.Attr), err
}

// free reports whether no rule restricts a path or anything below it.
func (g *guard) free(path string) bool { return g.allowsTree(Read, path) && g.allowsTree(Write, path) }

func linked(attr backends.Attr) bool { return !attr.Mode.IsDir() && attr.Nlink > 1 }

// slot is a name in a directory.
type slot struct {
	dir  backends.ID
	name string
}

// lock holds the paths of the slots, in their order. Two are a rename's.
func (g *guard) lock(ctx context.Context, slots ...slot) (*tree.PathLock, error) {
	return g.locks.Lock(ctx, func() (tree.Scope, error) {
		scope := tree.Scope{Subtrees: len(slots) == 2}
		for _, s := range slots {
			at, err := g.entry(s.dir, s.name)
			if err != nil {
				return tree.Scope{}, err
			}
			scope.Paths = append(scope.Paths, at)
		}
		return scope, nil
	})
}
