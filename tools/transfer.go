package tools

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/internal/tree"
)

// maxBuffered is the size up to which a download is held in memory, so that it
// can start over after a race with another writer.
const maxBuffered = 8 << 20

// UploadArgs are the arguments of an upload.
type UploadArgs struct {
	// Path has to be absolute, except in the [JavaScript] dialect.
	Path string `json:"path"`
	// Version, if set, makes the upload fail if the file has changed since.
	Version string  `json:"version,omitzero"`
	Dialect Dialect `json:"dialect,omitzero"`
}

// DownloadArgs are the arguments of a download.
type DownloadArgs struct {
	// Path has to be absolute, except in the [JavaScript] dialect.
	Path    string  `json:"path"`
	Dialect Dialect `json:"dialect,omitzero"`
}

// DownloadResult is the result of a download.
type DownloadResult struct {
	// Size is the number of bytes written.
	Size int64 `json:"size"`
}

// Upload is [Toolbox.WriteFile] for a stream of any bytes and any length. If
// reading it fails, nothing changes. Cancelling the call ends a blocked read if
// content has a SetReadDeadline method, as a connection does.
func (t *Toolbox) Upload(ctx context.Context, args UploadArgs, content io.Reader) (WriteResult, error) {
	in := invocation{tool: "upload", args: args, paths: []string{args.Path}, dialect: args.Dialect}
	return invoke(ctx, t, in, func(ctx context.Context, paths []string, _ Step) (WriteResult, error) {
		if err := checkAbsolute(args.Path, args.Dialect); err != nil {
			return WriteResult{}, err
		}
		if conn, ok := content.(interface{ SetReadDeadline(time.Time) error }); ok {
			defer interrupt(ctx, conn.SetReadDeadline)()
		}
		result, err := t.upload(ctx, args, paths[0], wholeReader{content})
		return result, transferError(err, args.Path)
	})
}

// upload receives all of the content before it takes any lock, so that a client
// that pauses holds up nobody.
func (t *Toolbox) upload(ctx context.Context, args UploadArgs, path string, content io.Reader) (WriteResult, error) {
	tr, err := t.resolve(ctx, path, follow)
	if err != nil {
		return WriteResult{}, err
	}
	defer tr.release()
	err = checkFilePath(args.Path)
	if err == nil && tr.exists() {
		err = t.checkFile(ctx, tr.last(), mayWrite)
	}
	if err != nil {
		return WriteResult{}, err
	}
	hash := xxh3.New()
	received, release, err := tree.Receive(ctx, t.b, tr.last().ID, strings.Join(tr.missing, "/"), io.TeeReader(content, hash))
	if err != nil {
		return WriteResult{}, err
	}
	defer release()
	return t.write(ctx, args.Path, path, args.Version, func(*trail) (io.Reader, uint64, error) {
		_, err := received.(io.Seeker).Seek(0, io.SeekStart)
		return received, hash.Sum64(), err
	})
}

type writeDeadliner interface{ SetWriteDeadline(time.Time) error }

// interrupt sets a near deadline if ctx is cancelled before stop is called, so
// that a peer that has stalled cannot keep the workspace from closing.
func interrupt(ctx context.Context, setDeadline func(time.Time) error) (stop func()) {
	done := make(chan struct{})
	unregister := context.AfterFunc(ctx, func() {
		defer close(done)
		_ = setDeadline(time.Now().Add(time.Second)) // a regular file has none, and needs none
	})
	return func() {
		if !unregister() {
			<-done
		}
	}
}

// wholeReader keeps a stream that was cut off from passing for one that ended,
// as it would with a store that reads by [io.ReadFull].
type wholeReader struct{ io.Reader }

func (r wholeReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the content was cut off, so nothing was written")
	}
	return n, err
}

// Download writes a file's bytes to w. A file over 8 MiB that a tool overwrites
// meanwhile fails part of the way, rather than arrive half old and half new.
// Cancelling the call ends a blocked write if w has a SetWriteDeadline method.
func (t *Toolbox) Download(ctx context.Context, args DownloadArgs, w io.Writer) (DownloadResult, error) {
	in := invocation{tool: "download", args: args, paths: []string{args.Path}, readOnly: true, dialect: args.Dialect}
	return invoke(ctx, t, in, func(ctx context.Context, paths []string, _ Step) (DownloadResult, error) {
		if err := checkAbsolute(args.Path, args.Dialect); err != nil {
			return DownloadResult{}, err
		}
		if conn, ok := w.(writeDeadliner); ok {
			defer interrupt(ctx, conn.SetWriteDeadline)()
		}
		size, err := t.download(ctx, paths[0], w)
		return DownloadResult{Size: size}, transferError(err, args.Path)
	})
}

func (t *Toolbox) download(ctx context.Context, path string, w io.Writer) (int64, error) {
	tr, err := t.find(ctx, path, follow)
	if err != nil {
		return 0, err
	}
	defer tr.release()
	n := tr.last()
	if err := t.checkFile(ctx, n, mayRead); err != nil {
		return 0, err
	}
	if n.Size <= maxBuffered {
		var data []byte
		if err := t.view(ctx, &n, func(r io.Reader) (err error) {
			data, err = readAll(r, n.Size)
			return err
		}); err != nil {
			return 0, err
		}
		size, err := w.Write(data)
		return int64(size), err
	}
	content, done, err := t.open(ctx, &n)
	if err != nil {
		return 0, err
	}
	defer done()
	return io.CopyBuffer(w, content, make([]byte, blockSize))
}

// readAll is [io.ReadAll] for content whose size is known.
func readAll(r io.Reader, size int64) ([]byte, error) {
	data := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	_, err := data.ReadFrom(r)
	return data.Bytes(), err
}

func checkAbsolute(given string, dialect Dialect) error {
	if dialect != JavaScript && !strings.HasPrefix(given, "/") {
		return fail(CodeInvalidPath, "%s: the path has to start with /", given)
	}
	return nil
}

// transferError keeps to the codes that Deep Agents knows for transfers.
func transferError(err error, given string) error {
	if !hasCode(err, CodeNotDirectory) {
		return err
	}
	e := *explain(err, given)
	e.Code = CodeInvalidPath
	return &e
}
