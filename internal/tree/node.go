package tree

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// Node is a path in a tree, and the referenced node that is there. If none is,
// its attributes are zero.
type Node struct {
	backends.Attr
	Backend backends.Backend
	Path    string
	// Parent is the directory in which [Node.Child] found it.
	Parent backends.ID
}

// Open returns what is at a path from a backend's root, following no symlink.
// The caller releases it.
func Open(ctx context.Context, b backends.Backend, path string) (Node, error) {
	attr, err := Present(Resolve(ctx, b, path))
	return Node{Attr: attr, Backend: b, Path: path}, err
}

// Present turns the absence of an entry into zero attributes.
func Present(attr backends.Attr, err error) (backends.Attr, error) {
	if IsAbsent(err) {
		return backends.Attr{}, nil
	}
	return attr, err
}

// IsAbsent reports whether an error says that there is no such entry.
func IsAbsent(err error) bool {
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR)
}

// IsTemp reports whether a name is that of a half-made file.
func IsTemp(name string) bool { return strings.HasPrefix(name, backends.TempPrefix) }

// Exists reports whether a node is there.
func (n Node) Exists() bool { return n.Mode != 0 }

// Name returns the last name in the path.
func (n Node) Name() string {
	_, name := Split(n.Path)
	return name
}

// Release gives back the reference, if there is one.
func (n Node) Release() {
	if n.ID != 0 {
		n.Backend.Forget(n.ID, 1)
	}
}

// Child returns what is at a name in n. The caller releases it.
func (n Node) Child(ctx context.Context, name string) (Node, error) {
	child := Node{Backend: n.Backend, Path: Join(n.Path, name), Parent: n.ID}
	if !n.Mode.IsDir() {
		return child, nil
	}
	attr, err := Present(n.Backend.Lookup(ctx, n.ID, name))
	if err == nil {
		child.Attr = attr
	}
	return child, err
}

// At calls f with what is at a path that is n's own, or lies below it.
func (n Node) At(ctx context.Context, path string, f func(Node) error) error {
	if path == n.Path {
		return f(n)
	}
	name, _, _ := strings.Cut(strings.TrimPrefix(path[len(n.Path):], "/"), "/")
	child, err := n.Child(ctx, name)
	if err != nil {
		return err
	}
	defer child.Release()
	return child.At(ctx, path, f)
}

// Entries lists n by name. What is not a directory, or no longer there, has none.
func (n Node) Entries(ctx context.Context) ([]backends.Entry, error) {
	if !n.Mode.IsDir() {
		return nil, nil
	}
	entries, err := n.Backend.List(ctx, n.ID)
	if IsAbsent(err) {
		return nil, nil
	}
	slices.SortFunc(entries, func(a, b backends.Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, err
}

// Xattrs returns n's extended attributes. A backend that holds none has none.
func (n Node) Xattrs(ctx context.Context) (map[string]string, error) {
	xattrs, err := n.Backend.Xattrs(ctx, n.ID)
	if errors.Is(err, syscall.ENOTSUP) {
		return nil, nil
	}
	return xattrs, err
}

// Content returns a file's bytes, or a symlink's target. Beyond limit it fails
// with EFBIG. Other nodes have none.
func (n Node) Content(ctx context.Context, limit int64) ([]byte, error) {
	switch {
	case n.Mode.IsSymlink():
		target, err := n.Backend.Readlink(ctx, n.ID)
		return []byte(target), err
	case !n.Mode.IsFile():
		return nil, nil
	case n.Size > limit:
		return nil, syscall.EFBIG
	}
	return io.ReadAll(io.LimitReader(NewReader(ctx, n.Backend, n.ID), limit))
}

// EachBlock reads a file through buf, up to the size that n has, and skips its holes.
func (n Node) EachBlock(ctx context.Context, buf []byte, visit func(data []byte, off int64) error) error {
	for off, end := int64(0), int64(0); off < n.Size && ctx.Err() == nil; {
		var err error
		if off >= end {
			off, end, err = NextData(ctx, n.Backend, n.ID, off)
		}
		if errors.Is(err, syscall.ENXIO) {
			return nil
		} else if err != nil {
			return err
		}
		count, err := n.Backend.ReadAt(ctx, n.ID, buf[:min(int64(len(buf)), end-off)], off)
		if err != nil || count == 0 {
			return err
		}
		if err := visit(buf[:count], off); err != nil {
			return err
		}
		off += int64(count)
	}
	return ctx.Err()
}

// Remove takes n's name from its parent. A directory must be empty. A name that
// is gone already is no error.
func (n Node) Remove(ctx context.Context) error {
	remove := n.Backend.Unlink
	if n.Mode.IsDir() {
		remove = n.Backend.Rmdir
	}
	if err := remove(ctx, n.Parent, n.Name()); !errors.Is(err, syscall.ENOENT) {
		return err
	}
	return nil
}
