package sandbox

import (
	"cmp"
	"context"
	"path"
	"strconv"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends/internal/wholefile"
	"github.com/deepmount/deepmount/internal/tree"
)

const (
	// blockSize is the unit in which "get" reads.
	blockSize = 64 << 10
	// maxFileSize limits a file that is written through the route, since it is held in RAM.
	maxFileSize = 256 << 20
)

// files is one directory of a sandbox, as a store of whole files.
type files struct {
	box  *box
	root string // its real path there
}

var (
	_ wholefile.Driver      = files{}
	_ wholefile.RangeReader = files{}
	_ wholefile.Searcher    = files{}
)

func (f files) remote(p string) string { return path.Join(f.root, p) }

func (f files) List(ctx context.Context, dirs []string) ([]wholefile.Listing, error) {
	ops := newOperations()
	tops := make([]string, len(dirs))
	index := make(map[string]int, len(dirs))
	for i, dir := range dirs {
		ops.act("need_dir", f.remote(dir))
		// The dot tells a directory's own record from its entry in the one above.
		tops[i] = strings.TrimSuffix(f.remote(dir), "/") + "/."
		index[tops[i]] = i
	}
	ops.try("list", tops...)
	outcomes, err := ops.run(ctx, f.box.ask)
	if err != nil {
		return nil, err
	}
	entries, err := parseEntries(outcomes[len(dirs)].data)
	if err := cmp.Or(err, outcomes[len(dirs)].walkErr()); err != nil {
		return nil, f.box.failure(err)
	}

	listings := make([]wholefile.Listing, len(dirs))
	for i := range listings {
		listings[i].Err = syscall.ENOENT
	}
	for _, e := range entries {
		if i, ok := index[e.Path]; ok {
			e.Path = dirs[i]
			listings[i] = wholefile.Listing{Entries: append(listings[i].Entries, e)}
			continue
		}
		top, name := path.Split(e.Path)
		if i, ok := index[strings.TrimSuffix(top, "/")]; ok && tree.CheckName(name) == nil && !strings.HasPrefix(name, tempPrefix) {
			e.Path = path.Join(dirs[i], name)
			listings[i].Entries = append(listings[i].Entries, e)
		}
	}
	for i := range listings {
		if err := cmp.Or(outcomes[i].err(), listings[i].Err); err != nil {
			listings[i] = wholefile.Listing{Err: err}
		}
	}
	return listings, nil
}

// content returns the regular file that "get" described, and what it read of it.
func (o outcome) content() (wholefile.Entry, []byte, error) {
	if err := o.err(); err != nil {
		return wholefile.Entry{}, nil, err
	}
	e, data, err := cutEntry(o.data)
	if err == nil {
		err = tree.CheckFile(e.Mode)
	}
	return e, data[:len(data):len(data)], err
}

// read returns a range of a file, in as many calls as it takes. If the file is
// replaced between two of them, it starts again.
func (f files) read(ctx context.Context, p string, off, length int64) (first wholefile.Entry, data []byte, err error) {
	skip := off % blockSize
	for int64(len(data)) < skip+length {
		blocks := (min(skip+length-int64(len(data)), chunkSize) + blockSize - 1) / blockSize
		ops := newOperations()
		ops.try("get", f.remote(p), itoa((off+int64(len(data)))/blockSize), itoa(blocks))
		outcomes, err := ops.run(ctx, f.box.ask)
		if err != nil {
			return first, nil, err
		}
		e, chunk, err := outcomes[0].content()
		switch {
		case err != nil:
			return first, nil, err
		case len(data) == 0:
			first, data = e, chunk
		case inode(e) != inode(first):
			data = nil
			continue
		default:
			data = append(data, chunk...)
		}
		if int64(len(chunk)) < blocks*blockSize {
			break
		}
	}
	size := int64(len(data))
	return first, data[min(skip, size):min(skip+length, size)], nil
}

func inode(e wholefile.Entry) string {
	number, _, _ := strings.Cut(e.Version, " ")
	return number
}

func itoa(n int64) string { return strconv.FormatInt(n, 10) }

func (f files) Read(ctx context.Context, p string) (wholefile.Entry, []byte, error) {
	e, data, err := f.read(ctx, p, 0, maxFileSize+1)
	if len(data) > maxFileSize {
		return e, nil, syscall.EFBIG
	}
	e.Path = p
	return e, data, err
}

func (f files) ReadRange(ctx context.Context, p string, off, length int64) ([]byte, error) {
	_, data, err := f.read(ctx, p, off, length)
	return data, err
}

func (f files) Ping(ctx context.Context) error {
	_, err := f.box.ask(ctx, &script{})
	return err
}

// Close leaves the sandbox to [backend.Close].
func (files) Close() error { return nil }
