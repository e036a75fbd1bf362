package tree

import (
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// Rename is what decides whether a rename is legal, once both ends are found.
type Rename struct {
	Mode backends.RenameMode
	// Source and Target are the types at the two names. Target is zero if the
	// new name is free.
	Source, Target backends.Mode
	// SameNode is true if both names lead to one node. Such a rename, if it is
	// legal, changes nothing.
	SameNode bool
	// IntoSource is true if the new name lies below the source, and OutOfTarget
	// if the old name lies below the target.
	IntoSource, OutOfTarget bool
}

// Check returns the error that renameat2(2) gives. Whether a directory is empty
// may be costly to learn, so that is left to the caller: see [Rename.Replaces].
func (r Rename) Check() error {
	exchange := r.Mode == backends.RenameExchange
	switch {
	case r.Target != 0 && r.Mode == backends.RenameNoReplace:
		return syscall.EEXIST
	case r.Target == 0 && exchange:
		return syscall.ENOENT
	case r.IntoSource, r.OutOfTarget && exchange:
		return syscall.EINVAL
	case r.OutOfTarget:
		return syscall.ENOTEMPTY
	case r.Replaces():
		return CheckReplace(r.Source, r.Target)
	}
	return nil
}

// Replaces reports whether the target loses its name. If it is a directory with
// entries, the caller then fails with ENOTEMPTY.
func (r Rename) Replaces() bool {
	return r.Target != 0 && !r.SameNode && r.Mode == backends.RenameReplace
}
