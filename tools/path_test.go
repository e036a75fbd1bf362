package tools_test

import (
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/tools"
)

func TestSpellingsOfOnePath(t *testing.T) {
	f := setup(t, config{})
	f.files("/d/a.txt", "x", mountpoint+"x/b", "beside", mountpoint+"/c", "within")
	for _, p := range []string{"/d/a.txt", "d/a.txt", "./d//a.txt", mountpoint + "/d/./a.txt"} {
		equal(t, must(f.read(p)).FileData.Content, "x")
	}
	equal(t, f.ls(mountpoint), "/d/ /mnt/")
	equal(t, must(f.read(mountpoint+"x/b")).FileData.Content, "beside")
	// A workspace path that looks like a host path is listed in a form that leads back to it.
	equal(t, f.ls("/mnt"), "/mnt/ws/mnt/ws/ /mnt/wsx/")
	equal(t, must(f.read(f.ls("/mnt/ws/mnt/ws/"))).FileData.Content, "within")
}

func TestBadPathsChangeNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fixture) {
		f.files("/d/a", "x")
		f.make("/pipe", backends.Node{Mode: backends.TypeFIFO | 0o644})
		before := f.tree()
		for p, words := range map[string]string{
			"": "empty", "/d/../b": `".."`, "/a\x00b": "NUL", "~/x": "home", `C:\x`: "Windows", "/pipe": "pipe",
			"/new/" + strings.Repeat("n", 256): "255 bytes", strings.Repeat("/n", 3000): "limit is 4096",
		} {
			fails(t, f.write(p, "y"), tools.CodeInvalidPath, words)
			fails(t, errorOf(f.read(p)), tools.CodeInvalidPath, words)
		}
		fails(t, f.write("/d", "y"), tools.CodeIsDirectory, "/d: is a directory")
		fails(t, f.write("/new/", "y"), tools.CodeIsDirectory, "slash")
		fails(t, f.edit("/", "x", "y"), tools.CodeIsDirectory, "is a directory")
		fails(t, f.write("/d/a/b/c", "y"), tools.CodeNotDirectory, "/d/a: not a directory")
		fails(t, f.edit("/nope", "x", "y"), tools.CodeNotFound, "not found")
		fails(t, errorOf(f.Ls(ctx, tools.LsArgs{Dialect: "rust"})), tools.CodeInvalidArgument, "dialect")
		equal(t, errors.Is(errorOf(f.read("/nope")), fs.ErrNotExist), true)
		equal(t, f.tree(), before)
	})
}

