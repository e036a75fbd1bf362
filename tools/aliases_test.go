package tools_test

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/tools"
)

var (
	agent    = tree.WithCaller(ctx, tree.Caller{PlainPaths: true})
	approved = tree.WithCaller(ctx, tree.Caller{PlainPaths: true, Approved: true})
)

// reach returns the errors of each tool that could show or change /secrets/key, by a name for its directory.
func (f *fixture) reach(ctx context.Context, dir string) []error {
	file := dir + "/key"
	return []error{
		errorOf(f.ReadFile(ctx, tools.ReadArgs{FilePath: file})),
		errorOf(f.Ls(ctx, tools.LsArgs{Path: dir})),
		errorOf(f.Glob(ctx, tools.GlobArgs{Pattern: "*", Path: dir})),
		errorOf(f.Grep(ctx, tools.GrepArgs{Pattern: "s", Path: dir})),
		errorOf(f.Download(ctx, tools.DownloadArgs{Path: file}, io.Discard)),
		errorOf(f.EditFile(ctx, tools.EditArgs{FilePath: file, OldString: "secret", NewString: "x"})),
		errorOf(f.Append(ctx, tools.AppendArgs{FilePath: file, Content: "x"})),
		errorOf(f.WriteFile(ctx, tools.WriteArgs{FilePath: dir + "/new/file"})),
		errorOf(f.Upload(ctx, tools.UploadArgs{Path: file}, strings.NewReader("x"))),
		errorOf(f.Copy(ctx, tools.MoveArgs{Source: file, Destination: dir + "/copy"})),
		errorOf(f.Move(ctx, tools.MoveArgs{Source: file, Destination: dir + "/moved"})),
		errorOf(f.Delete(ctx, tools.DeleteArgs{FilePath: dir + "/moved"})),
	}
}

func TestAgentGetsAFileByOneNameOnly(t *testing.T) {
	f := setup(t, config{})
	f.files("/sécrets/key", "secret", "/.deepmount/at/x/sécrets/key", "secret")
	f.symlink("/link", "sécrets")
	f.symlink("/past", ".deepmount/at/x/sécrets")
	before := f.tree()
	for alias, words := range map[string]string{
		mountpoint + "/sécrets": "path, /sécrets", "//sécrets": "path, /sécrets", "/./sécrets": "path, /sécrets", "/s\uFFFDC3\uFFFDA9crets": "path, /sécrets",
		"/link": "path, /sécrets", "/.deepmount/at/x/sécrets": "closed", "/past": "closed",
	} {
		for _, err := range f.reach(agent, alias) {
			fails(t, err, tools.CodeInvalidPath, words)
		}
		equal(t, must(f.read(alias+"/key")).FileData.Content, "secret")
	}
	equal(t, f.tree(), before)
	for _, top := range []string{"/", "/.", ".", ""} {
		equal(t, paths(must(f.Ls(agent, tools.LsArgs{Path: top})).Entries), f.ls("/"))
	}
	must(f.Ls(agent, tools.LsArgs{Path: "./sécrets/"}))
	must(f.Delete(agent, tools.DeleteArgs{FilePath: "/link"}))
	for _, err := range f.reach(agent, "/sécrets") {
		check(err)
	}
}

func TestAskRuleWaitsForApproval(t *testing.T) {
	f := setup(t, config{deny: []string{"rw:/p/secrets/never"}, ask: []string{"rw:/p/secrets/**", "write:/q/kept"}})
	f.files("/p/secrets/key", "secret", "/p/secrets/never", "", "/p/open", "s", "/q/kept", "")
	before := f.tree()
	for _, err := range append(f.reach(agent, "/p/secrets"),
		errorOf(f.Ls(agent, tools.LsArgs{Path: "/p"})),
		errorOf(f.Grep(agent, tools.GrepArgs{Pattern: "s"})),
		errorOf(f.Copy(agent, tools.MoveArgs{Source: "/p", Destination: "/twin"})),
		errorOf(f.Delete(agent, tools.DeleteArgs{FilePath: "/q"})),
		errorOf(f.Move(agent, tools.MoveArgs{Source: "/q", Destination: "/moved"})),
		errorOf(f.read("/p/secrets/key")),
	) {
		fails(t, err, tools.CodeApprovalRequired, "a person has to approve")
	}
	equal(t, f.tree(), before)
	equal(t, hits(must(f.Grep(ctx, tools.GrepArgs{Pattern: "s"}))), "/p/open:1")
	must(f.Grep(agent, tools.GrepArgs{Pattern: "s", Path: "/q"}))
	for _, err := range f.reach(approved, "/p/secrets") {
		check(err)
	}
	must(f.Delete(approved, tools.DeleteArgs{FilePath: "/q"}))
	for _, caller := range []context.Context{agent, approved} {
		if err := errorOf(f.ReadFile(caller, tools.ReadArgs{FilePath: "/p/secrets/never"})); err == nil {
			t.Error("a deny rule was passed")
		}
	}
}
