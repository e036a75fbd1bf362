package overlay

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt"
	"github.com/deepmount/deepmount/backends/disk"
	"github.com/deepmount/deepmount/backends/internal/pace"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree"
)

// Open lays upper over a directory, reading none of it. The upper store must be
// empty or hold the layer of an earlier Open, and must keep xattrs on every type
// of node. It is closed with the overlay, or at once if Open fails.
func Open(dir string, upper backends.Backend) (*Backend, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, errors.Join(err, upper.Close())
	}
	lower, err := disk.Open(dir)
	if err != nil {
		return nil, errors.Join(err, upper.Close())
	}
	return open(dir, lower, upper)
}

// Options say where [New] keeps the layer.
type Options struct {
	// File is a bolt file. Unless it exists, it is made at the first change, along
	// with its directories. If File is empty, the layer is in memory alone.
	File string
	// MaxSize limits the layer, as it does a bolt or a memory backend.
	MaxSize int64
	// Upper, if set, holds the layer in place of File, as for [Open].
	Upper backends.Backend
}

// New lays a layer over any backend, reading none of it. Only [Backend.Apply]
// changes lower, which may be read-only. A layer that has changes must be given
// the same tree again. lower is closed with the overlay, or at once if New fails.
func New(lower backends.Backend, opts Options) (*Backend, error) {
	if opts.Upper != nil {
		return open("", lower, opts.Upper)
	}
	if opts.File == "" {
		return open("", lower, memory.New(memory.Options{MaxSize: opts.MaxSize}))
	}
	b := newBackend("", lower, true)
	b.opts = opts
	if _, err := os.Lstat(opts.File); !errors.Is(err, fs.ErrNotExist) {
		if err := b.ensureUpper(context.Background()); err != nil {
			return nil, errors.Join(err, b.Close())
		}
	}
	b.watchLower()
	return b, nil
}

func open(dir string, lower, upper backends.Backend) (*Backend, error) {
	b := newBackend(dir, lower, upper.Info().Persistent)
	if err := b.useUpper(context.Background(), upper); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.watchLower()
	b.mu.Lock()
	err := b.loadSnapshots(context.Background())
	b.mu.Unlock()
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func newBackend(dir string, lower backends.Backend, persistent bool) *Backend {
	b := &Backend{
		dir: dir, lower: lower, info: backends.Info{Kind: "overlay", Persistent: persistent, Remote: lower.Info().Remote},
		byID: map[backends.ID]*node{}, byUpper: map[backends.ID]*node{}, byLower: map[backends.ID]*node{},
	}
	b.turn.L = &b.mu
	b.inbox = pace.NewQueue[func()](inboxDelay, b.readInbox)
	b.repositories, b.stale = map[string]*repository{}, pace.NewQueue[*repository](gitPause, b.catchUpStale)
	b.snapshotted = map[uint64]ctimes{}
	b.root = b.newNode(backends.TypeDir)
	b.root.merges, b.root.lower, b.byLower[backends.Root] = true, backends.Root, b.root
	return b
}

func (b *Backend) watchLower() {
	if feed, ok := backends.As[backends.Watcher](b.lower); ok {
		feed.Watch(b.onLowerChange)
	}
}

// ensureUpper opens the layer's file, or makes it, unless there is an upper store.
func (b *Backend) ensureUpper(ctx context.Context) error {
	if b.upper != nil {
		return nil
	}
	upper, err := bolt.Open(b.opts.File, bolt.Options{MaxSize: b.opts.MaxSize})
	if err != nil {
		return err
	}
	return b.useUpper(ctx, upper)
}

// useUpper takes up a store and the layer in it, or else closes it.
func (b *Backend) useUpper(ctx context.Context, upper backends.Backend) error {
	b.upper = upper
	if err := b.load(ctx); err != nil {
		b.upper = nil
		return errors.Join(fmt.Errorf("cannot use the overlay's upper store: %w", err), upper.Close())
	}
	b.made.Store(&upper)
	return nil
}

func (b *Backend) upperIfMade() backends.Backend {
	if upper := b.made.Load(); upper != nil {
		return *upper
	}
	return nil
}

// room is the space for a file that is yet to be made.
func (o Options) room() (backends.Usage, error) {
	file, err := filepath.Abs(o.File)
	if err != nil {
		return backends.Usage{}, err
	}
	var stats unix.Statfs_t
	for dir := range tree.Above(file) {
		err = unix.Statfs(dir, &stats)
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	free := stats.Bavail * uint64(stats.Bsize)
	if o.MaxSize > 0 {
		free = min(free, uint64(o.MaxSize))
	}
	return backends.Usage{Free: free, Nodes: 1, FreeNodes: stats.Ffree}, err
}
