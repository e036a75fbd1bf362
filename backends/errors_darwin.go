package backends

import "syscall"

// ErrNoXattr is the errno for an extended attribute that is not there.
const ErrNoXattr = syscall.ENOATTR
