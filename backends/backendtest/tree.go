package backendtest

import (
	"fmt"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

var treeCases = []testCase{
	{"EmptyRoot", emptyRoot},
	{"CreateAndRemove", createAndRemove},
	{"TreeErrors", treeErrors},
	{"BadNames", badNames},
	{"AwkwardNames", awkwardNames},
	{"WideDirectory", wideDirectory},
	{"DeepDirectory", deepDirectory},
	{"DirectoryLinkCount", directoryLinkCount},
	{"Symlinks", symlinks},
	{"SpecialFiles", specialFiles},
	{"HardLinks", hardLinks},
}

func emptyRoot(f *fixture) {
	attr := f.stat(root)
	equal(f, "ID", attr.ID, root)
	equal(f, "type", attr.Mode.Type(), backends.TypeDir)
	if attr.Ino == 0 || attr.Nlink == 0 || f.b.Info().Kind == "" {
		f.Errorf("Ino, Nlink and Kind must be set: %+v, %+v", attr, f.b.Info())
	}
	f.b.Forget(root, 5)
	f.lists(root)
	f.ok(f.b.Sync(f.ctx, root))
	f.ok(f.b.Sync(f.ctx, backends.All))
	usage, err := f.b.Usage(f.ctx, root)
	f.ok(err)
	if usage.Free == 0 {
		f.Errorf("an empty store has no free space: %+v", usage)
	}
}

func createAndRemove(f *fixture) {
	dir := f.mkdir(root, "dir")
	made, err := f.b.Create(f.ctx, dir, "file", fileNode(strings.NewReader("text")))
	f.ok(err)
	equal(f, "mode", made.Mode, backends.TypeFile|0o644)
	equal(f, "Nlink", made.Nlink, 1)
	equal(f, "size", made.Size, 4)
	equal(f, "Lookup after Create", essence(f.resolve("dir/file")), essence(made))
	f.lists(root, "dir")
	f.lists(dir, "file")
	f.ok(f.b.Unlink(f.ctx, dir, "file"))
	f.fails("Lookup after Unlink", errOf(f.b.Lookup(f.ctx, dir, "file")), syscall.ENOENT)
	f.lists(dir)
	f.ok(f.b.Rmdir(f.ctx, root, "dir"))
	f.lists(root)
	f.holds(f.file(root, "dir", "now a file"), "now a file")
}

func treeErrors(f *fixture) {
	dir, file := f.mkdir(root, "dir"), f.file(root, "file", "kept")
	link := f.create(root, "link", linkNode("dir"))
	f.file(dir, "inner", "")
	for _, name := range []string{"dir", "file", "link"} {
		for _, n := range []backends.Node{fileNode(nil), fileNode(strings.NewReader("new")), node(backends.TypeDir | 0o755), linkNode("x")} {
			f.fails("Create over "+name, errOf(f.b.Create(f.ctx, root, name, n)), syscall.EEXIST)
		}
	}
	for _, id := range []backends.ID{file, link} {
		f.fails("Lookup in no directory", errOf(f.b.Lookup(f.ctx, id, "inner")), syscall.ENOTDIR)
		f.fails("List of no directory", errOf(f.b.List(f.ctx, id)), syscall.ENOTDIR)
		f.fails("Create in no directory", errOf(f.b.Create(f.ctx, id, "x", fileNode(nil))), syscall.ENOTDIR)
		f.fails("Unlink in no directory", f.b.Unlink(f.ctx, id, "inner"), syscall.ENOTDIR)
	}
	f.fails("Lookup of nothing", errOf(f.b.Lookup(f.ctx, root, "missing")), syscall.ENOENT)
	f.fails("Unlink of nothing", f.b.Unlink(f.ctx, root, "missing"), syscall.ENOENT)
	f.fails("Rmdir of nothing", f.b.Rmdir(f.ctx, root, "missing"), syscall.ENOENT)
	f.fails("Unlink of a directory", f.b.Unlink(f.ctx, root, "dir"), syscall.EISDIR)
	f.fails("Rmdir of a file", f.b.Rmdir(f.ctx, root, "file"), syscall.ENOTDIR)
	f.fails("Rmdir of a symlink", f.b.Rmdir(f.ctx, root, "link"), syscall.ENOTDIR)
	f.fails("Rmdir of a full directory", f.b.Rmdir(f.ctx, root, "dir"), syscall.ENOTEMPTY)
	f.fails("Create of no type", errOf(f.b.Create(f.ctx, root, "x", node(0o644))), syscall.EINVAL)
	f.lists(root, "dir", "file", "link")
	f.lists(dir, "inner")
	f.holds(file, "kept")
}

func badNames(f *fixture) {
	dir := f.mkdir(root, "a")
	file := f.file(dir, "b", "")
	for name, want := range map[string]syscall.Errno{
		"": syscall.EINVAL, ".": syscall.EINVAL, "..": syscall.EINVAL, "a/b": syscall.EINVAL, "../a": syscall.EINVAL,
		"a\x00": syscall.EINVAL, strings.Repeat("n", backends.MaxName+1): syscall.ENAMETOOLONG,
	} {
		what := fmt.Sprintf(" of %.10q", name)
		f.fails("Lookup"+what, errOf(f.b.Lookup(f.ctx, root, name)), want)
		f.fails("Create"+what, errOf(f.b.Create(f.ctx, root, name, fileNode(nil))), want)
		f.fails("Unlink"+what, f.b.Unlink(f.ctx, root, name), want)
		f.fails("Rmdir"+what, f.b.Rmdir(f.ctx, root, name), want)
		f.fails("Rename"+what, f.rename(root, name, dir, "c"), want)
		f.fails("Rename to the name"+what, f.rename(dir, "b", root, name), want)
		if f.has(HardLinks) {
			f.fails("Link"+what, errOf(f.b.Link(f.ctx, file, root, name)), want)
		}
	}
	f.lists(root, "a")
	f.lists(dir, "b")
}

func awkwardNames(f *fixture) {
	names := []string{
		" lead", "trail ", "dot.", "...", ".hidden", "-rf", "new\nline", "tab\t", "\x01\x1b\x7f", "100%", "%2F", "%00",
		"a_b", "*", "?", "[a]", "{a,b}", `back\slash`, `"'`, "$(x)`y`;&|", "#?=+:", "case", "CASE", "caf\u00e9", "cafe\u0301",
		"\U0001F600", "\xff\xfe", "half\xc3", "\uFFFD", ".wh.name", strings.Repeat("n", backends.MaxName), strings.Repeat("\u20ac", backends.MaxName/3),
	}
	dir := f.mkdir(root, "files")
	for _, name := range names {
		f.file(dir, name, "in "+name)
	}
	const parent = "d %*\n\xff'"
	f.file(f.mkdir(root, parent), "inner", "inner")
	f.reopen()
	dir = f.resolve("files").ID
	f.lists(dir, names...)
	f.holds(f.resolve(parent+"/inner").ID, "inner")
	for _, name := range names {
		f.holds(f.resolve("files/"+name).ID, "in "+name)
		f.ok(f.b.Unlink(f.ctx, dir, name))
	}
	f.lists(dir)
}

func wideDirectory(f *fixture) {
	var names []string
	inodes := map[uint64]bool{0: true, f.stat(root).Ino: true}
	for i := range f.scaled(600) {
		name := fmt.Sprintf("a rather long name, number %d", i)
		names = append(names, name)
		id := f.file(root, name, "")
		ino := f.stat(id).Ino
		if inodes[ino] {
			f.Errorf("%s: Ino %d is zero or taken", name, ino)
		}
		inodes[ino] = true
		f.b.Forget(id, 1)
	}
	f.lists(root, names...)
	half := len(names) / 2
	for _, name := range names[:half] {
		f.ok(f.b.Unlink(f.ctx, root, name))
	}
	f.lists(root, names[half:]...)
}

// deepDirectory keeps a reference to the deepest directory alone.
func deepDirectory(f *fixture) {
	dir, depth := root, f.scaled(40)
	for range depth {
		next := f.mkdir(dir, "level")
		f.b.Forget(dir, 1)
		dir = next
	}
	f.ok(f.rename(root, "level", root, "top"))
	id := f.file(dir, "leaf", "deep")
	equal(f, "ID", f.resolve("top/"+strings.Repeat("level/", depth-1)+"leaf").ID, id)
	f.holds(id, "deep")
}

func directoryLinkCount(f *fixture) {
	a, b := f.mkdir(root, "a"), f.mkdir(root, "b")
	counts := func(dir backends.ID, want uint32) {
		f.Helper()
		if got := f.stat(dir).Nlink; got != want && got != 1 {
			f.Errorf("Nlink: got %d, want %d or 1", got, want)
		}
	}
	counts(a, 2)
	f.mkdir(a, "x")
	f.mkdir(a, "y")
	f.file(a, "file", "")
	counts(a, 4)
	f.ok(f.rename(a, "x", b, "x"))
	counts(a, 3)
	counts(b, 3)
	f.ok(f.rename(a, "y", b, "x"))
	counts(a, 2)
	counts(b, 3)
	f.ok(f.b.Rmdir(f.ctx, b, "x"))
	counts(b, 2)
}

func symlinks(f *fixture) {
	targets := []string{"missing", "/", "../../outside", "a//b/./", "odd \n\xff", strings.Repeat("t/", 500)}
	for i, target := range targets {
		f.create(root, fmt.Sprint(i), linkNode(target))
	}
	f.reopen()
	for i, target := range targets {
		attr := f.resolve(fmt.Sprint(i))
		equal(f, "type", attr.Mode.Type(), backends.TypeSymlink)
		equal(f, "size", attr.Size, int64(len(target)))
		got, err := f.b.Readlink(f.ctx, attr.ID)
		f.ok(err)
		equal(f, "target", got, target)
	}
	f.fails("Readlink of a file", errOf(f.b.Readlink(f.ctx, f.file(root, "file", "x"))), syscall.EINVAL)
	f.fails("Readlink of a directory", errOf(f.b.Readlink(f.ctx, root)), syscall.EINVAL)
	f.fails("empty target", errOf(f.b.Create(f.ctx, root, "bad", linkNode(""))), syscall.ENOENT)
	long := linkNode(strings.Repeat("t", backends.MaxTarget+1))
	f.fails("long target", errOf(f.b.Create(f.ctx, root, "bad", long)), syscall.ENAMETOOLONG)
}

func specialFiles(f *fixture) {
	for name, typ := range map[string]backends.Mode{"fifo": backends.TypeFIFO, "socket": backends.TypeSocket, "device": backends.TypeChar} {
		n := node(typ | 0o640)
		if typ == backends.TypeChar {
			n.Rdev = 0x103
		}
		attr, err := f.b.Create(f.ctx, root, name, n)
		if !f.has(SpecialFiles) {
			f.fails("Create of a "+name, err, syscall.ENOTSUP)
			continue
		}
		if typ == backends.TypeChar && backends.Errno(err) == syscall.EPERM {
			continue // a host's own filesystem keeps devices for root
		}
		f.ok(err)
		f.fails("ReadAt of a "+name, errOf(f.b.ReadAt(f.ctx, attr.ID, make([]byte, 1), 0)), syscall.EINVAL)
		f.ok(f.b.Sync(f.ctx, attr.ID))
		f.reopen()
		attr = f.resolve(name)
		equal(f, "mode", attr.Mode, n.Mode)
		equal(f, "Rdev", attr.Rdev, n.Rdev)
		equal(f, "mode after SetAttr", f.set(attr.ID, backends.Update{Perm: new(backends.Mode(0o600))}).Mode, typ|0o600)
		f.lists(root, name)
		f.ok(f.b.Unlink(f.ctx, root, name))
	}
	f.lists(root)
}

func hardLinks(f *fixture) {
	dir, id := f.mkdir(root, "dir"), f.file(root, "one", "old")
	linked, err := f.b.Link(f.ctx, id, dir, "two")
	if !f.has(HardLinks) {
		f.fails("Link", err, syscall.ENOTSUP)
		f.lists(dir)
		return
	}
	f.ok(err)
	equal(f, "ID", linked.ID, id)
	equal(f, "Nlink", linked.Nlink, 2)
	f.fails("Link over a name", errOf(f.b.Link(f.ctx, id, root, "dir")), syscall.EEXIST)
	f.fails("Link of a directory", errOf(f.b.Link(f.ctx, dir, root, "other")), syscall.EPERM)
	f.ok(f.rename(root, "one", dir, "two")) // two names of one node: nothing happens
	equal(f, "Nlink after Replace", f.replace(id, "replaced").Nlink, 2)

	f.reopen()
	one, two := f.resolve("one"), f.resolve("dir/two")
	equal(f, "the two names", essence(two), essence(one))
	id, dir = one.ID, f.resolve("dir").ID
	f.holds(id, "replaced")
	f.ok(f.b.Unlink(f.ctx, root, "one"))
	equal(f, "Nlink after Unlink", f.stat(id).Nlink, 1)
	f.write(id, "R", 0)
	f.holds(f.resolve("dir/two").ID, "Replaced")
	f.ok(f.b.Unlink(f.ctx, dir, "two"))
	f.fails("Link of an unlinked node", errOf(f.b.Link(f.ctx, id, root, "back")), syscall.ENOENT)

	linked, err = f.b.Link(f.ctx, f.create(root, "link", linkNode("dir")), root, "link2")
	f.ok(err)
	equal(f, "type of a linked symlink", linked.Mode.Type(), backends.TypeSymlink)
}
