package backendtest

import (
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

var renameCases = []testCase{
	{"RenameFile", renameFile},
	{"RenameOver", renameOver},
	{"RenameDirectory", renameDirectory},
	{"RenameErrors", renameErrors},
	{"RenameNoReplace", renameNoReplace},
	{"RenameExchange", renameExchange},
}

func renameFile(f *fixture) {
	dir, id := f.mkdir(root, "dir"), f.file(root, "a", "text")
	before := f.stat(id)
	f.ok(f.rename(root, "a", root, "a"))
	f.ok(f.rename(root, "a", root, "b"))
	f.ok(f.rename(root, "b", dir, "c"))
	equal(f, "attributes", essence(f.resolve("dir/c")), essence(before))
	f.write(id, "n", 0)
	f.reopen()
	f.lists(root, "dir")
	f.holds(f.resolve("dir/c").ID, "next")
}

func renameOver(f *fixture) {
	old, fresh := f.file(root, "file", "old"), f.file(root, "file.tmp", "fresh")
	f.ok(f.rename(root, "file.tmp", root, "file"))
	equal(f, "ID", f.resolve("file").ID, fresh)
	equal(f, "Nlink of the replaced file", f.stat(old).Nlink, 0)
	f.write(old, "er", 3)
	f.holds(old, "older")
	f.b.Forget(old, 1)
	f.reopen()
	f.lists(root, "file")
	f.holds(f.resolve("file").ID, "fresh")
}

func renameDirectory(f *fixture) {
	a := f.mkdir(root, "a")
	sub := f.mkdir(a, "sub")
	id := f.file(sub, "file", "text")
	f.b.Forget(f.file(sub, "forgotten", "kept"), 1)
	f.file(f.mkdir(root, "ab"), "bystander", "")
	to := f.mkdir(root, "to")
	empty := f.mkdir(to, "b")
	f.ok(f.rename(root, "a", to, "b"))
	equal(f, "ID of the directory", f.resolve("to/b").ID, a)
	equal(f, "ID of a file below", f.resolve("to/b/sub/file").ID, id)
	equal(f, "Nlink of the replaced directory", f.stat(empty).Nlink, 0)
	f.write(id, "n", 0)
	f.file(sub, "later", "")
	f.lists(f.mkdir(root, "a"))
	f.reopen()
	f.lists(f.resolve("a").ID)
	f.lists(f.resolve("ab").ID, "bystander")
	f.lists(f.resolve("to/b/sub").ID, "file", "forgotten", "later")
	f.holds(f.resolve("to/b/sub/file").ID, "next")
	f.holds(f.resolve("to/b/sub/forgotten").ID, "kept")
}

func renameErrors(f *fixture) {
	full := f.mkdir(root, "full")
	sub := f.mkdir(full, "sub")
	f.mkdir(root, "empty")
	file := f.file(root, "file", "")
	f.fails("nothing", f.rename(root, "missing", root, "file"), syscall.ENOENT)
	f.fails("file over directory", f.rename(root, "file", root, "empty"), syscall.EISDIR)
	f.fails("directory over file", f.rename(root, "empty", root, "file"), syscall.ENOTDIR)
	f.fails("over a full directory", f.rename(root, "empty", root, "full"), syscall.ENOTEMPTY)
	f.fails("over its parent", f.rename(full, "sub", root, "full"), syscall.ENOTEMPTY)
	f.fails("into itself", f.rename(root, "full", full, "x"), syscall.EINVAL)
	f.fails("below itself", f.rename(root, "full", sub, "x"), syscall.EINVAL)
	f.fails("into a file", f.rename(root, "empty", file, "x"), syscall.ENOTDIR)
	f.ok(f.rename(root, "full", root, "full"))
	f.lists(root, "empty", "file", "full")
	f.lists(full, "sub")
}

func renameNoReplace(f *fixture) {
	a, b := f.file(root, "a", "A"), f.file(root, "b", "B")
	f.fails("taken name", f.b.Rename(f.ctx, root, "a", root, "b", backends.RenameNoReplace), syscall.EEXIST)
	f.ok(f.b.Rename(f.ctx, root, "a", root, "c", backends.RenameNoReplace))
	f.lists(root, "b", "c")
	equal(f, "ID of b", f.resolve("b").ID, b)
	equal(f, "ID of c", f.resolve("c").ID, a)
}

func renameExchange(f *fixture) {
	parent := f.mkdir(root, "parent")
	dir, file := f.mkdir(parent, "x"), f.file(root, "y", "text")
	err := f.b.Rename(f.ctx, parent, "x", root, "y", backends.RenameExchange)
	if !f.has(Exchange) {
		f.fails("exchange", err, syscall.ENOTSUP)
		equal(f, "ID of y", f.resolve("y").ID, file)
		return
	}
	f.ok(err)
	equal(f, "ID of x", f.resolve("parent/x").ID, file)
	equal(f, "ID of y", f.resolve("y").ID, dir)
	f.file(dir, "inner", "")
	f.write(file, "n", 0)
	f.fails("with nothing", f.b.Rename(f.ctx, root, "y", root, "z", backends.RenameExchange), syscall.ENOENT)
	f.fails("with its parent", f.b.Rename(f.ctx, dir, "inner", root, "y", backends.RenameExchange), syscall.EINVAL)
	f.fails("with its child", f.b.Rename(f.ctx, root, "y", dir, "inner", backends.RenameExchange), syscall.EINVAL)
	f.reopen()
	f.lists(f.resolve("y").ID, "inner")
	f.holds(f.resolve("parent/x").ID, "next")
}
