package disk

import (
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
)

// startIsCached reports whether a file's first page is in the page cache.
func startIsCached(t *testing.T, path string) bool {
	f, err := os.Open(path)
	check(t, err)
	defer f.Close()
	page, err := unix.Mmap(int(f.Fd()), 0, 1, unix.PROT_READ, unix.MAP_SHARED)
	check(t, err)
	var state byte
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&page[0])), 1, uintptr(unsafe.Pointer(&state))); errno != 0 {
		t.Fatal(errno)
	}
	check(t, unix.Munmap(page))
	return state&1 != 0
}

func TestOnlyALargeStreamLeavesThePageCache(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir, defaultLimits())
	defer s.Close()
	for _, c := range []struct {
		name        string
		size, block int
		stays       bool
	}{
		{"small", 12 << 20, 1 << 20, true},
		{"database", 24 << 20, 4 << 10, true},
		{"stream", 24 << 20, 1 << 20, fsType(s.rootFD) == unix.TMPFS_MAGIC},
	} {
		file, err := s.Create(t.Context(), backends.Root, c.name, backends.Node{Mode: backends.TypeFile | 0o644})
		check(t, err)
		block := make([]byte, c.block)
		for off := 0; off < c.size; off += c.block {
			if off == 8<<20 { // only stored pages can leave
				check(t, s.Sync(t.Context(), file.ID))
			}
			_, err := s.WriteAt(t.Context(), file.ID, block, int64(off))
			check(t, err)
		}
		if cached := startIsCached(t, filepath.Join(dir, c.name)); cached != c.stays {
			t.Errorf("%s: cached is %v, want %v", c.name, cached, c.stays)
		}
	}
}
