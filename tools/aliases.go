package tools

import (
	"context"
	"path"
	"strings"

	"github.com/deepmount/deepmount/internal/tree"
)

// Deep Agents matches its permissions against a path as the model spelled it. So a
// caller with [tree.Caller.PlainPaths] gets each file by its workspace path alone:
// not by its host path, another spelling, a symlink, or a copy under ownDir.

// ownDir holds the past and the forks.
const ownDir = "/.deepmount"

func wantsPlainPaths(ctx context.Context) bool { return tree.CallerOf(ctx).PlainPaths }

// checkSpelling refuses a path that was not given as results show it.
func (t *Toolbox) checkSpelling(given, clean string) error {
	spelled := strings.TrimSuffix(given, "/")
	if !strings.HasPrefix(given, "/") || given == "/." || given == "/" {
		spelled = path.Clean("/" + given)
	}
	if _, isHostPath := tree.FromHost(t.opts.Mountpoint, clean); isHostPath {
		return fail(CodeInvalidPath, "%s: this can only be reached by a host path, which an agent's file tools do not take", given)
	}
	if spelled != t.show(clean) {
		return fail(CodeInvalidPath, "%s: give the file's own workspace path, %s", given, t.show(clean))
	}
	return nil
}

// checkDirect refuses a trail that ends under ownDir, or elsewhere than at path.
func (t *Toolbox) checkDirect(tr *trail, path string) error {
	end := tr.last().Path
	for _, name := range tr.missing {
		end = tree.Join(end, name)
	}
	switch {
	case tree.Within(end, ownDir) || tree.Within(path, ownDir):
		return fail(CodeInvalidPath, "%s: the copies in %s are closed to an agent's file tools; give the file's own workspace path", t.show(path), ownDir)
	case end != path:
		return fail(CodeInvalidPath, "%s: leads through a symlink; give the file's own workspace path, %s", t.show(path), t.show(end))
	}
	return nil
}
