package backends

import (
	"io"
	"time"
)

// ID is the handle of a referenced node. A store's IDs stay below [MaxID];
// the router uses the bits above.
type ID uint64

// Well-known IDs and limits.
const (
	All   ID = 0 // for Sync: every node
	Root  ID = 1 // the top directory
	MaxID ID = 1 << 56

	MaxName   = 255     // bytes in a name
	MaxTarget = 4095    // bytes in a symlink's target
	MaxSize   = 1 << 50 // bytes in a file, unless a backend states less; beyond it, EFBIG

	// AnyVersion makes Replace unconditional. No file has this version.
	AnyVersion uint64 = 0

	// TempPrefix starts the names of half-made files. The router hides such
	// names and refuses to create them, so they never clash with a user's.
	TempPrefix = ".deepmount-tmp-"
)

// Mode is a Unix st_mode: a type and twelve permission bits.
type Mode uint32

// The node types.
const (
	TypeFIFO    Mode = 0o010000
	TypeChar    Mode = 0o020000
	TypeDir     Mode = 0o040000
	TypeBlock   Mode = 0o060000
	TypeFile    Mode = 0o100000
	TypeSymlink Mode = 0o120000
	TypeSocket  Mode = 0o140000
)

// Type returns the type alone.
func (m Mode) Type() Mode { return m & 0o170000 }

// Perm returns the permission bits, with setuid, setgid and sticky.
func (m Mode) Perm() Mode { return m & 0o7777 }

// IsDir reports whether the type is a directory.
func (m Mode) IsDir() bool { return m.Type() == TypeDir }

// IsFile reports whether the type is a regular file.
func (m Mode) IsFile() bool { return m.Type() == TypeFile }

// IsSymlink reports whether the type is a symbolic link.
func (m Mode) IsSymlink() bool { return m.Type() == TypeSymlink }

// Attr is what is known of a node.
type Attr struct {
	ID ID
	// Ino is the inode number that users see: not zero, the same for all names
	// of a node, unique among the backend's nodes, and where the store allows,
	// the same after a remount.
	Ino  uint64
	Mode Mode
	// Nlink counts names. For a directory it is 2 plus its subdirectories, or 1
	// where that is not known. It is 0 once the last name is gone.
	Nlink    uint32
	UID, GID uint32
	Rdev     uint32
	// Size is a file's length, or the length of a symlink's target.
	Size int64
	// Used is the space taken, which for a sparse file is less than Size.
	Used                int64
	Atime, Mtime, Ctime time.Time
	// Version changes whenever a regular file's content does, and may change at
	// other times. It is only ever compared for equality.
	Version uint64
	// TTL limits how long these attributes, the content and, for a directory,
	// its entries may be cached. Zero means until a [Change] says otherwise.
	TTL time.Duration
}

// Entry is one name in a directory.
type Entry struct {
	Name string
	Ino  uint64
	Type Mode
}

// Node describes a node to create.
type Node struct {
	Mode Mode // type and permissions; no umask is applied
	// UID and GID are the owner, in a store that may give files away.
	UID, GID uint32
	Rdev     uint32    // for a device
	Target   string    // for a symlink
	Content  io.Reader // for a regular file; nil is empty
}

// Update names the attributes to set. Nil fields are left as they are.
type Update struct {
	Perm         *Mode
	UID, GID     *uint32
	Size         *int64
	Atime, Mtime *time.Time
}
