package tree

import (
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// CheckName returns the contract's error for a name that cannot be an entry.
func CheckName(name string) error {
	switch {
	case len(name) > backends.MaxName:
		return syscall.ENAMETOOLONG
	case name == "", name == ".", name == "..", strings.ContainsAny(name, "/\x00"):
		return syscall.EINVAL
	}
	return nil
}

// CheckNode returns the contract's error for a node that cannot be created.
func CheckNode(n backends.Node) error {
	switch n.Mode.Type() {
	case backends.TypeSymlink:
		switch {
		case n.Target == "":
			return syscall.ENOENT
		case len(n.Target) > backends.MaxTarget:
			return syscall.ENAMETOOLONG
		case strings.ContainsRune(n.Target, 0):
			return syscall.EINVAL
		}
	case backends.TypeFile, backends.TypeDir, backends.TypeFIFO,
		backends.TypeSocket, backends.TypeChar, backends.TypeBlock:
	default:
		return syscall.EINVAL
	}
	return nil
}

// CheckFile returns the contract's error for a node that has no content.
func CheckFile(mode backends.Mode) error {
	switch {
	case mode.IsFile():
		return nil
	case mode.IsDir():
		return syscall.EISDIR
	}
	return syscall.EINVAL
}

// CheckRange returns the contract's error for a range that cannot be written.
func CheckRange(off, length int64) error {
	switch {
	case off < 0 || length < 0:
		return syscall.EINVAL
	case off > backends.MaxSize-length:
		return syscall.EFBIG
	}
	return nil
}

// CheckReplace returns rename's error for putting a node over another type.
func CheckReplace(source, target backends.Mode) error {
	switch {
	case source.IsDir() && !target.IsDir():
		return syscall.ENOTDIR
	case !source.IsDir() && target.IsDir():
		return syscall.EISDIR
	}
	return nil
}
