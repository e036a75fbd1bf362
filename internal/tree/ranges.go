package tree

import "github.com/deepmount/deepmount/backends"

// IDRange is a range of IDs for nodes that no store has. Stores and the router
// stay below [backends.MaxID], and each layer above them has its range here.
type IDRange uint8

// The ranges.
const (
	TmpfileIDs     IDRange = 0xF9 // the kernel's nodes for files made with O_TMPFILE
	ThreadIDs      IDRange = 0xFA // the workspaces of threads
	ForkIDs        IDRange = 0xFB // the workspaces of forks
	ReplayIDs      IDRange = 0xFC // stand-ins for removed nodes, with which fusefs raises watchers' events
	PlaceholderIDs IDRange = 0xFD // the sandbox's mount points
	RouteParentIDs IDRange = 0xFE // parents of nested routes; used for inode numbers only
	PastIDs        IDRange = 0xFF // the history's /.deepmount
)

// InoBits is the width of a store's own inode numbers. With a route's index or
// a range above them they stay below 2^53, where JavaScript can tell them apart.
const InoBits = 45

// ID returns the nth ID of the range.
func (r IDRange) ID(n uint64) backends.ID { return backends.ID(r)*backends.MaxID | backends.ID(n) }

// Has reports whether an ID lies in the range.
func (r IDRange) Has(id backends.ID) bool { return id/backends.MaxID == backends.ID(r) }

// Ino returns the nth inode number of the range.
func (r IDRange) Ino(n uint64) uint64 { return uint64(r)<<InoBits | n%(1<<InoBits) }
