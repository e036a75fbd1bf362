package tools

import (
	"bytes"
	"context"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/internal/format/text"
)

const (
	maxEdit = 128 << 20
	// maxRereads is how often a failed match is doubted because the file changed.
	// Without a bound, a live log would keep the error waiting.
	maxRereads = 20
)

// EditArgs are the arguments of edit_file.
type EditArgs struct {
	FilePath   string  `json:"file_path" jsonschema:"The file to change."`
	OldString  string  `json:"old_string" jsonschema:"The exact text to replace, as read_file shows it, without line numbers."`
	NewString  string  `json:"new_string" jsonschema:"The text to put in its place."`
	ReplaceAll bool    `json:"replace_all,omitzero" jsonschema:"Replace every occurrence. Otherwise there has to be exactly one."`
	Encoding   string  `json:"encoding,omitzero" jsonschema:"The file's encoding if it is not UTF-8, such as latin-1, gbk or shift_jis. It stays in that."`
	Version    string  `json:"version,omitzero" jsonschema:"A version from read_file. The call fails if the file has changed since."`
	Dialect    Dialect `json:"dialect,omitzero" jsonschema:"With js, a byte-for-byte match comes first, and an empty old_string fills an empty file."`
}

// EditResult is the result of edit_file.
type EditResult struct {
	Path        string `json:"path,omitzero" jsonschema:"The path as it was given."`
	Occurrences int    `json:"occurrences,omitzero" jsonschema:"How many were replaced."`
	Version     string `json:"version,omitzero" jsonschema:"The file's new version."`
}

// EditFile replaces text in a file, atomically, and keeps every byte outside
// the match. Concurrent edits all land.
func (t *Toolbox) EditFile(ctx context.Context, args EditArgs) (EditResult, error) {
	in := invocation{tool: "edit_file", args: args, paths: []string{args.FilePath}, dialect: args.Dialect}
	return invoke(ctx, t, in, func(ctx context.Context, paths []string, _ Step) (result EditResult, err error) {
		if !utf8.ValidString(args.OldString) || !utf8.ValidString(args.NewString) {
			return result, fail(CodeInvalidArgument, "old_string and new_string have to be valid UTF-8")
		}
		tries := 0
		err = t.change(ctx, paths[0], func(tr *trail) (err error) {
			if !tr.exists() {
				return syscall.ENOENT
			}
			tries++
			result, err = t.edit(ctx, tr.last(), args, tries > maxRereads)
			return err
		})
		return result, err
	})
}

func (t *Toolbox) edit(ctx context.Context, n node, args EditArgs, final bool) (EditResult, error) {
	if err := t.checkFile(ctx, n, mayRead|mayWrite); err != nil {
		return EditResult{}, err
	}
	encoding, err := t.encodingOf(args.Encoding, n.ID, "")
	if err != nil {
		return EditResult{}, err
	}
	unlock, err := t.lock(ctx, &n)
	if err != nil {
		return EditResult{}, err
	}
	defer unlock()
	if n.Size > maxEdit {
		return EditResult{}, tooLargeToEdit(args.FilePath)
	}
	data, err := readAll(t.plain(ctx, n.Attr), n.Size)
	if err != nil {
		return EditResult{}, err
	}
	if args.Version != "" && args.Version != version(n.Attr, xxh3.Hash(data)) {
		return EditResult{}, t.stale(n.Path)
	}
	data, count, err := substitute(data, encoding.Of(data), args)
	if err != nil {
		// What was read may have been half of another writer's work.
		if now, statErr := t.b.Stat(ctx, n.ID); !final && statErr == nil && now.Version != n.Version {
			err = errRaced
		}
		return EditResult{}, err
	}
	attr, err := t.replace(ctx, n, bytes.NewReader(data))
	if err != nil {
		return EditResult{}, err
	}
	return EditResult{Path: args.FilePath, Occurrences: count, Version: version(attr, xxh3.Hash(data))}, nil
}

func tooLargeToEdit(path string) error {
	return fail(CodeTooLarge, "%s: edit_file works on files of up to %d MiB; use append, or a command such as sed", path, maxEdit>>20)
}

// substitute returns a file's bytes after an edit, and the number of matches.
func substitute(data []byte, encoding text.Encoding, args EditArgs) ([]byte, int, error) {
	if args.OldString == "" {
		if args.Dialect == JavaScript && len(data) == 0 {
			filled, err := encoding.Encode([]byte(args.NewString))
			return filled, 1, unencodable(args.FilePath, err)
		}
		return nil, 0, fail(CodeInvalidArgument, "old_string cannot be empty: give the exact text to replace, or use write_file or append")
	}
	doc, err := encoding.Parse(data)
	if err != nil {
		return nil, 0, notText(args.FilePath, err)
	}
	edit := doc.Find(args.OldString, args.NewString, args.Dialect == JavaScript)
	switch {
	case edit.Count == 0:
		return nil, 0, fail(CodeNoMatch, "%s: old_string was not found in the file; %s", args.FilePath, missHint(doc, args.OldString))
	case edit.Count > 1 && !args.ReplaceAll:
		return nil, 0, fail(CodeMultipleMatches, "%s: old_string has multiple matches: it appears %d times, on lines %s; add the text around the one you mean, or set replace_all",
			args.FilePath, edit.Count, lineList(edit))
	case len(data)+edit.Count*(len(args.NewString)-len(args.OldString)) > maxEdit:
		return nil, 0, tooLargeToEdit(args.FilePath)
	}
	if err := encoding.CheckAddition(data, args.NewString); err != nil {
		return nil, 0, notText(args.FilePath, err)
	}
	edited, err := edit.Apply()
	return edited, edit.Count, unencodable(args.FilePath, err)
}

func lineList(edit *text.Edit) string {
	var lines []string
	for _, line := range edit.Lines(20) {
		lines = append(lines, strconv.Itoa(line))
	}
	if edit.Count > len(lines) {
		lines = append(lines, "and more")
	}
	return strings.Join(lines, ", ")
}
