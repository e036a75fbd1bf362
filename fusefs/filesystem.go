//go:build linux

package fusefs

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// filesystem turns the kernel's requests into calls to a backend. The kernel's
// node ids are the backend's IDs. Requests that it does not implement answer
// ENOSYS, on which the kernel does the work itself (locks, copy_file_range) or
// tells the caller that it is not supported (O_TMPFILE).
type filesystem struct {
	fuse.RawFileSystem
	dir     string
	backend backends.Backend
	info    backends.Info
	guard   backends.Guard   // may be nil
	locator backends.Locator // may be nil
	dev     *device
	loop    *loop
	kernel  uint64 // the kernel's abilities
	log     *slog.Logger

	// changes counts the feed's items, so that a request can tell whether what
	// it has read may already be out of date.
	changes atomic.Uint64
	// replays counts the notifiers whose helper is repeating a call just now.
	replays    atomic.Int32
	lastLogged atomic.Int64

	// mu guards the rest, and is never held across a call or a notification.
	mu        sync.Mutex
	inodes    tree.IDMap[backends.ID, inode]
	listings  map[backends.ID]*listing
	holds     map[backends.ID]*hold
	local     *notifier
	notifiers map[string]*notifier // of remote routes
}

var _ fuse.RawFileSystem = (*filesystem)(nil)

func newFilesystem(dir string, b backends.Backend, dev *device, log *slog.Logger) *filesystem {
	fs := &filesystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		dir:           dir, backend: b, info: b.Info(), dev: dev, log: log,
		listings: map[backends.ID]*listing{}, holds: map[backends.ID]*hold{}, notifiers: map[string]*notifier{},
	}
	fs.guard, _ = backends.As[backends.Guard](b)
	fs.locator, _ = backends.As[backends.Locator](b)
	fs.local = &notifier{fs: fs}
	fs.inodes.Put(backends.Root, &inode{lookups: 1, notifier: fs.notifierOf(backends.Root), mode: backends.TypeDir})
	return fs
}

func (fs *filesystem) String() string { return "deepmount" }

// begin returns a request's context and node. A request that may wait for a
// network first makes sure that the others are being served.
func (fs *filesystem) begin(h *fuse.InHeader) (context.Context, backends.ID) {
	id := backends.ID(h.NodeId)
	if fs.info.Remote {
		if in, ok := fs.inode(id); ok && in.notifier != fs.local {
			fs.loop.ensureReader()
		}
	}
	return backends.WithCaller(context.Background(), backends.Caller{PID: h.Pid, UID: h.Uid, GID: h.Gid}), id
}

// place says where a node is, as far as the backend can tell.
func (fs *filesystem) place(id backends.ID) backends.Place {
	if fs.locator == nil {
		return backends.Place{Info: fs.info}
	}
	return fs.locator.Locate(id)
}

// status turns an error into a reply. The kernel takes only the errno, so the
// cause of a fault goes to the log, at most once a second.
func (fs *filesystem) status(id backends.ID, err error) fuse.Status {
	errno := backends.Errno(err)
	switch errno {
	case syscall.ENOSYS: // would turn the operation off for every route
		return fuse.ENOTSUP
	case syscall.EIO, syscall.ESTALE, syscall.ETIMEDOUT, syscall.ENOTCONN:
		now := time.Now().Unix()
		last := fs.lastLogged.Swap(now)
		if last != now {
			level := slog.LevelWarn
			if errors.Unwrap(err) == nil && err.Error() == syscall.ESTALE.Error() {
				level = slog.LevelDebug // a file that went away behind the mount
			}
			fs.log.Log(context.Background(), level, "a filesystem call failed", "paths", fs.place(id).Paths, "error", err)
		}
	default:
	}
	return fuse.Status(errno)
}

func (fs *filesystem) StatFs(_ <-chan struct{}, h *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	const block = 4096
	ctx, id := fs.begin(h)
	usage, err := fs.backend.Usage(ctx, id)
	free := usage.Free / block
	*out = fuse.StatfsOut{
		Blocks: (usage.Used+block-1)/block + free, Bfree: free, Bavail: free,
		Files: usage.Nodes + usage.FreeNodes, Ffree: usage.FreeNodes,
		Bsize: block, Frsize: block, NameLen: backends.MaxName,
	}
	return fs.status(id, err)
}
