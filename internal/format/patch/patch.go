// Package patch writes patches in git's format, so that git apply takes them.
package patch

import (
	"bytes"
	"crypto/sha1"
	"fmt"
	"io"
	"strings"

	"github.com/deepmount/deepmount/backends"
)

// MaxSize is the largest file that callers should load to compare. For a larger
// one they write a [Note].
const MaxSize = 32 << 20

// File is one side of a comparison. The zero value is a path that does not exist.
type File struct {
	Mode backends.Mode
	// Data is a regular file's content or a symlink's target.
	Data []byte
}

// Options say how to write a patch.
type Options struct {
	// BriefBinary only says that binary files differ, which git cannot apply.
	BriefBinary bool
}

// Write writes the patch that turns before into after, or nothing if they are
// the same. The path's leading slash is dropped. What git cannot express (a
// special file, permissions besides the owner's x bit) becomes a [Note], except
// that directories come and go unmentioned, as they do in git.
func Write(w io.Writer, path string, before, after File, opts Options) error {
	var out bytes.Buffer
	was, is := gitMode(before.Mode), gitMode(after.Mode)
	switch {
	case before.Mode == after.Mode:
	case special(before.Mode) || special(after.Mode):
		note(&out, path, "a special file changed")
	case before.Mode.Type() == after.Mode.Type() && (was == is || before.Mode != was || after.Mode != is):
		note(&out, path, fmt.Sprintf("mode changed from %04o to %04o", before.Mode.Perm(), after.Mode.Perm()))
	}
	before, after = tracked(before), tracked(after)
	path = strings.TrimPrefix(path, "/")
	if was != 0 && is != 0 && was.Type() != is.Type() {
		patch(&out, path, before, File{}, opts)
		before = File{}
	}
	patch(&out, path, before, after, opts)
	_, err := w.Write(out.Bytes())
	return err
}

// Note writes a line about a path that git apply passes over.
func Note(w io.Writer, path, text string) error {
	var out bytes.Buffer
	note(&out, path, text)
	_, err := w.Write(out.Bytes())
	return err
}

func note(out *bytes.Buffer, path, text string) {
	fmt.Fprintf(out, "# %s: %s\n", Quote(path), strings.ReplaceAll(text, "\n", " "))
}

func special(m backends.Mode) bool { return m != 0 && !m.IsDir() && gitMode(m) == 0 }

// gitMode returns the mode that git would store, or 0 if it would store nothing.
func gitMode(m backends.Mode) backends.Mode {
	switch {
	case m.IsSymlink():
		return backends.TypeSymlink
	case m.IsFile() && m&0o100 != 0:
		return backends.TypeFile | 0o755
	case m.IsFile():
		return backends.TypeFile | 0o644
	}
	return 0
}

func tracked(f File) File {
	f.Mode = gitMode(f.Mode)
	if f.Mode == 0 {
		return File{}
	}
	return f
}

func patch(out *bytes.Buffer, path string, before, after File, opts Options) {
	sameData := bytes.Equal(before.Data, after.Data)
	if sameData && before.Mode == after.Mode {
		return
	}
	from, to := Quote("a/"+path), Quote("b/"+path)
	fmt.Fprintf(out, "diff --git %s %s\n", from, to)
	mode := ""
	switch {
	case before.Mode == 0:
		from = "/dev/null"
		fmt.Fprintf(out, "new file mode %06o\n", after.Mode)
	case after.Mode == 0:
		to = "/dev/null"
		fmt.Fprintf(out, "deleted file mode %06o\n", before.Mode)
	case before.Mode != after.Mode:
		fmt.Fprintf(out, "old mode %06o\nnew mode %06o\n", before.Mode, after.Mode)
		if sameData {
			return
		}
	default:
		mode = fmt.Sprintf(" %06o", after.Mode)
	}
	binary := isBinary(before.Data) || isBinary(after.Data)
	digits := 7
	if binary {
		digits = 2 * sha1.Size // git applies a binary patch only to the very blob
	}
	fmt.Fprintf(out, "index %s..%s%s\n", blobID(before)[:digits], blobID(after)[:digits], mode)
	switch {
	case sameData:
	case binary && opts.BriefBinary:
		fmt.Fprintf(out, "Binary files %s and %s differ\n", from, to)
	case binary:
		out.WriteString("GIT binary patch\n")
		literal(out, after.Data)
		literal(out, before.Data)
	default:
		fmt.Fprintf(out, "--- %s\n+++ %s\n", label(from), label(to))
		hunks(out, string(before.Data), string(after.Data))
	}
}

// label ends a name that holds a space with a tab, which tells where it stops.
func label(name string) string {
	if strings.Contains(name, " ") {
		return name + "\t"
	}
	return name
}

func blobID(f File) string {
	if f.Mode == 0 {
		return strings.Repeat("0", 2*sha1.Size)
	}
	h := sha1.New()
	h.Write(fmt.Appendf(nil, "blob %d\x00", len(f.Data)))
	h.Write(f.Data)
	return fmt.Sprintf("%x", h.Sum(nil))
}

func isBinary(data []byte) bool { return bytes.IndexByte(data, 0) >= 0 }

// Omitter is a writer of patches that only counts some files.
type Omitter interface {
	// Omit reports whether the file at a path is one of those, and if so counts it.
	Omit(path string) bool
}

// Omits reports whether w has counted a changed file, which then need not be read.
func Omits(w io.Writer, path string) bool {
	omitter, ok := w.(Omitter)
	return ok && omitter.Omit(path)
}
