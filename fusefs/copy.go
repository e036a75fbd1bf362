//go:build linux

package fusefs

import (
	"context"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// CopyFileRange copies a range of a sparse file, whose holes the kernel's own
// copy would fill. Any other file is left to the kernel, which has it cached.
func (fs *filesystem) CopyFileRange(_ <-chan struct{}, in *fuse.CopyFileRangeIn) (uint32, fuse.Status) {
	ctx, from := fs.begin(&in.InHeader)
	source, err := fs.backend.Stat(ctx, from)
	if err != nil || source.Used >= source.Size {
		return 0, fuse.Status(syscall.EXDEV)
	}
	fs.loop.ensureReader()
	fs.mu.Lock()
	to := fs.idOf(in.NodeIdOut)
	fs.mu.Unlock()
	fs.cached(to, true)
	target, err := fs.backend.Stat(ctx, to)
	if err != nil {
		return 0, fs.status(to, err)
	}
	first := int64(in.OffIn)
	c := rangeCopy{
		backend: fs.backend, from: from, to: to, shift: int64(in.OffOut) - first,
		off: first, end: min(source.Size, first+int64(in.Len)), targetSize: target.Size,
	}
	for err == nil && c.off < c.end {
		err = c.step(ctx)
	}
	if c.off > first {
		err = nil // a short copy; the caller's next one gets the error
	}
	return uint32(c.off - first), fs.status(to, err)
}

// rangeCopy has copied all before off. Offsets are the source's, and shift turns
// them into the target's.
type rangeCopy struct {
	backend         backends.Backend
	from, to        backends.ID
	off, end, shift int64
	targetSize      int64 // before the copy
}

// step copies one hole, or one block of data.
func (c *rangeCopy) step(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	start, stop, err := tree.NextData(ctx, c.backend, c.from, c.off)
	switch {
	case errors.Is(err, syscall.ENXIO):
		return c.copyHole(ctx, c.end)
	case err != nil:
		return err
	case start > c.off:
		return c.copyHole(ctx, min(start, c.end))
	}
	buf := bufferPool.Get().(*buffers)
	defer bufferPool.Put(buf)
	block := buf.reply[:min(stop, c.end, c.off+maxTransfer)-c.off]
	n, err := c.backend.ReadAt(ctx, c.from, block, c.off)
	if err != nil {
		return err
	}
	if n < len(block) {
		c.end = c.off + int64(n) // the source has shrunk
	}
	n, err = c.backend.WriteAt(ctx, c.to, block[:n], c.off+c.shift)
	c.off += int64(n)
	return err
}

func (c *rangeCopy) copyHole(ctx context.Context, stop int64) error {
	start, end := c.off+c.shift, stop+c.shift
	if start < c.targetSize {
		err := c.backend.Allocate(ctx, c.to, backends.AllocateZero|backends.AllocateKeepSize, start, min(end, c.targetSize)-start)
		if err != nil {
			return err
		}
	}
	if end > c.targetSize {
		if _, err := c.backend.SetAttr(ctx, c.to, backends.Update{Size: &end}); err != nil {
			return err
		}
	}
	c.off = stop
	return nil
}
