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
//	layer/hidden/HASH/NAME  a whiteout: the origin of an entry below that is no
//	                        longer shown; HASH is of its directory's path
//	layer/work/             nodes that are being made
//	layer/base/PATH         a pre-image: an entry below, as it was when it was covered
//	layer/git/HASH          the record of a git directory's snapshot
//	discarded/HASH          a change that was reverted while it had a conflict
//	trash/                  a layer that is being deleted
//
// Format 1 has no base, git or discarded. Its readers would take a snapshot for changes,
// so they must refuse format 2. A layer needs none of the three, so the migration from
// format 1 changes only the header.
const (
	formatName    = "format"
	layerName     = "layer"
	treeName      = "tree"
	whiteoutsName = "hidden"
	workName      = "work"
	preImagesName = "base"
	snapshotsName = "git"
	discardedName = "discarded"
	trashName     = "trash"

	formatVersion = 2

	// originXattr holds a copied node's origin. Linux has no such namespace.
	originXattr = "deepmount.origin"
)

type header struct {
	Version int    `json:"overlay"`
	Dir     []byte `json:"dir"`
}

// layer holds the directories of those names. It is zero before the first change.
type layer struct{ top, whiteouts, work backends.ID }

// origin is an entry below, as it was when it was copied up or hidden.
type origin struct {
	Path  []byte     `json:"path"` // relative, and empty for the root
	Stamp tree.Stamp `json:"stamp"`
	// Ino is the number that the copy goes on showing, if any.
	Ino uint64 `json:"ino,omitempty"`
	// Merges is true of a directory that shows the entries at Path.
	Merges bool `json:"merges,omitempty"`
	// Emptied is true in the whiteout of a directory that was removed, not
	// renamed. Each entry that it had then has a whiteout too.
	Emptied bool `json:"emptied,omitempty"`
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

func (b *Backend) replaceRecord(ctx context.Context, dir backends.ID, name string, record any) error {
	attr, err := b.upper.Lookup(ctx, dir, name)
	if err != nil {
		return err
	}
	defer b.upper.Forget(attr.ID, 1)
	_, err = b.upper.Replace(ctx, attr.ID, bytes.NewReader(encode(record)), backends.AnyVersion)
	return err
}

func (b *Backend) putRecord(ctx context.Context, dir backends.ID, name string, record any) error {
	err := b.writeRecord(ctx, dir, name, record)
	if errors.Is(err, syscall.EEXIST) {
		return b.replaceRecord(ctx, dir, name, record)
	}
	return err
}

// readRecords returns those in a directory of the upper store, if it is there.
func readRecords[T any](ctx context.Context, b *Backend, path string) (records []T, err error) {
	dir, err := tree.Open(ctx, b.upper, path)
	if err != nil {
		return nil, err
	}
	defer dir.Release()
	err = dir.EachChild(ctx, func(n tree.Node) error {
		var record T
		err := b.readRecord(ctx, dir.ID, n.Name(), &record)
		records = append(records, record)
		return err
	})
	return records, err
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
	if err := tree.RemoveAll(ctx, b.upper, backends.Root, trashName); err != nil {
		return err
	}
	top, err := tree.Present(tree.Resolve(ctx, b.upper, layerName+"/"+treeName))
	switch other := !sameDir(string(h.Dir), b.dir); {
	case err != nil:
	case other && top.ID != 0:
		err = fmt.Errorf("it holds changes to %s; mount it over that directory and apply or discard them, or name another", h.Dir)
	case other, h.Version < formatVersion: // a store with no changes can serve another directory
		err = b.replaceRecord(ctx, backends.Root, formatName, header{formatVersion, []byte(b.dir)})
		if err == nil {
			err = b.upper.Sync(ctx, backends.All)
		}
	}
	if err != nil || top.ID == 0 {
		return err
	}
	if err := b.adopt(ctx, b.root, top); err != nil {
		return err
	}
	return b.ensureLayer(ctx)
}

func sameDir(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return a == b || firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

func (b *Backend) ensureLayer(ctx context.Context) error {
	if b.layer.top != 0 {
		return nil
	}
	if err := b.ensureUpper(ctx); err != nil {
		return err
	}
	var l layer
	var err error
	l.top, err = b.ensureDir(ctx, backends.Root, layerName)
	if err != nil {
		return err
	}
	err = tree.RemoveAll(ctx, b.upper, l.top, workName)
	if err == nil {
		l.work, err = b.ensureDir(ctx, l.top, workName)
	}
	if err == nil {
		l.whiteouts, err = b.ensureDir(ctx, l.top, whiteoutsName)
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

// addWhiteout stops showing an entry below. The first stamp of an entry stands.
func (b *Backend) addWhiteout(ctx context.Context, whiteout origin) error {
	dir, name := path.Split(string(whiteout.Path))
	bucket, err := b.ensureDir(ctx, b.layer.whiteouts, bucketName(path.Join(dir)))
	if err != nil {
		return err
	}
	defer b.upper.Forget(bucket, 1)
	err = b.writeRecord(ctx, bucket, name, whiteout)
	if !errors.Is(err, syscall.EEXIST) {
		return err
	}
	if !whiteout.Stamp.Mode.IsDir() {
		return nil
	}
	var first origin
	if err := b.readRecord(ctx, bucket, name, &first); err != nil || first.Emptied == whiteout.Emptied {
		return err
	}
	first.Emptied = whiteout.Emptied
	return b.replaceRecord(ctx, bucket, name, first)
}

func (b *Backend) eachWhiteout(ctx context.Context, visit func(record tree.Node, whiteout origin) error) error {
	return tree.Walker{Enter: func(n tree.Node) error {
		if n.Mode.IsDir() {
			return nil
		}
		var whiteout origin
		if err := b.readRecord(ctx, n.Parent, n.Name(), &whiteout); err != nil {
			return err
		}
		return visit(n, whiteout)
	}}.Walk(ctx, tree.Dir(b.upper, b.layer.whiteouts, ""))
}

// whiteoutsOf returns the directory of d's whiteouts, if it has any. The caller
// releases it.
func (b *Backend) whiteoutsOf(ctx context.Context, d *node) (tree.Node, error) {
	if d.upper == 0 || !d.merges {
		return tree.Node{}, nil
	}
	return tree.Dir(b.upper, b.layer.whiteouts, "").Child(ctx, bucketName(d.source))
}

// whiteoutAt returns the whiteout of a name in the directory at a path below, or ENOENT.
func (b *Backend) whiteoutAt(ctx context.Context, dir, name string) (whiteout origin, err error) {
	if b.layer.whiteouts == 0 {
		return whiteout, syscall.ENOENT
	}
	bucket, err := b.upper.Lookup(ctx, b.layer.whiteouts, bucketName(dir))
	if err != nil {
		return whiteout, err
	}
	defer b.upper.Forget(bucket.ID, 1)
	err = b.readRecord(ctx, bucket.ID, name, &whiteout)
	return whiteout, err
}

func (b *Backend) hasWhiteout(ctx context.Context, d *node, name string) (bool, error) {
	whiteouts, err := b.whiteoutsOf(ctx, d)
	if err != nil {
		return false, err
	}
	defer whiteouts.Release()
	whiteout, err := whiteouts.Child(ctx, name)
	whiteout.Release()
	return whiteout.Exists(), err
}
