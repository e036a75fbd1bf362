package overlay

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// The upper store holds:
//
//	format                  a header
//	layer/tree/             the root, once it is copied up
//	layer/hidden/HASH/NAME  an origin for each entry below that is no longer
//	                        shown; HASH is of its directory's path
//	layer/work/             nodes that are being made
//	trash/                  a layer that is being deleted
const (
	formatName = "format"
	layerName  = "layer"
	treeName   = "tree"
	hiddenName = "hidden"
	workName   = "work"
	trashName  = "trash"

	formatVersion = 1

	// originXattr holds a copied node's origin. Linux has no such namespace.
	originXattr = "deepmount.origin"
)

type header struct {
	Version int    `json:"overlay"`
	Dir     []byte `json:"dir"`
}

// layer holds the directories of those names. It is zero before the first change.
type layer struct{ top, hidden, work backends.ID }

// origin is an entry below, as it was when it was copied up or hidden.
type origin struct {
	Path  []byte `json:"path"` // relative, and empty for the root
	Stamp stamp  `json:"stamp"`
	// Ino is the number that the copy goes on showing, if any.
	Ino uint64 `json:"ino,omitempty"`
	// Merges is true of a directory that shows the entries at Path.
	Merges bool `json:"merges,omitempty"`
}

// stamp tells whether an entry has changed. Zero stands for no entry.
type stamp struct {
	Mode  backends.Mode `json:"mode"`
	Size  int64         `json:"size,omitempty"`
	Mtime int64         `json:"mtime,omitempty"`
	Ctime int64         `json:"ctime,omitempty"`
}

func stampOf(attr backends.Attr) stamp {
	if attr.Mode == 0 || attr.Mode.IsDir() {
		return stamp{Mode: attr.Mode}
	}
	s := stamp{Mode: attr.Mode, Size: attr.Size, Mtime: attr.Mtime.UnixNano()}
	if attr.Nlink == 1 { // else it changes whenever another name comes or goes
		s.Ctime = attr.Ctime.UnixNano()
	}
	return s
}

func (s stamp) matches(now stamp) bool {
	if s.Ctime == 0 || now.Ctime == 0 {
		s.Ctime = now.Ctime
	}
	return s == now
}

func encode(record any) []byte {
	data, _ := json.Marshal(record) //nolint:errchkjson // the records hold numbers and bytes
	return data
}

func decode(data []byte, record any) error {
	if err := json.Unmarshal(data, record); err != nil {
		return backends.Errorf(syscall.EIO, "a record of the overlay is damaged: %w", err)
	}
	return nil
}

func (b *Backend) readRecord(ctx context.Context, dir backends.ID, name string, record any) error {
	attr, err := b.upper.Lookup(ctx, dir, name)
	if err != nil {
		return err
	}
	defer b.upper.Forget(attr.ID, 1)
	data, err := io.ReadAll(io.LimitReader(tree.NewReader(ctx, b.upper, attr.ID), 1<<20))
	if err != nil {
		return err
	}
	return decode(data, record)
}

func (b *Backend) writeRecord(ctx context.Context, dir backends.ID, name string, record any) error {
	attr, err := b.upper.Create(ctx, dir, name, backends.Node{Mode: backends.TypeFile | 0o600, Content: bytes.NewReader(encode(record))})
	if err == nil {
		b.upper.Forget(attr.ID, 1)
	}
	return err
}

// originOf returns an upper node's origin, or nil if it was made in the layer.
func (b *Backend) originOf(ctx context.Context, id backends.ID) (*origin, error) {
	xattrs, err := b.upper.Xattrs(ctx, id)
	if err != nil || xattrs[originXattr] == "" {
		return nil, err
	}
	o := &origin{}
	return o, decode([]byte(xattrs[originXattr]), o)
}

