package backendtest

import (
	"context"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

var lifeCases = []testCase{
	{"References", references},
	{"UnlinkedFile", unlinkedFile},
	{"UnlinkedSymlink", unlinkedSymlink},
	{"RemovedDirectory", removedDirectory},
	{"CancelledContext", cancelledContext},
	{"InodeNumbers", inodeNumbers},
}

func references(f *fixture) {
	dir := f.mkdir(root, "dir")
	id := f.file(dir, "file", "text")
	f.b.Forget(dir, 1)
	for range 3 {
		equal(f, "ID", f.resolve("dir/file").ID, id)
	}
	f.b.Forget(id, 3)
	f.write(id, "n", 0)
	f.b.Forget(id, 1)
	if attr, err := f.b.Stat(f.ctx, id); err != nil {
		f.fails("Stat of a forgotten ID", err, syscall.ESTALE)
	} else {
		equal(f, "size by a forgotten ID", attr.Size, 4)
	}
	f.holds(f.resolve("dir/file").ID, "next")
	f.fails("Stat of an ID never given", errOf(f.b.Stat(f.ctx, backends.MaxID-7)), syscall.ESTALE)
}

func unlinkedFile(f *fixture) {
	dir := f.mkdir(root, "dir")
	data := noise(1, 100_000)
	f.b.Forget(f.file(dir, "file", data), 1)
	f.reopen() // so that the content is in no cache when its name goes
	id, dir := f.resolve("dir/file").ID, f.resolve("dir").ID
	f.ok(f.b.Unlink(f.ctx, dir, "file"))
	f.ok(f.b.Rmdir(f.ctx, root, "dir"))
	f.b.Forget(dir, 1)
	other := f.file(f.mkdir(root, "dir"), "file", "other")
	if other == id || f.stat(other).Ino == f.stat(id).Ino {
		f.Errorf("a new file has the ID or Ino of one that is still referenced")
	}
	f.ok(f.b.Sync(f.ctx, backends.All))
	equal(f, "Nlink", f.stat(id).Nlink, 0)
	f.holds(id, data)
	f.write(id, "abc", 0)
	f.set(id, backends.Update{Size: new(int64(3)), Perm: new(backends.Mode(0o600)), Mtime: &longAgo})
	f.ok(errOf(f.b.Append(f.ctx, id, []byte("d"))))
	f.holds(id, "abcd")
	equal(f, "mode", f.replace(id, "replaced").Mode.Perm(), 0o600)
	f.ok(f.b.Sync(f.ctx, id))
	f.holds(id, "replaced")
	f.reopen()
	f.lists(f.resolve("dir").ID, "file")
	f.holds(f.resolve("dir/file").ID, "other")
}

func unlinkedSymlink(f *fixture) {
	id := f.create(root, "link", linkNode("target"))
	f.ok(f.b.Unlink(f.ctx, root, "link"))
	equal(f, "Nlink", f.stat(id).Nlink, 0)
	target, err := f.b.Readlink(f.ctx, id)
	f.ok(err)
	equal(f, "target", target, "target")
}

func removedDirectory(f *fixture) {
	dir := f.mkdir(root, "dir")
	f.file(root, "file", "")
	f.ok(f.b.Rmdir(f.ctx, root, "dir"))
	again := f.mkdir(root, "dir")
	f.file(again, "inner", "")
	equal(f, "Nlink", f.stat(dir).Nlink, 0)
	f.fails("Lookup", errOf(f.b.Lookup(f.ctx, dir, "inner")), syscall.ENOENT)
	f.fails("Create", errOf(f.b.Create(f.ctx, dir, "new", fileNode(nil))), syscall.ENOENT)
	f.fails("Rename", f.rename(root, "file", dir, "new"), syscall.ENOENT)
	entries, err := f.b.List(f.ctx, dir)
	f.fails("List", err, 0, syscall.ENOENT)
	equal(f, "entries", len(entries), 0)
	f.lists(again, "inner")
}

// cancelledContext lets a call succeed or fail, as long as it says which.
func cancelledContext(f *fixture) {
	ctx, cancel := context.WithCancel(f.ctx)
	cancel()
	id, want := f.file(root, "file", "old"), "old"
	if _, err := f.b.WriteAt(ctx, id, []byte("new"), 0); err == nil {
		want = "new"
	}
	name := "file"
	if f.b.Rename(ctx, root, "file", root, "moved", backends.RenameReplace) == nil {
		name = "moved"
	}
	f.lists(root, name)
	f.holds(id, want)
}

func inodeNumbers(f *fixture) {
	inodes := map[string]uint64{}
	for name, id := range map[string]backends.ID{"dir": f.mkdir(root, "dir"), "file": f.file(root, "file", "text")} {
		inodes[name] = f.stat(id).Ino
		f.b.Forget(id, 1)
	}
	if f.has(StableInodes) {
		f.reopen()
	}
	fresh := f.stat(f.file(root, "fresh", "")).Ino
	for name, ino := range inodes {
		got := f.resolve(name).Ino
		if got == fresh || f.has(StableInodes) && got != ino {
			f.Errorf("%s: Ino was %d and is %d; a new file has %d", name, ino, got, fresh)
		}
	}
}
