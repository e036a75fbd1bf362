package tools

import (
	"context"
	"fmt"
	"strings"

	"github.com/deepmount/deepmount/internal/format/text"
	"github.com/deepmount/deepmount/internal/tree"
)

// missHint says why old_string does not match, as far as that can be told.
func missHint(doc *text.Document, old string) string {
	if doc.IsEmpty() {
		return "the file is empty, so use write_file or append"
	}
	if trimmed, ok := strings.CutSuffix(old, "\n"); ok && trimmed != "" && doc.HasSuffix(trimmed) {
		return "it ends with a newline, but the file does not, so leave that out"
	}
	if line, difference := doc.FindLookalike(old); line > 0 {
		return fmt.Sprintf("the text at line %d looks the same, but has %s, so copy that exactly", line, difference)
	}
	if line := doc.FindLoosely(old); line > 0 {
		return fmt.Sprintf("the text at line %d differs from it only in white space, so copy that exactly", line)
	}
	return "read the file again and copy the text exactly"
}

// lookalikeHint names the entry that looks like the first missing name of a path.
// It is empty if there is none that may be listed.
func (t *Toolbox) lookalikeHint(ctx context.Context, path string) string {
	tr, err := t.trace(ctx, path, follow)
	if err != nil {
		return ""
	}
	defer tr.release()
	dir := tr.last()
	if tr.exists() || !t.modeAllows(dir.Mode, mayRead) {
		return ""
	}
	typed := tr.missing[0]
	skeleton := text.Skeleton(typed)
	entries, _ := t.b.List(ctx, dir.ID) // without them there is no hint
	for _, e := range entries {
		if e.Name != typed && text.Skeleton(e.Name) == skeleton {
			return fmt.Sprintf("%s looks the same, but has %s, so copy that name exactly", t.show(tree.Join(dir.Path, e.Name)), text.Differ(e.Name, typed))
		}
	}
	return ""
}

// missingButAlike fails for a missing path that has a look-alike. It is for the
// calls that otherwise take a missing path for an empty one.
func (t *Toolbox) missingButAlike(ctx context.Context, path string) error {
	if t.lookalikeHint(ctx, path) == "" {
		return nil
	}
	return fail(CodeNotFound, "%s: not found", t.show(path))
}