func TestAnyNameMakesTheRoundTrip(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fixture) {
		for _, name := range []string{"caf\xe9", "\uFFFDE9", " a\nb ", `*[{\`, "..."} {
			f.files("/"+name, name)
			listed := f.ls("/")
			equal(t, listed, "/"+format.EscapePath(name))
			equal(t, paths(must(f.Glob(ctx, tools.GlobArgs{Pattern: "*", Hidden: true})).Matches), listed)
			check(f.write(listed, "new"))
			equal(t, f.tree(), map[string]string{"/" + name: "new"})
			check(f.delete(listed))
		}
	})
}

func TestSymlinks(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fixture) {
		f.files("/d/e/a", "x")
		for link, target := range map[string]string{
			"/in/relative": "../d/e/a", "/in/host": mountpoint + "/d/e/a", "/in/rooted": "/d/e/a", "/in/via": "../dir/../e/a",
			"/dir": "d/e", "/dangling": "d/new", "/out/up": "../../d/e/a", "/out/host": "/etc/passwd", "/loop": "loop",
		} {
			f.symlink(link, target)
		}
		for _, p := range []string{"/in/relative", "/in/host", "/in/rooted", "/in/via", "/dir/a"} {
			check(f.write(p, p))
			equal(t, f.content("/d/e/a"), p)
		}
		check(f.write("/dangling", "made"))
		equal(t, f.content("/d/new"), "made")
		before := f.tree()
		for p, words := range map[string]string{"/out/up": "outside", "/out/host": "outside", "/loop": "loop", "/loop/x": "loop"} {
			fails(t, f.write(p, "y"), tools.CodeInvalidPath, words)
			fails(t, errorOf(f.read(p)), tools.CodeInvalidPath, words)
		}
		equal(t, f.tree(), before)
		equal(t, f.ls("/"), "/d/ /dangling /dir/ /in/ /loop /out/")
		equal(t, f.ls("/dir"), "/dir/a")
		equal(t, paths(must(f.Glob(ctx, tools.GlobArgs{Pattern: "{a,host}"})).Matches), "/d/e/a /in/host")
		check(f.delete("/dir/"))
		equal(t, f.ls("/d/e"), "/d/e/a")
	})
}

func TestLs(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fixture) {
		f.files("/d/b/x", "", "/d/.a", "12345", "/d/b.txt", "")
		entries := must(f.Ls(ctx, tools.LsArgs{Path: "/d/"})).Entries
		equal(t, paths(entries), "/d/.a /d/b.txt /d/b/")
		modified := f.stat("/d/.a").Mtime.UTC().Format("2006-01-02T15:04:05.000000+00:00")
		equal(t, entries[0], tools.FileInfo{Path: "/d/.a", Size: 5, ModifiedAt: modified})
		fails(t, errorOf(f.Ls(ctx, tools.LsArgs{Path: "/nope"})), tools.CodeNotFound, "path_not_found")
		fails(t, errorOf(f.Ls(ctx, tools.LsArgs{Path: "/d/.a"})), tools.CodeNotDirectory, "not a directory (not_a_directory)")
		equal(t, must(f.Ls(ctx, tools.LsArgs{Path: "/nope", Dialect: tools.JavaScript})).Entries, []tools.FileInfo{})
	})
}

func TestPermissionBitsBindAllButRoot(t *testing.T) {
	f := setup(t, config{})
	f.files("/none", "x", "/ro", "x", "/shut/a", "x", "/d/fixed/a", "x", "/d/b", "")
	for p, perm := range map[string]backends.Mode{"/none": 0, "/ro": 0o444, "/shut": 0o600, "/d/fixed": 0o555} {
		f.chmod(p, perm)
	}
	f.SetUID(1000)
	before := f.tree()
	for _, err := range []error{
		errorOf(f.Download(ctx, tools.DownloadArgs{Path: "/none"}, io.Discard)), errorOf(f.read("/shut/a")),
		errorOf(f.Copy(ctx, tools.MoveArgs{Source: "/none", Destination: "/copy"})), errorOf(f.Ls(ctx, tools.LsArgs{Path: "/shut"})),
		errorOf(f.Append(ctx, tools.AppendArgs{FilePath: "/ro", Content: "y"})),
		f.write("/ro", "y"), f.edit("/ro", "x", "y"), f.write("/d/fixed/new", "y"), f.delete("/d/fixed/a"), f.delete("/d"),
	} {
		fails(t, err, tools.CodePermissionDenied, "by its mode")
	}
	equal(t, f.tree(), before)
	found := must(f.Grep(ctx, tools.GrepArgs{Pattern: "x"}))
	equal(t, hits(found), "/d/fixed/a:1 /ro:1")
	equal(t, found.TruncationReason, tools.TruncatedByMode)
	f.SetUID(0)
	check(f.edit("/none", "x", "y"))
}

func TestRulesLeakNothing(t *testing.T) {
	f := setup(t, config{deny: []string{"read,write:/d/secrets/**", "read:**/*.key", "write:/e/keep"}})
	f.files("/d/secrets/.env", "canary", "/d/id.key", "canary", "/d/open", "canary", "/e/a", "", "/e/keep", "", "/e/z", "")
	f.symlink("/d/link", "id.key")
	before := f.tree()
	entries := must(f.Ls(ctx, tools.LsArgs{Path: "/d"})).Entries
	equal(t, paths(entries), "/d/link /d/open")
	equal(t, entries[0].Size, 0)
	globbed := must(f.Glob(ctx, tools.GlobArgs{Pattern: "d/**", Hidden: true, IncludeDirs: true}))
	equal(t, paths(globbed.Matches), "/d/open")
	grepped := must(f.Grep(ctx, tools.GrepArgs{Pattern: "canary"}))
	equal(t, hits(grepped), "/d/open:1")
	equal(t, globbed.Truncated || grepped.Truncated, false)
	for _, err := range []error{
		errorOf(f.read("/d/link")), f.edit("/d/id.key", "nope", ""), f.write("/d/secrets/a/b", ""),
		errorOf(f.Grep(ctx, tools.GrepArgs{Pattern: "c", Path: "/d/id.key"})),
		errorOf(f.Copy(ctx, tools.MoveArgs{Source: "/d/id.key", Destination: "/new/plain"})),
		errorOf(f.Move(ctx, tools.MoveArgs{Source: "/d/id.key", Destination: "/new/plain"})),
		errorOf(f.WriteFile(ctx, tools.WriteArgs{FilePath: "/d/id.key", Version: "guess"})),
	} {
		fails(t, err, tools.CodePermissionDenied, "permission denied")
	}
	for _, dir := range []string{"/d", "/e"} {
		err := f.delete(dir)
		fails(t, err, tools.CodePermissionDenied, "nothing was deleted")
		equal(t, strings.Contains(err.Error(), "id.key"), false)
	}
	equal(t, f.tree(), before)
	must(f.Append(ctx, tools.AppendArgs{FilePath: "/d/id.key", Content: "!"}))
	equal(t, f.content("/d/id.key"), "canary!")
}
