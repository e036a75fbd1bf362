package tools

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/internal/format/text"
)

const (
	maxPage   = 16 << 20
	maxBinary = maxScan
)

// ReadArgs are the arguments of read_file.
type ReadArgs struct {
	FilePath       string  `json:"file_path" jsonschema:"The file to read."`
	Offset         int     `json:"offset,omitzero" jsonschema:"The number of lines to skip."`
	Limit          *int    `json:"limit,omitzero" jsonschema:"The most lines to return; 2000 by default."`
	MaxBytes       int     `json:"max_bytes,omitzero" jsonschema:"The most bytes of text to return; 16 MiB by default and at most."`
	ByteOffset     int     `json:"byte_offset,omitzero" jsonschema:"The bytes of the first line to skip, to go on within a line that was cut."`
	Encoding       string  `json:"encoding,omitzero" jsonschema:"The file's encoding if it is not UTF-8, such as latin-1, gbk or shift_jis. With base64, its exact bytes are returned."`
	MaxBinaryBytes int64   `json:"max_binary_bytes,omitzero" jsonschema:"The largest file to return as base64; 32 MiB by default and at most."`
	Dialect        Dialect `json:"dialect,omitzero" jsonschema:"With js, only LF ends a line, CR and a UTF-8 BOM stay, the limit is 500 by default, and a page before the last has no final newline."`
}

// FileData is the content that read_file returns.
type FileData struct {
	Content    string `json:"content"`
	Encoding   string `json:"encoding" jsonschema:"utf-8 for lines of text, or base64 for a whole file of other bytes."`
	ModifiedAt string `json:"modified_at" jsonschema:"ISO 8601, in UTC."`
}

// ReadResult is the result of read_file. Lines count from 1, and the line
// fields are unset for an empty or a binary file.
type ReadResult struct {
	FileData         FileData `json:"file_data,omitzero"`
	TotalLines       int      `json:"total_lines,omitzero" jsonschema:"Unset for a file over 32 MiB, unless the page reaches its end."`
	StartLine        int      `json:"start_line,omitzero"`
	EndLine          int      `json:"end_line,omitzero"`
	NextOffset       int      `json:"next_offset,omitzero" jsonschema:"The offset of the next page; unset at the end."`
	NextByteOffset   int      `json:"next_byte_offset,omitzero" jsonschema:"Set if the page ends within a line. For the rest, give this as byte_offset, with the same offset."`
	NoLinesRequested bool     `json:"no_lines_requested" jsonschema:"The limit was zero or less."`
	Truncated        bool     `json:"truncated" jsonschema:"The page was cut at max_bytes: after a line or, if its first is longer, within that."`
	MimeType         string   `json:"mime_type,omitzero" jsonschema:"For base64, the type of the content, whatever the name."`
	Version          string   `json:"version,omitzero" jsonschema:"Names this content, for write_file and edit_file."`
}

// ReadFile returns a page of a text file's lines, each ending in LF whatever the
// file uses, or all of a binary file as base64. Its memory does not grow with the
// size of a text file.
func (t *Toolbox) ReadFile(ctx context.Context, args ReadArgs) (ReadResult, error) {
	in := invocation{tool: "read_file", args: args, paths: []string{args.FilePath}, readOnly: true, dialect: args.Dialect}
	return invoke(ctx, t, in, func(ctx context.Context, paths []string, _ Step) (result ReadResult, err error) {
		switch {
		case args.MaxBytes != 0 && args.MaxBytes < utf8.UTFMax:
			return result, fail(CodeInvalidArgument, "max_bytes is %d: use %d or more", args.MaxBytes, utf8.UTFMax)
		case args.ByteOffset < 0:
			return result, fail(CodeInvalidArgument, "byte_offset is %d: it cannot be negative", args.ByteOffset)
		}
		tr, err := t.find(ctx, paths[0], follow)
		if err != nil {
			return result, err
		}
		defer tr.release()
		n := tr.last()
		if err := t.checkFile(ctx, n, mayRead); err != nil {
			return result, err
		}
		var encoding text.Encoding
		if args.Encoding != asBase64 {
			encoding, err = t.encodingOf(args.Encoding, n.ID, "")
		}
		if err != nil {
			return result, err
		}
		err = t.view(ctx, &n, func(content io.Reader) (err error) {
			result, err = read(content, n, encoding, args)
			return err
		})
		return result, err
	})
}

var readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, blockSize) }}

// buffer returns a buffered reader and the first bytes that it will give.
func buffer(r io.Reader) (br *bufio.Reader, head []byte, done func(), err error) {
	br = readers.Get().(*bufio.Reader)
	br.Reset(r)
	head, err = br.Peek(text.SniffSize)
	if err == io.EOF {
		err = nil
	}
	return br, head, func() { br.Reset(nil); readers.Put(br) }, err
}

func read(content io.Reader, n node, encoding text.Encoding, args ReadArgs) (result ReadResult, err error) {
	hash := xxh3.New()
	br, head, done, err := buffer(io.TeeReader(content, hash))
	defer done()
	if err != nil {
		return result, err
	}
	encoding = encoding.Of(head)
	if holdsBytes(head, encoding, args) {
		mediaType, _ := typeOf(head)
		result, err = readBinary(br, n.Size, args)
		result.MimeType = mediaType
	} else {
		result, err = readText(br, encoding, n.Size, args)
		result.MimeType = cmp.Or(textTypes[extension(args.FilePath)], "text/plain")
	}
	if err != nil {
		return ReadResult{}, err
	}
	result.FileData.ModifiedAt = timestamp(n.Mtime)
	result.Version = version(n.Attr, hash.Sum64())
	return result, nil
}

func readBinary(r io.Reader, size int64, args ReadArgs) (ReadResult, error) {
	switch limit := args.MaxBinaryBytes; {
	case limit > 0 && size > limit: // Deep Agents' standard tests ask for these very words
		return ReadResult{}, fail(CodeTooLarge, "File '%s': Binary file exceeds maximum preview size of %d bytes", args.FilePath, limit)
	case size > maxBinary:
		return ReadResult{}, fail(CodeTooLarge, "%s: the file is not text, and its %d bytes are over the limit of %d for such a file; download it or use a command", args.FilePath, size, maxBinary)
	}
	data, err := readAll(r, size)
	return ReadResult{FileData: FileData{Content: base64.StdEncoding.EncodeToString(data), Encoding: asBase64}}, err
}

func readText(file io.Reader, encoding text.Encoding, size int64, args ReadArgs) (ReadResult, error) {
	offset, limit := max(args.Offset, 0), 2000
	switch {
	case args.Limit != nil:
		limit = max(*args.Limit, 0)
	case args.Dialect == JavaScript:
		limit = 500
	}
	if limit == 0 {
		offset, args.ByteOffset = 0, 0
	}
	buf := blocks.Get().(*[blockSize]byte)
	defer blocks.Put(buf)
	page, err := text.ReadPage(encoding.NewReader(file, args.Dialect == JavaScript), buf[:], text.Window{
		Offset: offset, Limit: limit, Skip: args.ByteOffset, MaxBytes: min(cmp.Or(args.MaxBytes, maxPage), maxPage), Count: size <= maxScan,
	})
	result := ReadResult{FileData: FileData{Encoding: "utf-8"}}
	switch {
	case errors.Is(err, text.ErrSkip):
		return result, fail(CodeInvalidArgument, "%s: no character of line %d starts at byte_offset %d; give the next_byte_offset of the page before, with the same offset", args.FilePath, offset+1, args.ByteOffset)
	case err != nil, !page.More && page.Total == 0:
		return result, err
	case limit == 0:
		result.NoLinesRequested = true
		return result, nil
	case page.Lines == 0:
		return result, fail(CodeInvalidArgument, "%s: line offset %d exceeds file length (%d lines)", args.FilePath, offset, page.Total)
	}
	if line := text.FirstInvalidLine(page.Text); line > 0 {
		return result, notText(args.FilePath, fmt.Sprintf("line %d is not valid %s", offset+line, encoding))
	}
	result.FileData.Content = string(page.Text)
	result.StartLine, result.EndLine = offset+1, offset+page.Lines
	result.TotalLines, result.Truncated = page.Total, page.Cut
	if page.MidLine {
		result.NextByteOffset = args.ByteOffset + len(page.Text)
	}
	if page.More {
		result.NextOffset = result.EndLine
		if args.Dialect == JavaScript {
			result.FileData.Content = strings.TrimSuffix(result.FileData.Content, "\n")
		}
	}
	return result, nil
}

func timestamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000000+00:00") }
