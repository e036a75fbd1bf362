//go:build linux

package fusefs

import (
	"context"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// Open is needed only where rules may refuse it: cached pages are read without
// asking, so that is the one moment to say no.
func (fs *filesystem) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if fs.guard == nil {
		return fuse.ENOSYS // do not ask again
	}
	ctx, id := fs.begin(&in.InHeader)
	out.OpenFlags = fs.openFlags(id)
	if fs.helpers.replayOf(in.Pid) != nil {
		return fuse.OK
	}
	access := in.Flags & syscall.O_ACCMODE
	return fs.status(id, fs.guard.Access(ctx, id, access != syscall.O_WRONLY, access != syscall.O_RDONLY))
}

func (fs *filesystem) openFlags(id backends.ID) uint32 {
	if fs.info.SyncOnClose && fs.place(id).Info.SyncOnClose {
		return fuse.FOPEN_KEEP_CACHE
	}
	return fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH
}

func (fs *filesystem) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	ctx, id := fs.begin(&in.InHeader)
	if fs.isRemote(id) && in.Flags&syscall.O_DIRECT == 0 {
		fs.loop.cancelIfOrphaned(in.Unique)
	}
	used := fs.cached(id, false).used
	var n int
	var endsSuccessor bool
	err := fs.onFile(ctx, id, othersRead, !used || in.Offset == 0, func(file backends.ID) (err error) {
		n, err = fs.backend.ReadAt(ctx, file, buf, int64(in.Offset))
		endsSuccessor = file != id && n < len(buf)
		if file != id && used && in.Offset == 0 && n == len(buf) {
			fs.dropPages(id, int64(n)) // which may be the lost file's
		}
		return err
	})
	if err != nil {
		return nil, fs.status(id, err)
	}
	// The kernel learns a smaller size from a short read, unless the node was invalidated
	// meanwhile: then it pads the file with zeros. So the first read, which is a read-ahead,
	// fails. The kernel repeats it, and by then the node has a successor and is left alone.
	if endsSuccessor && !used && in.Flags&syscall.O_DIRECT == 0 {
		return nil, fuse.Status(syscall.ESTALE)
	}
	return fuse.ReadResultData(buf[:n]), fuse.OK
}

func (fs *filesystem) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	ctx, id := fs.begin(&in.InHeader)
	mode := fs.cached(id, true).mode
	if in.WriteFlags&fuse.WRITE_KILL_SUIDGID != 0 {
		if err := fs.dropPrivileges(ctx, id, mode); err != nil {
			return 0, fs.status(id, err)
		}
	}
	if in.Flags&syscall.O_APPEND != 0 && in.WriteFlags&fuse.WRITE_CACHE == 0 {
		err := fs.onFile(ctx, id, othersWrite, true, func(file backends.ID) error {
			off, err := fs.backend.Append(ctx, file, data)
			// The kernel's idea of the end is out of date if another door appended.
			if err == nil && (off != int64(in.Offset) || file != id) {
				fs.outdate(id)
				fs.outdate(file)
			}
			return err
		})
		return uint32(len(data)), fs.status(id, err)
	}
	n, err := fs.backend.WriteAt(ctx, id, data, int64(in.Offset))
	if n > 0 && in.WriteFlags&fuse.WRITE_CACHE == 0 {
		err = nil // a short write; the caller's next one gets the error
	}
	return uint32(n), fs.status(id, err)
}

func (fs *filesystem) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	var mode backends.AllocateMode
	if in.Mode&unix.FALLOC_FL_KEEP_SIZE != 0 {
		mode |= backends.AllocateKeepSize
	}
	switch in.Mode &^ unix.FALLOC_FL_KEEP_SIZE {
	case 0:
	case unix.FALLOC_FL_PUNCH_HOLE, unix.FALLOC_FL_ZERO_RANGE:
		mode |= backends.AllocateZero
	default:
		return fuse.ENOTSUP
	}
	ctx, id := fs.begin(&in.InHeader)
	fs.cached(id, true)
	return fs.status(id, fs.backend.Allocate(ctx, id, mode, int64(in.Offset), int64(in.Length)))
}

func (fs *filesystem) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	ctx, id := fs.begin(&in.InHeader)
	known, _ := fs.inode(id)
	return fs.status(id, fs.onFile(ctx, id, othersRead, !known.used, func(file backends.ID) error {
		off, err := fs.seek(ctx, file, int64(in.Offset), in.Whence)
		out.Offset = uint64(off)
		return err
	}))
}

// seek finds the next data, or the next hole.
func (fs *filesystem) seek(ctx context.Context, id backends.ID, off int64, whence uint32) (int64, error) {
	attr, err := fs.backend.Stat(ctx, id)
	if err != nil {
		return 0, err
	}
	if off < 0 || off >= attr.Size {
		return 0, syscall.ENXIO
	}
	start, end, err := tree.NextData(ctx, fs.backend, id, off)
	if whence == unix.SEEK_DATA {
		return start, err
	}
	// Ranges of data may adjoin, and the hole comes after the last of them.
	for err == nil && start == off && end > off {
		off = end
		start, end, err = tree.NextData(ctx, fs.backend, id, off)
	}
	if errors.Is(err, syscall.ENXIO) {
		err = nil
	}
	return off, err
}

func (fs *filesystem) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return fs.sync(&in.InHeader)
}

func (fs *filesystem) FsyncDir(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return fs.sync(&in.InHeader)
}

// Flush comes with every close, on every route, so it is turned off unless a
// route has asked for it.
func (fs *filesystem) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	if !fs.info.SyncOnClose {
		return fuse.ENOSYS // do not ask again
	}
	id := backends.ID(in.NodeId)
	if known, _ := fs.inode(id); !known.written || !fs.place(id).Info.SyncOnClose {
		return fuse.OK
	}
	return fs.sync(&in.InHeader)
}

func (fs *filesystem) sync(h *fuse.InHeader) fuse.Status {
	ctx, id := fs.begin(h)
	fs.loop.ensureReaderIfShared()
	return fs.status(id, fs.onFile(ctx, id, 0, false, func(file backends.ID) error { return fs.backend.Sync(ctx, file) }))
}
