// Package wholefile makes a backend of a store that holds whole files by path.
// It adds what such a store lacks: nodes, writes at an offset, write-back and a
// bounded cache. A [Driver] does the talking.
//
// Changes are accepted at once and committed in batches shortly after. Only two
// kinds wait for the store: renaming what it already holds, and a Replace that
// names a version. There are no hard links.
//
// Every wait ends with the caller's context. A read is then given up. A commit of
// accepted changes goes on. A change that waits for the store is made wholly or not
// at all; if it arrives after its caller has left, it shows as another writer's.
package wholefile

import (
	"context"
	"time"

	"github.com/deepmount/deepmount/backends"
)

// Driver reaches a store. Paths are clean and absolute within the route, so its
// top is "/", and may hold any byte but NUL. No symlink is followed.
//
// Every call comes with a deadline. Calls may overlap, but no two Commits do.
// The error of List, Commit or Ping means that the store as a whole has failed:
// callers get EIO with its text, or ESTALE or ETIMEDOUT if it wraps one, and
// calls fail at once for as long as Ping does. Trouble with one path is an
// errno in that path's [Listing] or [Result].
//
// A driver may also be a [RangeReader], a [Searcher], a [Checker], a [Follower] or a
// [backends.Reporter], whose report is merged into the adapter's.
type Driver interface {
	// List returns one listing for each directory, if it can in one round trip.
	List(ctx context.Context, dirs []string) ([]Listing, error)

	// Read returns a regular file's present content, and hands the buffer over.
	// Of the entry only Version and Mtime are used, and it may be left zero if
	// it would cost another trip. A missing file fails with ENOENT, another type
	// with EISDIR or EINVAL, and one that may not be read with EACCES.
	Read(ctx context.Context, path string) (Entry, []byte, error)

	// Commit applies changes in order, durably, and returns a result for each.
	// One that fails does not stop the rest. After an error the same changes
	// come again, although some may have been applied.
	Commit(ctx context.Context, changes []Change) ([]Result, error)

	// Ping tells whether the store answers. It is called after a failure.
	Ping(ctx context.Context) error

	// Close releases the store. No call follows.
	Close() error
}

// Entry is what a store knows of one path.
type Entry struct {
	Path string
	Mode backends.Mode
	// Size is a regular file's length.
	Size int64
	// Target is a symlink's target.
	Target string
	// Rdev is a device's number.
	Rdev uint32
	// Version changes whenever a file's content does. Cached content is kept for
	// as long as it stays the same.
	Version string
	// Mtime may be zero for a directory. Atime is zero unless it was set on purpose.
	Mtime, Atime time.Time
	// Owner is nil for the daemon's own user. See [Options.Extended].
	Owner  *Owner
	Xattrs map[string]string
	// Implicit marks a directory that exists only while something is in it. The
	// adapter puts it before it takes anything out.
	Implicit bool
}

// Owner is a user and a group.
type Owner struct{ UID, GID uint32 }

// Listing is the content of one directory.
type Listing struct {
	// Entries may include the directory itself, which is how "/" gets attributes.
	Entries []Entry
	// Err is ENOENT or ENOTDIR for a directory that is gone, or another errno.
	Err error
}

// Op is a kind of change.
type Op uint8

// The kinds of change.
const (
	// Put makes Entry, with Data if it is a file, and with its mode and times. It
	// atomically replaces a file or symlink. A directory that is already there
	// gets the attributes. Parents are put first, but if another writer has
	// removed them the driver makes them again.
	Put Op = iota + 1
	// SetAttr gives Path the mode, times, owner and xattrs of Entry.
	SetAttr
	// Remove removes Path, whose type is in Mode; a directory only if it is
	// empty (else ENOTEMPTY). A path that is already gone is a success.
	Remove
	// Rename moves From to Path as rename(2) does. Mode has the type of From.
	Rename
	// Exchange swaps From and Path, or fails with ENOTSUP.
	Exchange
)

// Change is one step of a commit.
type Change struct {
	Op Op
	Entry
	// Data must not be changed, or kept after the call.
	Data []byte
	From string
	// Base is the version that a Put, Remove or Rename expects at Path, or empty
	// if it expects nothing there. A driver that compares answers another with
	// [backends.ErrChanged], and the adapter then sees to it that neither side
	// is lost. A driver that does not compare lets the last writer win.
	Base string
	// Again is true if an earlier Commit may have applied this very change.
	Again bool
}

// Result is the outcome of one change.
type Result struct {
	// Version is the one now at Path. If it is left empty, the content will be
	// fetched again after the next listing.
	Version string
	// Err is an errno. A Put that failed stays pending and is tried again.
	Err error
}

// RangeReader is a driver that can read part of a file. Large files are then
// read in blocks, and may be larger than [Options.MaxFileSize].
type RangeReader interface {
	// ReadRange returns length bytes, or fewer only at the end of the file. It
	// fails as Read does.
	ReadRange(ctx context.Context, path string, off, length int64) ([]byte, error)
}

// Searcher is a driver that can answer [backends.Finder]. Pending changes are
// committed before it is called.
type Searcher interface {
	// Search returns the regular files below dir that may satisfy q.
	Search(ctx context.Context, dir string, q backends.Query) ([]Match, error)
}

// Match is a file that a search found.
type Match struct {
	Entry
	// Data is the whole content, for the cache, or nil if it was not fetched.
	Data []byte
}

// Checker is a driver that cannot hold every path, and says so before a change
// is accepted.
type Checker interface {
	// Check returns the error for making a node of that type at path. It does
	// not wait for the store, and does not call the adapter.
	Check(path string, typ backends.Mode) error
}

// Follower is a driver that reports other writers' changes by [FS.Refresh].
type Follower interface {
	// CatchUp returns once it has done so for all that was committed before the call.
	CatchUp(ctx context.Context) error
}

// Options configure an adapter.
type Options struct {
	// Info is what the backend says of itself.
	Info backends.Info
	// TTL is how long a listing is trusted. Zero means until [FS.Refresh].
	TTL time.Duration
	// MaxFileSize is the size beyond which a write fails with EFBIG. Files that
	// are being written are held in RAM. Zero means 64 MiB.
	MaxFileSize int64
	// CacheSize limits the unchanged content held in RAM. Zero means 128 MiB,
	// shared with the other backends of the process.
	CacheSize int64
	// Timeout limits a call to the driver, which gets one more second for each
	// MiB that it moves or changes. Zero means 30 s.
	Timeout time.Duration
	// Extended is true if the store keeps owners, xattrs and special files.
	// Otherwise all belongs to the daemon's user and the rest fails with ENOTSUP.
	Extended bool
	// Compares is true if the driver heeds [Change.Base].
	Compares bool
	// RescueDir is where Close saves the files that it could not commit. It is
	// made when needed. If it is empty, Close only names them.
	RescueDir string
}
