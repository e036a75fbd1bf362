//go:build linux

package fusefs

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deepmount/deepmount/backends"
)

// A directory is read without being opened, so an offset alone must say where
// to go on. An entry's offset is a hash of its name, and entries come in that
// order: whatever is added or removed meanwhile, the others appear exactly once.
const (
	afterDot    = 1
	afterDotDot = 2
	afterAll    = math.MaxInt64
)

var offsetSeed = maphash.MakeSeed()

func offsetOf(name string) uint64 { return afterDotDot + 1 + maphash.String(offsetSeed, name)>>2 }

// listing is a directory's entries in offset order, kept while it is being read.
// Removals do not outdate it, since each entry is looked up before it is sent.
// That keeps "read a few, delete them, start over" linear.
type listing struct {
	outdated atomic.Bool
	mu       sync.Mutex // guards entries, and is held while they are read
	entries  []listed
}

type listed struct {
	offset uint64
	backends.Entry
}

func (fs *filesystem) outdateListing(dir backends.ID) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if l := fs.listings[dir]; l != nil {
		l.outdated.Store(true)
	}
}

func (fs *filesystem) listingOf(dir backends.ID) *listing {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	l := fs.listings[dir]
	if l == nil {
		l = new(listing)
		fs.listings[dir] = l
	}
	return l
}

func (l *listing) load(ctx context.Context, b backends.Backend, dir backends.ID) error {
	l.outdated.Store(false)
	entries, err := b.List(ctx, dir)
	if err != nil {
		l.entries = nil
		return err
	}
	l.entries = make([]listed, len(entries))
	for i, e := range entries {
		l.entries[i] = listed{offsetOf(e.Name), e}
	}
	slices.SortFunc(l.entries, func(a, b listed) int { return cmp.Compare(a.offset, b.offset) })
	return nil
}

func (fs *filesystem) OpenDir(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if fs.kernel&fuse.CAP_NO_OPENDIR_SUPPORT != 0 {
		return fuse.ENOSYS // do not ask again
	}
	out.OpenFlags = fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_CACHE_DIR
	return fuse.OK
}

func (fs *filesystem) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	ctx, dir := fs.begin(&in.InHeader)
	if in.Offset == afterAll {
		return fuse.OK
	}
	fs.cached(dir, false)
	l := fs.listingOf(dir)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries == nil || in.Offset == 0 && l.outdated.Load() {
		if err := l.load(ctx, fs.backend, dir); err != nil {
			return fs.status(dir, err)
		}
	}
	if in.Offset < afterDot {
		self, _ := fs.backend.Stat(ctx, dir) // without it, the number is "unknown"
		out.AddDirLookupEntry(fuse.DirEntry{Name: ".", Mode: syscall.S_IFDIR, Ino: self.Ino, Off: afterDot})
	}
	if in.Offset < afterDotDot {
		dotDot := fuse.DirEntry{Name: "..", Mode: syscall.S_IFDIR, Off: afterDotDot}
		if len(l.entries) == 0 {
			dotDot.Off = afterAll
		}
		out.AddDirLookupEntry(dotDot)
	}
	next, _ := slices.BinarySearchFunc(l.entries, in.Offset+1, func(e listed, offset uint64) int { return cmp.Compare(e.offset, offset) })
	for ; next < len(l.entries); next++ {
		if !fs.list(ctx, dir, &l.entries[next], next == len(l.entries)-1, out) {
			return fuse.OK
		}
	}
	l.entries = nil // the kernel has them now
	return fuse.OK
}

// list adds one entry to a reply, if it still exists, and reports whether there
// was room.
func (fs *filesystem) list(ctx context.Context, dir backends.ID, e *listed, last bool, out *fuse.DirEntryList) bool {
	if e.Name == "" || strings.HasPrefix(e.Name, tmpfilePrefix) {
		return true
	}
	dirent := fuse.DirEntry{Name: e.Name, Mode: uint32(e.Type), Ino: e.Ino, Off: e.offset}
	if last {
		dirent.Off = afterAll
	}
	since := fs.changes.Load()
	attr, err := fs.backend.Lookup(ctx, dir, e.Name)
	if errors.Is(err, syscall.ENOENT) {
		e.Name = ""
		return true
	}
	if err != nil {
		return out.AddDirLookupEntry(dirent) != nil // the error comes when the name is used
	}
	dirent.Mode, dirent.Ino = uint32(attr.Mode), attr.Ino
	slot := out.AddDirLookupEntry(dirent)
	if slot == nil || fs.grant(dir, &attr, since, slot) != nil {
		fs.backend.Forget(attr.ID, 1)
	}
	return slot != nil
}
