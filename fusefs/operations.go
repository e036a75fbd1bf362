//go:build linux

package fusefs

import "github.com/hanwen/go-fuse/v2/fuse"

// operation describes a kind of request.
type operation struct {
	name string
	// changes is set if it may change the backend, and grants if its reply hands
	// nodes to the kernel.
	changes, grants bool
}

// The opcodes that get no reply.
const (
	opForget      = 2
	opInterrupt   = 36
	opBatchForget = 42
)

func needsReply(h *fuse.InHeader) bool {
	return h.Opcode != opForget && h.Opcode != opInterrupt && h.Opcode != opBatchForget
}

// operations is indexed by opcode.
var operations = map[uint32]operation{
	1:             {name: "lookup", grants: true},
	opForget:      {name: "forget"},
	3:             {name: "getattr"},
	4:             {name: "setattr", changes: true},
	5:             {name: "readlink"},
	6:             {name: "symlink", changes: true, grants: true},
	8:             {name: "mknod", changes: true, grants: true},
	9:             {name: "mkdir", changes: true, grants: true},
	10:            {name: "unlink", changes: true},
	11:            {name: "rmdir", changes: true},
	12:            {name: "rename", changes: true},
	13:            {name: "link", changes: true, grants: true},
	14:            {name: "open"},
	15:            {name: "read"},
	16:            {name: "write", changes: true},
	17:            {name: "statfs"},
	18:            {name: "release"},
	20:            {name: "fsync"},
	21:            {name: "setxattr", changes: true},
	22:            {name: "getxattr"},
	23:            {name: "listxattr"},
	24:            {name: "removexattr", changes: true},
	25:            {name: "flush"},
	27:            {name: "opendir"},
	28:            {name: "readdir"},
	29:            {name: "releasedir"},
	30:            {name: "fsyncdir"},
	35:            {name: "create", changes: true, grants: true},
	opInterrupt:   {name: "interrupt"},
	39:            {name: "ioctl"},
	opBatchForget: {name: "forget"},
	43:            {name: "fallocate", changes: true},
	44:            {name: "readdir", grants: true},
	45:            {name: "rename", changes: true},
	46:            {name: "lseek"},
	47:            {name: "copy", changes: true},
	51:            {name: "tmpfile", grants: true},
}
