package history

import (
	"context"
	"hash/crc32"
	"io"

	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// A stamp's sum tells a node whose times alone have changed from one that was
// edited. A file's is two CRCs, so that an append extends it. A directory's is
// the XOR of its names' hashes, so that each name comes and goes by itself.

// emptySum is the sum of no content, which must not be the zero that means none.
const emptySum = 0x9E3779B97F4A7C15

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func extendSum(sum uint64, data []byte) uint64 {
	sum ^= emptySum
	return emptySum ^ (uint64(crc32.Update(uint32(sum>>32), castagnoli, data))<<32 | uint64(crc32.Update(uint32(sum), crc32.IEEETable, data)))
}

// nameSum returns what a path adds to the sum of its directory.
func (c *core) nameSum(path string) uint64 {
	return c.nameSumIn(tree.Split(path))
}

func (c *core) nameSumIn(dir, name string) uint64 {
	if c.opts.Exclude != nil && c.excluded(tree.Join(dir, name)) {
		return 0
	}
	return xxh3.HashString(name)
}

// sumLimit is the size of the largest file that is read only for its sum.
func (rt *route) sumLimit(path string) int64 {
	if isGitIndex(path) || rt.info.Remote && rt.covered { // whose stamps do not outlive a mount
		return 32 << 20
	}
	return 1 << 20
}

// stampOf returns a stamp with no sum.
func (rt *route) stampOf(a *backends.Attr) journal.Stamp {
	if a.Mode == 0 {
		return journal.Stamp{}
	}
	s := journal.Stamp{Mode: a.Mode, UID: a.UID, GID: a.GID, Ino: a.Ino, Mtime: a.Mtime.UnixNano(), Ctime: a.Ctime.UnixNano()}
	if !a.Mode.IsDir() {
		s.Size, s.Nlink = a.Size, a.Nlink
	}
	if a.Mode.IsFile() && rt.info.Remote {
		s.Version = a.Version
	}
	return s
}

// sumOf reads a node for its sum. That is zero for a file above the limit, or after an error.
func (c *core) sumOf(ctx context.Context, n tree.Node, limit int64) uint64 {
	sum := uint64(emptySum)
	switch {
	case n.Mode.IsDir():
		entries, err := n.Backend.List(ctx, n.ID)
		if err != nil {
			return 0
		}
		for _, e := range entries {
			sum ^= c.nameSumIn(n.Path, e.Name)
		}
	case n.Mode.IsSymlink():
		target, err := n.Backend.Readlink(ctx, n.ID)
		if err != nil {
			return 0
		}
		sum = extendSum(sum, []byte(target))
	case !n.Mode.IsFile() || n.Size == 0:
	case n.Size > limit:
		return 0
	default:
		return sumOfFile(n.Path, io.NewSectionReader(tree.NewReader(ctx, n.Backend, n.ID), 0, n.Size))
	}
	return sum
}

func sumOfFile(path string, file *io.SectionReader) uint64 {
	if isGitIndex(path) {
		if sum, ok := sumOfGitIndex(file); ok {
			return sum
		}
	}
	buf, _ := blockPool.Get().(*[blockSize]byte)
	defer blockPool.Put(buf)
	sum := uint64(emptySum)
	for off := int64(0); off < file.Size(); off += blockSize {
		block := buf[:min(blockSize, file.Size()-off)]
		if n, _ := file.ReadAt(block, off); n < len(block) {
			return 0
		}
		sum = extendSum(sum, block)
	}
	return sum
}
