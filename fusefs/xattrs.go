//go:build linux

package fusefs

import (
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// storable leaves out the attributes that would mean something to the kernel:
// ACLs, capabilities and security labels. It asks for those on many writes.
func storable(name string) bool {
	return strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "trusted.")
}

func fit(dest []byte, value string) (uint32, fuse.Status) {
	if len(value) > len(dest) {
		return uint32(len(value)), fuse.ERANGE
	}
	return uint32(copy(dest, value)), fuse.OK
}

func (fs *filesystem) GetXAttr(_ <-chan struct{}, h *fuse.InHeader, name string, dest []byte) (uint32, fuse.Status) {
	if !storable(name) {
		return 0, fuse.ENOTSUP
	}
	ctx, id := fs.begin(h)
	all, err := fs.backend.Xattrs(ctx, id)
	if err != nil {
		return 0, fs.status(id, err)
	}
	value, ok := all[name]
	if !ok {
		return 0, fuse.ENODATA
	}
	return fit(dest, value)
}

func (fs *filesystem) ListXAttr(_ <-chan struct{}, h *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	ctx, id := fs.begin(h)
	all, err := fs.backend.Xattrs(ctx, id)
	if err != nil {
		return 0, fs.status(id, err)
	}
	var list strings.Builder
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if strings.HasPrefix(name, "user.") || storable(name) && h.Uid == 0 {
			list.WriteString(name + "\x00")
		}
	}
	return fit(dest, list.String())
}

func (fs *filesystem) SetXAttr(_ <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	if !storable(name) {
		return fuse.ENOTSUP
	}
	ctx, id := fs.begin(&in.InHeader)
	if in.Flags != 0 {
		all, err := fs.backend.Xattrs(ctx, id)
		switch _, exists := all[name]; {
		case err != nil:
			return fs.status(id, err)
		case exists && in.Flags&unix.XATTR_CREATE != 0:
			return fuse.Status(syscall.EEXIST)
		case !exists && in.Flags&unix.XATTR_REPLACE != 0:
			return fuse.ENODATA
		}
	}
	return fs.status(id, fs.backend.SetXattr(ctx, id, name, append([]byte{}, value...)))
}

func (fs *filesystem) RemoveXAttr(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	if !storable(name) {
		return fuse.ENOTSUP
	}
	ctx, id := fs.begin(h)
	return fs.status(id, fs.backend.SetXattr(ctx, id, name, nil))
}
