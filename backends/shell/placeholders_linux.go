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

// firstPlaceholder starts a range of IDs and inode numbers that no route has.
const firstPlaceholder backends.ID = 0xFD << 56

// placeholders gives the kernel something to mount the host's directories on:
// empty, read-only nodes that a lookup finds and no listing or store has.
//
// Every process gets them, not just a sandbox's. The kernel keeps one entry for
// a name, and drops the mounts on it if a lookup ever gives another answer.
type placeholders struct {
	backends.Backend
	// store is the bottom of the stack, where a lookup is nobody's denied attempt.
	store   backends.Backend
	locator backends.Locator

	nodes  []*placeholder // by ID; parents come first
	byPath map[string]*placeholder
	names  map[string]bool // spares other lookups the finding of their path
}

type placeholder struct {
	point
	attr backends.Attr
	// parent marks a directory that only leads to a mount point, and that the
	// workspace may therefore have itself.
	parent bool
}

func newPlaceholders(inner backends.Backend, points []point) (*placeholders, error) {
	locator, ok := backends.As[backends.Locator](inner)
	if !ok {
		return nil, errors.New("it needs to know paths: wrap the backend in a router first")
	}
	p := &placeholders{Backend: inner, store: inner, locator: locator, byPath: map[string]*placeholder{}, names: map[string]bool{}}
	for w, ok := inner.(backends.Wrapper); ok; w, ok = p.store.(backends.Wrapper) {
		p.store = w.Unwrap()
	}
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
	id, now := firstPlaceholder+backends.ID(len(p.nodes)), time.Now().Round(0)
	n := &placeholder{point: pt, parent: parent, attr: backends.Attr{
		ID: id, Ino: uint64(id), Mode: pt.typ | 0o755, Nlink: 1, UID: uint32(os.Getuid()), GID: uint32(os.Getgid()),
		Atime: now, Mtime: now, Ctime: now, Version: 1,
	}}
	if pt.typ.IsSymlink() {
		n.attr.Size = int64(len(pt.target))
	}
	p.nodes, p.byPath[pt.path], p.names[path.Base(pt.path)] = append(p.nodes, n), n, true
}

func (p *placeholders) Unwrap() backends.Backend { return p.Backend }

// node returns the placeholder that has an ID, if any.
func (p *placeholders) node(id backends.ID) *placeholder {
	if i := id - firstPlaceholder; i < backends.ID(len(p.nodes)) {
		return p.nodes[i]
	}
	return nil
}

// at returns the placeholder for a name in a directory, if any.
func (p *placeholders) at(dir backends.ID, name string) *placeholder {
	if !p.names[name] {
		return nil
	}
	if n := p.node(dir); n != nil {
		return p.byPath[path.Join(n.path, name)]
	}
	if place := p.locator.Locate(dir); len(place.Paths) > 0 && !place.Unlinked {
		return p.byPath[path.Join(place.Paths[0], name)]
	}
	return nil
}

func (p *placeholders) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	n := p.at(dir, name)
	if p.node(dir) != nil {
		if n == nil {
			return backends.Attr{}, syscall.ENOENT
		}
		return n.attr, nil
	}
	if n == nil {
		return p.Backend.Lookup(ctx, dir, name)
	}
	if _, kernel := backends.CallerOf(ctx); !kernel {
		return p.Backend.Lookup(ctx, dir, name)
	}
	if _, err := p.stored(ctx, n.path); err == nil {
		if attr, err := p.Backend.Lookup(ctx, dir, name); err == nil {
			return attr, nil
		}
	}
	return n.attr, nil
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

// vacant refuses to put a node at a name that the sandbox needs.
func (p *placeholders) vacant(dir backends.ID, name string, mkdir bool) error {
	if err := p.mutable(dir); err != nil {
		return err
	}
	if n := p.at(dir, name); n != nil && (!n.parent || !mkdir) {
		return n.refusal()
	}
	return nil
}

// mutable refuses to change a placeholder.
func (p *placeholders) mutable(id backends.ID) error {
	if n := p.node(id); n != nil {
		return n.refusal()
	}
	return nil
}

func (n *placeholder) refusal() error {
	return backends.Errorf(syscall.EROFS, "%s is where the sandbox shows the host's files: use another path, such as /project%[1]s", n.path)
}