// load checks the upper store, and takes up the layer that it holds.
func (b *Backend) load(ctx context.Context) error {
	var h header
	err := b.readRecord(ctx, backends.Root, formatName, &h)
	if errors.Is(err, syscall.ENOENT) {
		if entries, err := b.upper.List(ctx, backends.Root); err != nil {
			return err
		} else if len(entries) == 0 {
			if err := b.writeRecord(ctx, backends.Root, formatName, header{formatVersion, []byte(b.dir)}); err != nil {
				return err
			}
			return b.upper.Sync(ctx, backends.All)
		}
	} else if err != nil {
		return err
	}
	switch {
	case h.Version == 0:
		return errors.New("it holds files that are not an overlay's; name another")
	case h.Version > formatVersion:
		return fmt.Errorf("it has overlay format %d, which is newer than this deepmount; upgrade deepmount", h.Version)
	}
	if err := removeAll(ctx, b.upper, backends.Root, trashName); err != nil {
		return err
	}
	tree, err := present(tree.Resolve(ctx, b.upper, layerName+"/"+treeName))
	switch other := !sameDir(string(h.Dir), b.dir); {
	case err != nil:
		return err
	case other && tree.ID != 0:
		return fmt.Errorf("it holds changes to %s; mount it over that directory and apply or discard them, or name another", h.Dir)
	case other:
		return b.rededicate(ctx)
	case tree.ID == 0:
		return nil
	}
	if err := b.adopt(ctx, b.root, tree); err != nil {
		return err
	}
	return b.ensureLayer(ctx)
}

func sameDir(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// rededicate makes a store with no changes that of another directory.
func (b *Backend) rededicate(ctx context.Context) error {
	attr, err := b.upper.Lookup(ctx, backends.Root, formatName)
	if err != nil {
		return err
	}
	defer b.upper.Forget(attr.ID, 1)
	_, err = b.upper.Replace(ctx, attr.ID, bytes.NewReader(encode(header{formatVersion, []byte(b.dir)})), backends.AnyVersion)
	return err
}

func (b *Backend) ensureLayer(ctx context.Context) error {
	if b.layer.top != 0 {
		return nil
	}
	var l layer
	var err error
	if l.top, err = b.ensureDir(ctx, backends.Root, layerName); err != nil {
		return err
	}
	if err = removeAll(ctx, b.upper, l.top, workName); err == nil {
		l.work, err = b.ensureDir(ctx, l.top, workName)
	}
	if err == nil {
		l.hidden, err = b.ensureDir(ctx, l.top, hiddenName)
	}
	if err != nil {
		forget(b.upper, l.top, l.work)
		return err
	}
	b.layer = l
	return nil
}

func (b *Backend) ensureDir(ctx context.Context, dir backends.ID, name string) (backends.ID, error) {
	attr, err := b.upper.Lookup(ctx, dir, name)
	if errors.Is(err, syscall.ENOENT) {
		attr, err = b.upper.Create(ctx, dir, name, backends.Node{Mode: backends.TypeDir | 0o700})
	}
	return attr.ID, err
}

func bucketName(dir string) string {
	sum := sha256.Sum256([]byte(dir))
	return hex.EncodeToString(sum[:16])
}

// hide stops showing an entry below. The first record of an entry stands.
func (b *Backend) hide(ctx context.Context, at string, was stamp) error {
	dir, name := path.Split(at)
	bucket, err := b.ensureDir(ctx, b.layer.hidden, bucketName(path.Join(dir)))
	if err != nil {
		return err
	}
	defer b.upper.Forget(bucket, 1)
	if err := b.writeRecord(ctx, bucket, name, origin{Path: []byte(at), Stamp: was}); !errors.Is(err, syscall.EEXIST) {
		return err
	}
	return nil
}

// bucket returns the record of d's hidden entries, referenced, or zero.
func (b *Backend) bucket(ctx context.Context, d *node) (backends.ID, error) {
	if d.upper == 0 || !d.merges {
		return 0, nil
	}
	attr, err := present(b.upper.Lookup(ctx, b.layer.hidden, bucketName(d.source)))
	return attr.ID, err
}

func (b *Backend) isHidden(ctx context.Context, d *node, name string) (bool, error) {
	bucket, err := b.bucket(ctx, d)
	if bucket == 0 {
		return false, err
	}
	record, err := present(b.upper.Lookup(ctx, bucket, name))
	forget(b.upper, bucket, record.ID)
	return record.ID != 0, err
}

func (b *Backend) hiddenIn(ctx context.Context, d *node) ([]backends.Entry, error) {
	bucket, err := b.bucket(ctx, d)
	if bucket == 0 {
		return nil, err
	}
	defer b.upper.Forget(bucket, 1)
	return b.upper.List(ctx, bucket)
}
