package backendtest

import (
	"fmt"
	"maps"
	"strings"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
)

var attrCases = []testCase{
	{"Modes", modes},
	{"ReadOnlyMode", readOnlyMode},
	{"Owners", owners},
	{"SetTimes", setTimes},
	{"ChangesSetMtime", changesSetMtime},
	{"Xattrs", xattrs},
}

// longAgo is a time that no change of today's can be mistaken for.
var longAgo = time.Unix(1_000_000_000, 123_456_789)

func modes(f *fixture) {
	all := []backends.Mode{
		backends.TypeFile | 0o666, backends.TypeFile | 0o400, backends.TypeFile | 0o4755,
		backends.TypeDir | 0o777, backends.TypeDir | 0o1700, backends.TypeDir | 0o2775,
	}
	for i, mode := range all {
		equal(f, "created mode", f.stat(f.create(root, fmt.Sprint("made", i), node(mode))).Mode, mode)
		id := f.create(root, fmt.Sprint("set", i), node(mode.Type()|0o700))
		equal(f, "set mode", f.set(id, backends.Update{Perm: new(mode.Perm())}).Mode, mode)
	}
	f.reopen()
	for i, mode := range all {
		equal(f, "created mode, later", f.resolve(fmt.Sprint("made", i)).Mode, mode)
		equal(f, "set mode, later", f.resolve(fmt.Sprint("set", i)).Mode, mode)
	}
}

// readOnlyMode writes as git does, to a file that it made without write permission.
func readOnlyMode(f *fixture) {
	id := f.create(root, "object", node(backends.TypeFile|0o444))
	f.write(id, "first", 0)
	f.b.Forget(id, 1)
	f.reopen()
	id = f.resolve("object").ID
	f.write(id, "F", 0)
	f.set(id, backends.Update{Size: new(int64(3))})
	f.holds(id, "Fir")
	equal(f, "mode", f.replace(id, "second").Mode.Perm(), 0o444)
	f.holds(id, "second")
}

func owners(f *fixture) {
	n := fileNode(nil)
	n.UID, n.GID = 1234, 5678
	id := f.create(root, "file", n)
	if !f.has(Owners) {
		own := f.stat(id)
		f.set(id, backends.Update{UID: &own.UID, GID: &own.GID})
		f.fails("giving a file away", errOf(f.b.SetAttr(f.ctx, id, backends.Update{UID: new(own.UID + 1)})), syscall.ENOTSUP, syscall.EPERM)
		return
	}
	owned := func(attr backends.Attr, uid, gid uint32) {
		f.Helper()
		equal(f, "owner", [2]uint32{attr.UID, attr.GID}, [2]uint32{uid, gid})
	}
	owned(f.stat(id), 1234, 5678)
	owned(f.set(id, backends.Update{UID: new(uint32(0))}), 0, 5678)
	owned(f.set(id, backends.Update{GID: new(uint32(42))}), 0, 42)
	owned(f.set(f.create(root, "link", linkNode("file")), backends.Update{UID: new(uint32(7)), GID: new(uint32(8))}), 7, 8)
	f.reopen()
	owned(f.resolve("file"), 0, 42)
	owned(f.resolve("link"), 7, 8)
}

