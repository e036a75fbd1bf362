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
// node ids are the backend's IDs, except for a [tmpfile]. Requests that it does
// not implement answer ENOSYS, on which the kernel does the work itself (locks).
type filesystem struct {
	fuse.RawFileSystem
	backend  backends.Backend
	info     backends.Info
	guard    backends.Guard   // may be nil
	locator  backends.Locator // may be nil
	dev      *device
	loop     *loop
	kernel   uint64 // the kernel's abilities
	log      *slog.Logger
	notifier *notifier
	helpers  *helperPool

	// changes counts the feed's items, so that a request can tell whether what
	// it has read may already be out of date.
	changes    atomic.Uint64
	lastLogged atomic.Int64

	// mu guards the rest, and is never held across a call or a notification.
	mu       sync.Mutex
	inodes   tree.IDMap[backends.ID, inode]
	listings map[backends.ID]*listing
	holds    map[backends.ID]*hold
	// tmpfiles has each by its node id, and by its ID.
	tmpfiles map[backends.ID]*tmpfile
	// lost has the files that their store can no longer reach, each with its
	// successor, referenced, or with zero.
	lost map[backends.ID]backends.ID
}

var _ fuse.RawFileSystem = (*filesystem)(nil)

func newFilesystem(dir string, b backends.Backend, dev *device, log *slog.Logger) *filesystem {
	fs := &filesystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		backend:       b, info: b.Info(), dev: dev, log: log, helpers: newHelperPool(dir, log),
		listings: map[backends.ID]*listing{}, holds: map[backends.ID]*hold{},
		tmpfiles: map[backends.ID]*tmpfile{}, lost: map[backends.ID]backends.ID{},
	}
	fs.guard, _ = backends.As[backends.Guard](b)
	if guard, ok := fs.guard.(tree.LookupGuard); ok && guard.LookupDecides() {
		fs.guard = nil
	}
	fs.locator, _ = backends.As[backends.Locator](b)
	fs.notifier = &notifier{fs: fs, queues: map[queueKey]*queue{}, moves: map[uint64]item{}}
	fs.inodes.Put(backends.Root, &inode{lookups: 1, remote: fs.isRemote(backends.Root), mode: backends.TypeDir})
	return fs
}

func (fs *filesystem) String() string { return "deepmount" }

// begin returns a request's context and node. A request that may wait for a
// network first makes sure that the others are being served.
func (fs *filesystem) begin(h *fuse.InHeader) (context.Context, backends.ID) {
	id := backends.ID(h.NodeId)
	if fs.info.Remote {
		if in, ok := fs.inode(id); ok && in.remote {
			fs.loop.ensureReader()
		}
	}
	return backends.WithCaller(fs.loop.inFlight.context(h.Unique), backends.Caller{PID: h.Pid, UID: h.Uid, GID: h.Gid}), id
}

// place says where a node is, as far as the backend can tell.
func (fs *filesystem) place(id backends.ID) backends.Place {
	if fs.locator == nil {
		return backends.Place{Info: fs.info}
	}
	return fs.locator.Locate(id)
}

func (fs *filesystem) isRemote(id backends.ID) bool {
	return fs.info.Remote && fs.place(id).Info.Remote
}

// status turns an error into a reply. The kernel takes only the errno, so the
// cause of a fault goes to the log, at most once a second.
func (fs *filesystem) status(id backends.ID, err error) fuse.Status {
	if errors.Is(err, context.Canceled) {
		return fuse.EINTR
	}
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
