package shell

import (
	"context"
	"errors"
	"os"
	"path"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// placeholders gives the kernel something to mount the host's directories on:
// empty, read-only nodes that a lookup finds and no listing or store has.
//
// Every process gets them, not just a sandbox's. The kernel keeps one entry for
// a name, and drops the mounts on it if a lookup ever gives another answer.
type placeholders struct {
	*tree.Graft
	// store is the bottom of the stack, where a lookup is nobody's denied attempt.
	store backends.Backend

	nodes  []*placeholder // parents come first
	byPath map[string]*placeholder
	names  map[string]bool // spares other lookups the finding of their path
}

// placeholder is a tree of one empty node.
type placeholder struct {
	tree.MadeUp
	point
	branch  *tree.Branch
	attr    backends.Attr
	refusal error
	// parent marks a directory that only leads to a mount point, and that the
	// workspace may therefore have itself.
	parent bool
}

func newPlaceholders(inner backends.Backend, points []point) (*placeholders, error) {
	if _, ok := backends.As[backends.Locator](inner); !ok {
		return nil, errors.New("it needs to know paths: wrap the backend in a router first")
	}
	p := &placeholders{Graft: tree.NewGraft(inner, tree.PlaceholderIDs), store: tree.Innermost(inner), byPath: map[string]*placeholder{}, names: map[string]bool{}}
	p.Reserved = p.reserved
	for _, pt := range points {
		p.add(pt, false)
	}
	return p, nil
}

func (p *placeholders) add(pt point, parent bool) {
	if pt.path == "/" || p.byPath[pt.path] != nil {
		return
	}
	p.add(point{path: path.Dir(pt.path), typ: backends.TypeDir}, true)
	now := time.Now().Round(0)
	refusal := backends.Errorf(syscall.EROFS, "%s is where the sandbox shows the host's files: use another path, such as /project%[1]s", pt.path)
	n := &placeholder{MadeUp: tree.NewMadeUp("placeholder", refusal), point: pt, refusal: refusal, parent: parent, attr: backends.Attr{
		ID: backends.Root, Ino: 1, Mode: pt.typ | 0o755, Nlink: 1, UID: uint32(os.Getuid()), GID: uint32(os.Getgid()),
		Atime: now, Mtime: now, Ctime: now, Version: 1,
	}}
	if pt.typ.IsSymlink() {
		n.attr.Size = int64(len(pt.target))
	}
	n.branch = p.Attach(pt.path, n)
	p.nodes = append(p.nodes, n)
	p.byPath[pt.path], p.names[path.Base(pt.path)] = n, true
}

// at returns the placeholder for a name in a directory, if any.
func (p *placeholders) at(dir backends.ID, name string) *placeholder {
	if !p.names[name] {
		return nil
	}
	if place := p.Locate(dir); len(place.Paths) > 0 && !place.Unlinked {
		return p.byPath[path.Join(place.Paths[0], name)]
	}
	return nil
}

func (p *placeholders) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	n := p.at(dir, name)
	if _, kernel := backends.CallerOf(ctx); n == nil || !kernel {
		return p.Graft.Lookup(ctx, dir, name)
	}
	if _, err := p.stored(ctx, n.path); err == nil {
		if attr, err := p.Graft.Lookup(ctx, dir, name); err == nil {
			return attr, nil
		}
	}
	return n.branch.Enter(ctx)
}

// stored returns the attributes of what the workspace itself has at a path.
func (p *placeholders) stored(ctx context.Context, path string) (backends.Attr, error) {
	attr, err := tree.Resolve(ctx, p.store, path)
	if err == nil {
		p.store.Forget(attr.ID, 1)
	}
	return attr, err
}

// collision fails if a mount would hide something that the workspace has.
func (p *placeholders) collision(ctx context.Context) error {
	for _, n := range p.nodes {
		if attr, err := p.stored(ctx, n.path); err == nil && (!n.parent || !attr.Mode.IsDir()) {
			return backends.Errorf(syscall.EEXIST, "the workspace has its own %s, which the host's would hide: "+
				"move it, or put its route under a prefix such as /project/", n.path)
		}
	}
	return nil
}

// reserved keeps the names that the sandbox needs. What the workspace has under
// such a name may go, as that is how a collision is mended.
func (p *placeholders) reserved(ctx context.Context, dir backends.ID, name string, change tree.NameChange) error {
	n := p.at(dir, name)
	if n == nil || n.parent && change == tree.AddDirName {
		return nil
	}
	if change == tree.AddName || change == tree.AddDirName {
		return n.refusal
	}
	attr, err := p.stored(ctx, n.path)
	// A directory would take the placeholders that the kernel has below it along.
	if err != nil || change == tree.MoveName && n.parent && attr.Mode.IsDir() {
		return n.refusal
	}
	return nil
}

func (n *placeholder) Stat(context.Context, backends.ID) (backends.Attr, error) { return n.attr, nil }

func (n *placeholder) List(context.Context, backends.ID) ([]backends.Entry, error) { return nil, nil }

func (n *placeholder) Lookup(context.Context, backends.ID, string) (backends.Attr, error) {
	return backends.Attr{}, syscall.ENOENT
}

func (n *placeholder) ReadAt(context.Context, backends.ID, []byte, int64) (int, error) {
	return 0, tree.CheckFile(n.typ)
}

func (n *placeholder) Readlink(context.Context, backends.ID) (string, error) {
	if !n.typ.IsSymlink() {
		return "", syscall.EINVAL
	}
	return n.target, nil
}
