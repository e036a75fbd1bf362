package backendtest

import (
	"errors"
	"io"
	"strings"
	"syscall"
	"testing/iotest"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

var contentCases = []testCase{
	{"ReadAndWrite", readAndWrite},
	{"LargeFile", largeFile},
	{"BuffersAreNotKept", buffersAreNotKept},
	{"Truncate", truncate},
	{"ContentErrors", contentErrors},
	{"SparseFile", sparseFile},
	{"Append", appendToFile},
	{"Allocate", allocate},
	{"Replace", replace},
	{"Versions", versions},
	{"BrokenContent", brokenContent},
}

func readAndWrite(f *fixture) {
	id := f.file(root, "file", "")
	f.holds(id, "")
	f.write(id, "hello world", 0)
	f.write(id, "W", 6)
	f.write(id, "!", 13)
	f.write(id, "", 100)
	f.holds(id, "hello World\x00\x00!")
	f.same(f.read(id, 6, 5), "World")
	f.same(f.read(id, 13, 5), "!")
	f.same(f.read(id, 14, 5), "")
	f.same(f.read(id, 1<<40, 5), "")
	f.same(f.read(id, 0, 0), "")
}

func largeFile(f *fixture) {
	want := []byte(noise(1, 3<<20+17))
	id := f.file(root, "file", string(want))
	f.ok(f.b.Sync(f.ctx, id))
	for i, edge := range []int{4 << 10, 64 << 10, 128 << 10, 1 << 20, 2 << 20} {
		patch := noise(uint64(2+i), 5000)
		f.write(id, patch, int64(edge-1234))
		copy(want[edge-1234:], patch)
	}
	f.holds(id, string(want))
	f.reopen()
	f.holds(f.resolve("file").ID, string(want))
}

func buffersAreNotKept(f *fixture) {
	id, p := f.file(root, "file", ""), []byte("abc")
	f.ok(errOf(f.b.WriteAt(f.ctx, id, p, 0)))
	copy(p, "def")
	f.ok(errOf(f.b.Append(f.ctx, id, p)))
	copy(p, "xxx")
	f.holds(id, "abcdef")
	entries, err := f.b.List(f.ctx, root)
	f.ok(err)
	clear(entries)
	f.lists(root, "file")
}

func truncate(f *fixture) {
	data := noise(1, 200_000)
	id := f.file(root, "file", data)
	f.ok(f.b.Sync(f.ctx, id))
	equal(f, "size", f.set(id, backends.Update{Size: new(int64(70_001))}).Size, 70_001)
	f.holds(id, data[:70_001])
	f.set(id, backends.Update{Size: new(int64(150_000))})
	want := data[:70_001] + zeros(79_999)
	f.holds(id, want)
	f.reopen()
	id = f.resolve("file").ID
	f.holds(id, want)
	f.set(id, backends.Update{Size: new(int64(0))})
	f.write(id, "x", 9)
	f.holds(id, zeros(9)+"x")
}

func contentErrors(f *fixture) {
	p := []byte("x")
	for id, want := range map[backends.ID]syscall.Errno{
		f.mkdir(root, "dir"): syscall.EISDIR, f.create(root, "link", linkNode("file")): syscall.EINVAL,
	} {
		f.fails("ReadAt", errOf(f.b.ReadAt(f.ctx, id, p, 0)), want)
		f.fails("WriteAt", errOf(f.b.WriteAt(f.ctx, id, p, 0)), want)
		f.fails("Append", errOf(f.b.Append(f.ctx, id, p)), want)
		f.fails("Replace", errOf(f.b.Replace(f.ctx, id, strings.NewReader("x"), backends.AnyVersion)), want)
		f.fails("Allocate", f.b.Allocate(f.ctx, id, 0, 0, 1), want)
		f.fails("SetAttr of the size", errOf(f.b.SetAttr(f.ctx, id, backends.Update{Size: new(int64(0))})), want)
	}
	id := f.file(root, "file", "kept")
	f.fails("ReadAt before the start", errOf(f.b.ReadAt(f.ctx, id, p, -1)), syscall.EINVAL)
	f.fails("WriteAt before the start", errOf(f.b.WriteAt(f.ctx, id, p, -1)), syscall.EINVAL)
	f.fails("negative size", errOf(f.b.SetAttr(f.ctx, id, backends.Update{Size: new(int64(-1))})), syscall.EINVAL)
	f.fails("WriteAt past the limit", errOf(f.b.WriteAt(f.ctx, id, p, f.cfg.MaxSize)), syscall.EFBIG)
	f.fails("WriteAt at the last offset", errOf(f.b.WriteAt(f.ctx, id, p, 1<<63-1)), syscall.EFBIG)
	f.fails("Allocate past the limit", f.b.Allocate(f.ctx, id, 0, f.cfg.MaxSize, 1), syscall.EFBIG)
	tooBig := backends.Update{Size: new(f.cfg.MaxSize + 1), Perm: new(backends.Mode(0o600))}
	f.fails("size past the limit", errOf(f.b.SetAttr(f.ctx, id, tooBig)), syscall.EFBIG)
	equal(f, "mode after a failed SetAttr", f.stat(id).Mode.Perm(), 0o644)
	f.holds(id, "kept")
}

func sparseFile(f *fixture) {
	far := min(1<<40, f.cfg.MaxSize/2) + 5
	if !f.has(Holes) {
		far = 1<<20 + 5
	}
	id := f.file(root, "file", "head")
	f.write(id, "tail", far)
	f.reopen()
	attr := f.resolve("file")
	equal(f, "size", attr.Size, far+4)
	f.same(f.read(attr.ID, 0, 8), "head"+zeros(4))
	f.same(f.read(attr.ID, far/2, 100_000), zeros(100_000))
	f.same(f.read(attr.ID, far-3, 100), zeros(3)+"tail")
	if f.has(Holes) && attr.Used > 16<<20 {
		f.Errorf("a file of 8 bytes and a hole uses %d bytes", attr.Used)
	}
	for _, off := range []int64{0, far} {
		start, end, err := tree.NextData(f.ctx, f.b, attr.ID, off)
		if err != nil || start != off || end <= off || end > attr.Size {
			f.Errorf("NextData(%d) = %d, %d, %v; there is data at that offset", off, start, end, err)
		}
	}
	if start, _, err := tree.NextData(f.ctx, f.b, attr.ID, far/2); err != nil || start < far/2 || start > far {
		f.Errorf("NextData in the hole starts at %d, %v; there is data at %d", start, err, far)
	}
	_, _, err := tree.NextData(f.ctx, f.b, attr.ID, attr.Size)
	f.fails("NextData at the end", err, syscall.ENXIO)
	f.set(attr.ID, backends.Update{Size: new(int64(2))})
	f.holds(attr.ID, "he")
}

func appendToFile(f *fixture) {
	id, want := f.file(root, "log", ""), ""
	for _, line := range []string{"one\n", "", noise(1, 70_000), "two\n"} {
		off, err := f.b.Append(f.ctx, id, []byte(line))
		f.ok(err)
		equal(f, "offset", off, int64(len(want)))
		want += line
	}
	f.write(id, "O", 0)
	f.holds(id, "O"+want[1:])
}

func allocate(f *fixture) {
	const punch = backends.AllocateKeepSize | backends.AllocateZero
	data := noise(1, 200_000)
	id := f.file(root, "file", data)
	f.ok(f.b.Allocate(f.ctx, id, 0, 10, 100))
	f.ok(f.b.Allocate(f.ctx, id, backends.AllocateKeepSize, 0, 300_000))
	f.holds(id, data)
	f.ok(f.b.Allocate(f.ctx, id, 0, 199_000, 2000))
	data += zeros(1000)
	f.holds(id, data)
	f.ok(f.b.Allocate(f.ctx, id, punch, 100, 140_000))
	f.ok(f.b.Allocate(f.ctx, id, punch, 199_990, 50_000))
	data = data[:100] + zeros(140_000) + data[140_100:199_990] + zeros(1010)
	f.holds(id, data)
	f.ok(f.b.Allocate(f.ctx, id, backends.AllocateZero, 190_000, 20_000))
	f.reopen()
	f.holds(f.resolve("file").ID, data[:190_000]+zeros(20_000))
}

func replace(f *fixture) {
	id := f.file(root, "file", noise(1, 100_000))
	before := f.set(id, backends.Update{Perm: new(backends.Mode(0o750))})
	if f.has(Owners) {
		before = f.set(id, backends.Update{UID: new(uint32(1234)), GID: new(uint32(5678))})
	}
	if f.has(Xattrs) {
		f.ok(f.b.SetXattr(f.ctx, id, "user.kept", []byte("yes")))
	}
	for _, content := range []string{"short", "", noise(2, 300_000)} {
		got := f.replace(id, content)
		want := before
		want.Size, want.Ino = int64(len(content)), got.Ino
		equal(f, "attributes", essence(got), essence(want))
		equal(f, "Lookup after Replace", essence(f.resolve("file")), essence(got))
		f.holds(id, content)
	}
	if f.has(Xattrs) {
		f.hasXattrs(id, map[string]string{"user.kept": "yes"})
	}
	f.reopen()
	f.lists(root, "file")
	f.holds(f.resolve("file").ID, noise(2, 300_000))
}

// versions makes changes that keep the size, faster than a clock ticks.
func versions(f *fixture) {
	id := f.file(root, "file", "0000")
	last := f.stat(id)
	seen := map[uint64]bool{backends.AnyVersion: true}
	changed := func(what string) {
		f.Helper()
		last = f.stat(id)
		if seen[last.Version] {
			f.Errorf("after %s the version is %d, which is zero or was seen before", what, last.Version)
		}
		seen[last.Version] = true
	}
	changed("Create")
	for i := range uint64(f.scaled(10)) {
		f.write(id, noise(2*i, 4), 0)
		f.set(id, backends.Update{Mtime: &last.Mtime})
		changed("WriteAt")
		f.replace(id, noise(2*i+1, 4))
		changed("Replace")
	}
	f.ok(f.b.Allocate(f.ctx, id, backends.AllocateKeepSize|backends.AllocateZero, 0, 2))
	changed("Allocate")
	f.set(id, backends.Update{Size: new(int64(0))})
	changed("SetAttr")
	stale := last.Version
	f.ok(errOf(f.b.Append(f.ctx, id, []byte("theirs"))))
	changed("Append")

	if _, err := f.b.Replace(f.ctx, id, strings.NewReader("mine"), stale); !errors.Is(err, backends.ErrChanged) {
		f.Errorf("Replace of an old version: got %v, want ErrChanged", err)
	}
	f.holds(id, "theirs")
	attr, err := f.b.Replace(f.ctx, id, strings.NewReader("first"), f.stat(id).Version)
	f.ok(err)
	f.ok(errOf(f.b.Replace(f.ctx, id, strings.NewReader("second"), attr.Version)))
	f.holds(id, "second")
	f.lists(root, "file")
}

func brokenContent(f *fixture) {
	errSource := errors.New("the source broke")
	broken := func() io.Reader {
		return io.MultiReader(strings.NewReader(noise(1, 100_000)), iotest.ErrReader(errSource))
	}
	if _, err := f.b.Create(f.ctx, root, "new", fileNode(broken())); !errors.Is(err, errSource) {
		f.Errorf("Create: got %v, want the reader's error", err)
	}
	id := f.file(root, "file", "kept")
	if _, err := f.b.Replace(f.ctx, id, broken(), backends.AnyVersion); !errors.Is(err, errSource) {
		f.Errorf("Replace: got %v, want the reader's error", err)
	}
	f.holds(id, "kept")
	f.lists(root, "file")
}
