package tree

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// What "changed" means.
//
// A node has changed if it is not the [Same]: it has another type, mode or
// content, or differs in one of the [Aspects] that the caller asks for. Times,
// inode numbers and link counts never count, and a directory's entries are
// changes of their own. So a file that was saved again with the same bytes has
// not changed.
//
// A [Stamp] tells, without reading a node, that it may have changed. It is for
// deciding what to read, and for the last check before overwriting.

// Aspects names what counts besides type, mode and content.
type Aspects uint8

// The aspects, which combine.
const (
	Owner  Aspects = 1 << iota
	Xattrs         // but for "security." ones, which the host gives to every file
)

// Same reports whether two nodes, which may be in two trees, hold the same.
func Same(ctx context.Context, a, b Node, aspects Aspects) (bool, error) {
	switch {
	case !a.Exists() || !b.Exists():
		return a.Exists() == b.Exists(), nil
	case a.Mode != b.Mode && !a.Mode.IsSymlink(): // whose permissions mean nothing
		return false, nil
	}
	if same, err := SameAspects(ctx, a, b, aspects); !same || err != nil {
		return false, err
	}
	return SameContent(ctx, a, b)
}

// SameAspects compares only the aspects.
func SameAspects(ctx context.Context, a, b Node, aspects Aspects) (bool, error) {
	if aspects&Owner != 0 && (a.UID != b.UID || a.GID != b.GID) {
		return false, nil
	}
	if aspects&Xattrs == 0 {
		return true, nil
	}
	first, firstErr := a.ownXattrs(ctx)
	second, secondErr := b.ownXattrs(ctx)
	return maps.Equal(first, second), errors.Join(firstErr, secondErr)
}

func (n Node) ownXattrs(ctx context.Context) (map[string]string, error) {
	xattrs, err := n.Xattrs(ctx)
	maps.DeleteFunc(xattrs, func(name, _ string) bool { return isHostXattr(name) })
	return xattrs, err
}

func isHostXattr(name string) bool { return strings.HasPrefix(name, "security.") }

// SameContent compares only the type, and the bytes, target or device number.
func SameContent(ctx context.Context, a, b Node) (bool, error) {
	switch {
	case a.Mode.Type() != b.Mode.Type(), a.Rdev != b.Rdev:
		return false, nil
	case a.Mode.IsSymlink():
		first, firstErr := a.Backend.Readlink(ctx, a.ID)
		second, secondErr := b.Backend.Readlink(ctx, b.ID)
		return first == second, errors.Join(firstErr, secondErr)
	case a.Mode.IsFile() && a.Size != b.Size:
		return false, nil
	case a.Mode.IsFile():
		return sameBytes(ctx, a, b)
	}
	return true, nil
}

func sameBytes(ctx context.Context, a, b Node) (bool, error) {
	size := min(a.Size, 256<<10)
	first, second := make([]byte, size), make([]byte, size)
	// What is a hole in both is skipped.
	for off := int64(0); off < a.Size; off = min(a.nextData(ctx, off+size), b.nextData(ctx, off+size)) {
		n, firstErr := a.Backend.ReadAt(ctx, a.ID, first, off)
		m, secondErr := b.Backend.ReadAt(ctx, b.ID, second, off)
		if err := errors.Join(firstErr, secondErr, ctx.Err()); err != nil || !bytes.Equal(first[:n], second[:m]) {
			return false, err
		}
	}
	return true, nil
}

// nextData returns where to go on reading. After an error that is off itself.
func (n Node) nextData(ctx context.Context, off int64) int64 {
	if off >= n.Size {
		return off
	}
	start, _, err := NextData(ctx, n.Backend, n.ID, off)
	if errors.Is(err, syscall.ENXIO) {
		return n.Size
	}
	return max(start, off)
}

// Stamp is the attributes that change when a node does. The zero value stands
// for no node. Its JSON form is part of the overlay's format.
type Stamp struct {
	Mode  backends.Mode `json:"mode"`
	Size  int64         `json:"size,omitempty"`
	Mtime int64         `json:"mtime,omitempty"`
	Ctime int64         `json:"ctime,omitempty"`
}

// StampOf returns a node's stamp. A directory's is its mode alone.
func StampOf(attr backends.Attr) Stamp {
	if attr.Mode == 0 || attr.Mode.IsDir() {
		return Stamp{Mode: attr.Mode}
	}
	s := Stamp{Mode: attr.Mode, Size: attr.Size, Mtime: attr.Mtime.UnixNano()}
	if attr.Nlink == 1 { // else it changes whenever another name comes or goes
		s.Ctime = attr.Ctime.UnixNano()
	}
	return s
}

// Matches reports whether nothing says that the node has changed.
func (s Stamp) Matches(now Stamp) bool {
	if s.Ctime == 0 || now.Ctime == 0 {
		s.Ctime = now.Ctime
	}
	return s == now
}