func (f *fixture) sameTime(what string, got, want time.Time) {
	f.Helper()
	if got.Unix() != want.Unix() || f.has(NanoTimes) && !got.Equal(want) {
		f.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func setTimes(f *fixture) {
	atime := longAgo.Add(time.Hour)
	ids := map[string]backends.ID{"file": f.file(root, "file", "text"), "dir": f.mkdir(root, "dir"), "link": f.create(root, "link", linkNode("x"))}
	for name, id := range ids {
		f.set(id, backends.Update{Mtime: &longAgo})
		attr := f.set(id, backends.Update{Atime: &atime})
		f.sameTime(name+": mtime", attr.Mtime, longAgo)
		if f.has(NanoTimes) {
			f.sameTime(name+": atime", attr.Atime, atime)
			f.recent(name+": ctime", attr.Ctime)
		}
	}
	f.holds(ids["file"], "text")
	f.lists(ids["dir"])
	f.set(ids["file"], backends.Update{Perm: new(backends.Mode(0o600))})
	f.ok(f.rename(root, "file", root, "moved"))
	f.reopen()
	for _, name := range []string{"moved", "dir"} {
		attr := f.resolve(name)
		f.sameTime(name+": mtime, later", attr.Mtime, longAgo)
		if f.has(NanoTimes) {
			f.sameTime(name+": atime after reading", attr.Atime, atime)
		}
	}
	both := f.set(f.resolve("moved").ID, backends.Update{Size: new(int64(1)), Mtime: &atime})
	f.sameTime("mtime set with the size", both.Mtime, atime)
}

func (f *fixture) recent(what string, got time.Time) {
	f.Helper()
	if time.Since(got).Abs() > time.Hour {
		f.Errorf("%s: got %v, want the present", what, got)
	}
}

func changesSetMtime(f *fixture) {
	dir, file := f.mkdir(root, "dir"), f.file(root, "file", "text")
	f.recent("mtime of a new file", f.stat(file).Mtime)
	for _, c := range []struct {
		what   string
		id     backends.ID
		change func()
	}{
		{"WriteAt", file, func() { f.write(file, "x", 0) }},
		{"Append", file, func() { f.ok(errOf(f.b.Append(f.ctx, file, []byte("x")))) }},
		{"Replace", file, func() { f.replace(file, "other") }},
		{"SetAttr of the size", file, func() { f.set(file, backends.Update{Size: new(int64(1))}) }},
		{"Create", dir, func() { f.file(dir, "a", "") }},
		{"Rename out", dir, func() { f.ok(f.rename(dir, "a", root, "a")) }},
		{"Rename in", dir, func() { f.ok(f.rename(root, "a", dir, "a")) }},
		{"Unlink", dir, func() { f.ok(f.b.Unlink(f.ctx, dir, "a")) }},
	} {
		f.set(c.id, backends.Update{Mtime: &longAgo})
		c.change()
		f.recent("mtime after "+c.what, f.stat(c.id).Mtime)
	}
}

// hasXattrs looks at the user namespace alone, since a host may add labels.
func (f *fixture) hasXattrs(id backends.ID, want map[string]string) {
	f.Helper()
	got, err := f.b.Xattrs(f.ctx, id)
	f.ok(err)
	maps.DeleteFunc(got, func(name, _ string) bool { return !strings.HasPrefix(name, "user.") })
	if !maps.Equal(got, want) {
		f.Errorf("xattrs: got %q, want %q", got, want)
	}
	clear(got) // the caller owns the map
}

func xattrs(f *fixture) {
	ids := []backends.ID{f.file(root, "file", ""), f.mkdir(root, "dir")}
	if !f.has(Xattrs) {
		f.fails("SetXattr", f.b.SetXattr(f.ctx, ids[0], "user.a", []byte("x")), syscall.ENOTSUP)
		got, err := f.b.Xattrs(f.ctx, ids[0])
		f.fails("Xattrs", err, 0, syscall.ENOTSUP)
		equal(f, "number of xattrs", len(got), 0)
		return
	}
	want := map[string]string{"user.binary": noise(1, 300), "user.empty": ""}
	for _, id := range ids {
		f.hasXattrs(id, nil)
		f.ok(f.b.SetXattr(f.ctx, id, "user.gone", []byte("x")))
		f.ok(f.b.SetXattr(f.ctx, id, "user.binary", []byte("first")))
		for name, value := range want {
			f.ok(f.b.SetXattr(f.ctx, id, name, append([]byte{}, value...)))
		}
		f.ok(f.b.SetXattr(f.ctx, id, "user.gone", nil))
		f.fails("removing twice", f.b.SetXattr(f.ctx, id, "user.gone", nil), backends.ErrNoXattr)
		f.hasXattrs(id, want)
		f.hasXattrs(id, want)
	}
	f.ok(f.rename(root, "file", root, "moved"))
	f.reopen()
	f.hasXattrs(f.resolve("moved").ID, want)
	f.hasXattrs(f.resolve("dir").ID, want)
}
