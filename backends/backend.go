// Package backends is the contract between the places that keep bytes and the
// doors that reach them. Stores, the router and the wrappers all implement
// [Backend]; package backendtest checks that they do so alike.
package backends

import (
	"context"
	"io"
)

// Backend is a tree of nodes: files, directories, symlinks and special files.
//
// References. Lookup, Create and Link each hand out one reference to the node
// they return, and Forget gives references back. While a node is referenced its
// ID is valid, names no other node and survives renames, and a node whose last
// name was removed stays readable and writable. Only referenced IDs and [Root]
// may be passed in; others fail with ESTALE or reach the node they once named.
//
// Errors are or wrap a [syscall.Errno], the one that Linux gives for the same
// case; see [Errno]. What a backend cannot hold fails with ENOTSUP, never with
// ENOSYS. A failed call changes nothing, unless its method says otherwise.
//
// Concurrency. Every method may be called from any goroutine, and each call is
// atomic to the others. Every call ends in bounded time, also when a server is
// gone. A cancelled context may fail a call before it starts, never half way.
//
// Backends do not check permissions and do not follow symlinks. They keep no
// buffer that they are given, and reading does not change a node's atime.
type Backend interface {
	// Info describes the backend. The answer never changes.
	Info() Info

	// Lookup finds a name in dir and references its node. Here and below, a
	// name is 1 to [MaxName] bytes without '/' or NUL, and is not "." or "..":
	// a longer one fails with ENAMETOOLONG, another bad one with EINVAL.
	Lookup(ctx context.Context, dir ID, name string) (Attr, error)

	// Forget gives back n references. It does not wait for a disk or a server.
	// References to Root are not counted.
	Forget(id ID, n uint64)

	// Stat returns a node's attributes. For Root it does not wait for a server.
	Stat(ctx context.Context, id ID) (Attr, error)

	// SetAttr applies an update, sets ctime and returns the result. Setting the
	// size also sets mtime, unless the update gives one.
	SetAttr(ctx context.Context, id ID, u Update) (Attr, error)

	// List returns the entries of dir, in any order, without "." and "..". The
	// caller owns the slice. It references nothing.
	List(ctx context.Context, dir ID) ([]Entry, error)

	// Create makes a node of any type and references it, or fails with EEXIST.
	// A file appears with all of its content or not at all, also after a crash.
	Create(ctx context.Context, dir ID, name string, n Node) (Attr, error)

	// Link gives a node one more name and references it. A directory fails with
	// EPERM, a node that has lost its last name with ENOENT.
	Link(ctx context.Context, id, dir ID, name string) (Attr, error)

	// Unlink removes a name that is not a directory (else EISDIR).
	Unlink(ctx context.Context, dir ID, name string) error

	// Rmdir removes an empty directory (else ENOTDIR or ENOTEMPTY).
	Rmdir(ctx context.Context, dir ID, name string) error

	// Rename moves a name as renameat2(2) does.
	Rename(ctx context.Context, dir ID, name string, newDir ID, newName string, mode RenameMode) error

	// Readlink returns a symlink's target (else EINVAL).
	Readlink(ctx context.Context, id ID) (string, error)

	// ReadAt fills p from a regular file. A count short of len(p) means the end
	// of the file and comes with a nil error. Holes read as zeros. Here and
	// below, a directory fails with EISDIR and another type with EINVAL.
	ReadAt(ctx context.Context, id ID, p []byte, off int64) (int, error)

	// WriteAt writes all of p, or says how much it wrote and why it stopped.
	WriteAt(ctx context.Context, id ID, p []byte, off int64) (int, error)

	// Append writes all of p at the end of the file, and returns where p starts.
	Append(ctx context.Context, id ID, p []byte) (int64, error)

	// Replace swaps a file's whole content. Readers, and a crash, see the old or
	// the new; the ID, mode, owner, links and xattrs stay. Unless version is
	// [AnyVersion] it fails with [ErrChanged] if Attr.Version is another one,
	// after which Stat and ReadAt show the newer file. Other calls are not held
	// up while content is being read.
	Replace(ctx context.Context, id ID, content io.Reader, version uint64) (Attr, error)

	// Allocate changes a range of a file as fallocate(2) does.
	Allocate(ctx context.Context, id ID, mode AllocateMode, off, length int64) error

	// Xattrs returns a node's extended attributes. The caller owns the map.
	Xattrs(ctx context.Context, id ID) (map[string]string, error)

	// SetXattr sets an extended attribute, or removes it if value is nil.
	// Removing one that is not there fails with [ErrNoXattr].
	SetXattr(ctx context.Context, id ID, name string, value []byte) error

	// Sync returns once a file's content and attributes, or a directory's
	// entries, will survive a power loss; with [All], once everything will.
	// It reports any earlier write that was accepted and could not be stored.
	Sync(ctx context.Context, id ID) error

	// Usage tells the space of the store that holds a node.
	Usage(ctx context.Context, id ID) (Usage, error)

	// Close syncs everything and releases the store. Data that cannot be stored
	// makes it fail. No call may be in flight or follow.
	Close() error
}

// Info describes a backend.
type Info struct {
	// Kind is the backend's name in a SPEC, such as "bolt".
	Kind string
	// Persistent is false if the content is gone after Close. Content that is
	// not persistent must not be copied to a disk behind the user's back.
	Persistent bool
	// Remote is true if calls may wait for a network.
	Remote bool
	// ReadOnly is true if every change fails with EROFS.
	ReadOnly bool
	// SyncOnClose asks that close(2) on a changed file acts as fsync(2).
	SyncOnClose bool
}

// Usage is the space of a store. A store with no limit reports a large Free.
type Usage struct {
	Used, Free       uint64 // bytes
	Nodes, FreeNodes uint64
}

// RenameMode says what Rename does about a name that is taken.
type RenameMode uint8

// The rename modes.
const (
	RenameReplace   RenameMode = iota // replace it, as rename(2) does
	RenameNoReplace                   // fail with EEXIST
	RenameExchange                    // swap the two names; both must exist
)

// AllocateMode says what Allocate does to a range. The zero value grows the
// file to cover it; a sparse store need not set space aside.
type AllocateMode uint8

// The allocate modes, which combine. Punching a hole is both.
const (
	AllocateKeepSize AllocateMode = 1 << iota // never grow the file
	AllocateZero                              // the range reads as zeros afterwards
)
