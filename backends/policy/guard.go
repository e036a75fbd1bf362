package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// Options configure the wrapper.
type Options struct {
	// Denied, if set, hears of each refused call, with its context. op is "read",
	// "write", or "access" where the kernel looked a name up for either. It must
	// not block or call the backend.
	Denied func(ctx context.Context, op, path string)
	// Alias, if set, returns the path whose rules decide on a given one. It
	// lets a copy of the workspace that lies inside it obey the same rules.
	// The top of the copy, and the directories on the way there, map to "/".
	Alias func(path string) string
}

// guard embeds the backend for the calls that need no permission: those that
// only describe or release a node that a permitted call has handed out.
type guard struct {
	backends.Backend
	policy  *Policy
	locator backends.Locator
	opts    Options
	// locks keeps a path's meaning fixed from a check to the change it permits.
	// Without it, a file could be made in a directory just found fit to move.
	locks *tree.PathLocks
	// approved is the guard for approved calls, if a rule asks.
	approved *guard
}

var (
	_ backends.Wrapper  = (*guard)(nil)
	_ backends.Guard    = (*guard)(nil)
	_ tree.SubtreeGuard = (*guard)(nil)
	_ tree.LookupGuard  = (*guard)(nil)
	_ backends.Sparse   = (*guard)(nil)
	_ backends.Finder   = (*guard)(nil)
)

// New returns inner under a policy, or inner itself if the policy is nil. inner
// must be or wrap a [backends.Locator], such as a router.
func New(inner backends.Backend, p *Policy, opts Options) (backends.Backend, error) {
	if p == nil {
		return inner, nil
	}
	locator, ok := backends.As[backends.Locator](inner)
	if !ok {
		return nil, errors.New("a policy needs to know paths: wrap the backend in a router first")
	}
	if opts.Alias == nil {
		opts.Alias = func(path string) string { return path }
	}
	g := &guard{Backend: inner, policy: p, locator: locator, opts: opts, locks: new(tree.PathLocks)}
	if p.approved != nil {
		approved := *g
		approved.policy, g.approved = p.approved, &approved
	}
	return g, nil
}

func (g *guard) Unwrap() backends.Backend { return g.Backend }

func (g *guard) allows(op Op, path string) bool { return g.policy.allows(op, g.opts.Alias(path)) }
func (g *guard) leads(op Op, dir string) bool   { return g.policy.leads(op, g.opts.Alias(dir)) }

func (g *guard) allowsTree(op Op, dir string) bool {
	return g.policy.allowsTree(op, g.opts.Alias(dir))
}

// listable reports whether a directory can be listed, if only in part.
func (g *guard) listable(dir string) bool { return dir == "/" || g.leads(Read, dir) }

// listed reports whether a node shows in its directory's listing.
func (g *guard) listed(path string, mode backends.Mode) bool {
	if mode.IsDir() {
		return g.listable(path)
	}
	return g.allows(Read, path)
}

// paths returns every known path of a node. All of them have to allow a call.
func (g *guard) paths(id backends.ID) ([]string, error) {
	paths := g.locator.Locate(id).Paths
	if len(paths) == 0 {
		return nil, syscall.ESTALE
	}
	return paths, nil
}

// entry returns the path of a name in a directory, which has just one path.
func (g *guard) entry(dir backends.ID, name string) (string, error) {
	paths, err := g.paths(dir)
	if err != nil {
		return "", err
	}
	return tree.Join(paths[0], name), nil
}

// check refuses op on a node unless each of its paths allows it.
func (g *guard) check(ctx context.Context, op Op, id backends.ID) error {
	paths, err := g.paths(id)
	for _, path := range paths {
		if !g.allows(op, path) {
			return g.deny(ctx, op, path)
		}
	}
	return err
}

// deny refuses a call on a path that the rules do not allow.
func (g *guard) deny(ctx context.Context, op Op, path string) error {
	if g.approvalOpens(op, path) {
		return g.ask(ctx, op, path)
	}
	why := "no rule allows it, and the default policy is deny"
	if rule := g.policy.decider(op, g.opts.Alias(path)); rule != nil {
		why = fmt.Sprintf("the rule %q forbids it", rule.Rule)
	}
	return g.refuse(ctx, op, path, why)
}

func (g *guard) refuse(ctx context.Context, op Op, path, why string) error {
	if g.opts.Denied != nil {
		g.opts.Denied(ctx, op.String(), path)
	}
	return backends.Errorf(syscall.EACCES, "permission denied for %s on %s: %s", op, path, why)
}

func (g *guard) Access(ctx context.Context, id backends.ID, read, write bool) error {
	g = g.as(ctx)
	if write {
		if err := g.check(ctx, Write, id); err != nil {
			return err
		}
	}
	if !read || g.readable(id) {
		return nil
	}
	if attr, err := g.Stat(ctx, id); err == nil && attr.Mode.IsDir() {
		_, err := g.listing(ctx, id)
		return err
	}
	return g.check(ctx, Read, id)
}

// LookupDecides holds if no rule tells reading from writing, or one caller from another.
func (g *guard) LookupDecides() bool {
	return !slices.ContainsFunc(g.policy.rules, func(rule compiled) bool { return rule.Ops != Read|Write || rule.Ask })
}

// AccessBelow fails with EACCES if a directory or anything in it is unlisted or
// may not be written, so that a recursive delete can refuse before it starts.
func (g *guard) AccessBelow(ctx context.Context, dir backends.ID) error {
	g = g.as(ctx)
	if err := g.check(ctx, Write, dir); err != nil {
		return err
	}
	paths, err := g.paths(dir)
	if err != nil {
		return err
	}
	top := paths[0]
	return g.walk(ctx, dir, func(rel string, _ backends.ID, e backends.Entry) (bool, error) {
		at := tree.Join(top, rel)
		removable := func(g *guard) bool { return g.allows(Write, at) && g.listed(at, e.Type) }
		switch {
		case removable(g):
		case g.approved != nil && removable(g.approved):
			return false, g.ask(ctx, Write, top)
		default:
			return false, g.refuse(ctx, Write, top, "the rules protect something in it")
		}
		return !g.allowsTree(Write, at) || !g.allowsTree(Read, at), nil
	})
}

// visitor is shown an entry of dir, and says whether to walk into it.
type visitor func(rel string, dir backends.ID, e backends.Entry) (descend bool, err error)

// walk visits what is below top, whatever the rules say, up to the first error.
func (g *guard) walk(ctx context.Context, top backends.ID, visit visitor) error {
	var stop error
	err := tree.Walker{Select: func(dir tree.Node, e backends.Entry) (descend bool) {
		if stop == nil {
			descend, stop = visit(tree.Join(dir.Path, e.Name), dir.ID, e)
		}
		return stop == nil && descend && e.Type.IsDir()
	}}.Walk(ctx, tree.Dir(g.Backend, top, ""))
	return cmp.Or(stop, err)
}
