// Package store is a backend on a LangGraph Store: in its own PostgreSQL table,
// or behind a LangGraph Server. Files are the items that Deep Agents'
// StoreBackend reads and writes, so both can work on one namespace at once.
package store

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/wholefile"
)

// maxFileSize is the size beyond which a file fails with EFBIG.
const maxFileSize = 64 << 20

// longestScan limits the reading of all keys.
const longestScan = 2 * time.Minute

// Options are common to both kinds of store.
type Options struct {
	// Namespace has its labels joined by dots. If it is empty, each namespace is
	// a directory at the top.
	Namespace string
	// ReadOnly refuses every change, and creates no table.
	ReadOnly bool
	// SyncOnClose makes close(2) wait for the commit and report its failure.
	SyncOnClose bool
	// Poll is the pause between looks for other writers' changes. Zero suits the store.
	Poll time.Duration
	// Timeout is how long the store may take to answer. Zero means 10 s.
	Timeout time.Duration
	// RescueDir is where Close saves the files that it could not commit.
	RescueDir string
}

func (o Options) timeout() time.Duration { return cmp.Or(o.Timeout, 10*time.Second) }

// open reads a table's keys, and returns the backend that owns it from then on.
func open(ctx context.Context, kind string, t table, opts Options) (backends.Backend, error) {
	if opts.Namespace != "" {
		if err := t.checkNamespace(opts.Namespace); err != nil {
			t.close()
			return nil, fmt.Errorf("bad namespace %q: %w", opts.Namespace, err)
		}
	}
	d := &driver{
		table: t, scope: scope(opts.Namespace), index: newIndex(scope(opts.Namespace)), timeout: opts.timeout(), behind: true,
		turn: make(chan struct{}, 1), rescan: make(chan struct{}, 1), announce: make(chan struct{}, 1),
	}
	ctx, cancel := context.WithTimeout(ctx, longestScan)
	defer cancel()
	began := time.Now()
	if err := d.catchUp(ctx); err != nil {
		t.close()
		return nil, err
	}
	d.firstScan = time.Since(began)
	d.index.forgetChanges()
	fs := wholefile.New(d, wholefile.Options{
		Info:        backends.Info{Kind: kind, Persistent: true, Remote: true, ReadOnly: opts.ReadOnly, SyncOnClose: opts.SyncOnClose},
		MaxFileSize: maxFileSize, Timeout: d.timeout, Extended: true, Compares: true, RescueDir: opts.RescueDir,
	})
	d.start(fs)
	// Stat of the top never waits for the store, so its attributes are read now.
	if _, err := fs.List(ctx, backends.Root); err != nil {
		_ = fs.Close() // nothing is pending
		return nil, err
	}
	return fs, nil
}
