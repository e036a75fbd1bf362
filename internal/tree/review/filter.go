// Package review makes a patch fit for a person to read, and for git apply to take:
// it sums up what is in git directories and, if asked, what git ignores.
package review

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/patch"
)

// Options say what a [Filter] sums up. By default that is git directories alone.
type Options struct {
	// All sums up nothing, whatever the others say.
	All bool
	// SumIgnored also sums up the files that git ignores.
	SumIgnored bool
	// Stat does that too, and writes no patch.
	Stat bool
}

// Stat is a patch in numbers.
type Stat struct {
	Files []File `json:"files"`
}

// File is a changed file or, if Count is not zero, so many at or below Path.
type File struct {
	Path string `json:"path"`
	// Kind is "added", "modified" or "deleted".
	Kind    string `json:"kind"`
	Added   int    `json:"added"`
	Removed int    `json:"removed"`
	Binary  bool   `json:"binary"`
	Ignored bool   `json:"ignored"`
	Git     bool   `json:"git"`
	Count   int    `json:"count"`
	// Note is what the patch says of it on lines that start with #.
	Note string `json:"note"`
}

// Filter takes what [patch.Write] and [patch.Note] write, with workspace paths.
type Filter struct {
	opts    Options
	out     io.Writer
	ignored *Ignored

	files []File
	sums  map[string]*File
	// rest is the start of a line, and path is that of the lines now coming.
	rest    []byte
	path    string
	omitted bool
	inHunks bool
}

// NewFilter returns a filter for a patch of a workspace. The caller closes it.
func NewFilter(ctx context.Context, workspace backends.Backend, out io.Writer, opts Options) *Filter {
	if opts.Stat {
		out, opts.SumIgnored = io.Discard, true
	}
	return &Filter{opts: opts, out: out, ignored: NewIgnored(ctx, workspace), sums: map[string]*File{}}
}

// Filtered calls write with out if that is a filter, and else with a default one around it.
func Filtered(ctx context.Context, out io.Writer, write func(*Filter) error) error {
	if f, ok := out.(*Filter); ok {
		return write(f)
	}
	f := NewFilter(ctx, nil, out, Options{})
	if err := write(f); err != nil {
		return err
	}
	return f.Close()
}

// Omit implements [patch.Omitter].
func (f *Filter) Omit(path string) bool {
	sum := f.sumFor(path)
	if sum.Path == "" {
		return false
	}
	if f.sums[sum.Path] == nil {
		f.sums[sum.Path] = &sum
	}
	f.sums[sum.Path].Count++
	return true
}

// sumFor returns the empty sum in which a path counts, or one with no path.
func (f *Filter) sumFor(path string) File {
	switch dir := GitDir(path); {
	case f.opts.All:
	case dir != "":
		return File{Path: dir, Kind: "modified", Git: true}
	case f.opts.SumIgnored:
		return File{Path: f.ignored.From(path, false), Kind: "modified", Ignored: true}
	}
	return File{}
}

// Warn writes a note that shows even if its file is only counted.
func (f *Filter) Warn(path, text string) error {
	f.begin(path)
	f.note(text)
	f.path = "" // the file's own lines are yet to be judged
	return patch.Note(f.out, path, text)
}

// Write implements [io.Writer].
func (f *Filter) Write(p []byte) (int, error) {
	text := append(f.rest, p...)
	end := bytes.LastIndexByte(text, '\n') + 1
	f.rest = slices.Clone(text[end:])
	var kept []byte
	for line := range bytes.Lines(text[:end]) {
		f.take(line)
		if !f.omitted {
			kept = append(kept, line...)
		}
	}
	if len(kept) == 0 {
		return len(p), nil
	}
	_, err := f.out.Write(kept)
	return len(p), err
}

// take reads one line. No line of a hunk or of binary data starts as a header or a note does.
func (f *Filter) take(line []byte) {
	if names, ok := bytes.CutPrefix(line, []byte("diff --git ")); ok {
		f.turnTo(unquote(string(names[:len(names)/2-1]))[1:]) // it has a/PATH, a space, b/PATH and a newline
		return
	}
	if note, ok := bytes.CutPrefix(line, []byte("# ")); ok {
		path, text := splitNote(strings.TrimSuffix(string(note), "\n"))
		f.turnTo(path)
		if !f.omitted {
			f.note(text)
		}
		return
	}
	if f.omitted || len(f.files) == 0 {
		return
	}
	starts := func(prefix string) bool { return bytes.HasPrefix(line, []byte(prefix)) }
	switch file := &f.files[len(f.files)-1]; {
	case starts("@@"):
		f.inHunks = true
	case f.inHunks && starts("+"):
		file.Added++
	case f.inHunks && starts("-"):
		file.Removed++
	case starts("new file mode") && file.Kind == "deleted": // it has changed its type
		file.Kind = "modified"
	case starts("new file mode"):
		file.Kind = "added"
	case starts("deleted file mode"):
		file.Kind = "deleted"
	case starts("GIT binary patch"), starts("Binary files "):
		file.Binary = true
	}
}

func (f *Filter) turnTo(path string) {
	f.inHunks = false
	if path == f.path {
		return
	}
	f.path, f.omitted = path, f.Omit(path)
	if !f.omitted {
		f.begin(path)
	}
}

func (f *Filter) begin(path string) {
	if len(f.files) == 0 || f.files[len(f.files)-1].Path != path {
		f.files = append(f.files, File{Path: path, Kind: "modified", Git: GitDir(path) != "", Ignored: f.opts.Stat && f.ignored.From(path, false) != ""})
	}
}

func (f *Filter) note(text string) {
	file := &f.files[len(f.files)-1]
	file.Note = strings.TrimPrefix(file.Note+"; "+text, "; ")
}

func unquote(name string) string {
	if plain, err := strconv.Unquote(name); err == nil {
		return plain
	}
	return name
}

func splitNote(note string) (path, text string) {
	if quoted, err := strconv.QuotedPrefix(note); err == nil {
		return unquote(quoted), strings.TrimPrefix(note[len(quoted):], ": ")
	}
	path, text, _ = strings.Cut(note, ": ")
	return path, text
}

// Stat returns the files so far, and after them the sums.
func (f *Filter) Stat() Stat {
	files := append([]File{}, f.files...)
	for _, sum := range f.sums {
		files = append(files, *sum)
	}
	slices.SortFunc(files[len(f.files):], func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return Stat{files}
}

// Close ends the patch with the sums.
func (f *Filter) Close() error {
	for _, line := range f.Stat().Sums(patch.Quote) {
		if _, err := fmt.Fprintf(f.out, "# %s\n", line); err != nil {
			return err
		}
	}
	return nil
}

// maxNamed is how many ignored places a sum names.
const maxNamed = 5

// Sums returns a line for each git directory, and one for all that git ignores.
func (s Stat) Sums(show func(path string) string) (lines []string) {
	var ignored []File
	total := 0
	for _, file := range s.Files {
		switch {
		case file.Count == 0:
		case file.Git:
			lines = append(lines, fmt.Sprintf("%s: %s of git's own", show(file.Path), countFiles(file.Count)))
		default:
			ignored, total = append(ignored, file), total+file.Count
		}
	}
	if total == 0 {
		return lines
	}
	slices.SortStableFunc(ignored, func(a, b File) int { return b.Count - a.Count })
	var names []string
	for _, file := range ignored[:min(len(ignored), maxNamed)] {
		names = append(names, show(file.Path))
	}
	if len(ignored) > maxNamed {
		names = append(names, "and elsewhere")
	}
	return append(lines, fmt.Sprintf("%s: %s that git ignores", strings.Join(names, ", "), countFiles(total)))
}

func countFiles(count int) string {
	if count == 1 {
		return "1 file"
	}
	return fmt.Sprint(count, " files")
}
