// Package store is a backend on a LangGraph Store: in its own PostgreSQL table,
// or behind a LangGraph Server. Files are the items that Deep Agents'
// StoreBackend reads and writes, so both can work on one namespace at once.
package store

import (
	"cmp"
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/pace"
	"github.com/deepmount/deepmount/backends/internal/wholefile"
	"github.com/deepmount/deepmount/internal/host/remote"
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
	// TTL is the time to live of each file that is written, in whole minutes. With
	// zero, a file on PostgreSQL keeps the one that it has, and over HTTP it loses it.
	TTL time.Duration
	// RescueDir is where Close saves the files that it could not commit.
	RescueDir string
}

const defaultTimeout = 10 * time.Second

func (o Options) timeout() time.Duration { return cmp.Or(o.Timeout, defaultTimeout) }

// minutesToLive returns 0 for none. Metadata has none: stock readers renew only the
// file, and a directory or a symlink is never written again.
func (o Options) minutesToLive(a address) int {
	if a.isMeta() {
		return 0
	}
	return int(o.TTL / time.Minute)
}

func (o Options) check(t table) error {
	if o.TTL < 0 || o.TTL%time.Minute != 0 {
		return fmt.Errorf("the time to live is %s, and a store counts in whole minutes; write it like ttl=90m", o.TTL)
	}
	if o.Namespace == "" {
		return nil
	}
	return badNamespace(o.Namespace, t.checkNamespace(o.Namespace))
}

func badNamespace(namespace string, why error) error {
	if why == nil {
		return nil
	}
	return fmt.Errorf("bad namespace %q: %w", namespace, why)
}

// backend is a route on a store.
type backend struct {
	*wholefile.FS
	driver *driver
}

var (
	_ remote.Refresher = backend{}
	_ remote.Dropper   = backend{}
)

// Drop implements [remote.Dropper].
func (b backend) Drop(ctx context.Context) error {
	if b.driver.scope == "" {
		return backends.Errorf(syscall.EINVAL, "a route without the option namespace shows all of them, and is never deleted")
	}
	return b.Discard(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, longestScan)
		defer cancel()
		return b.driver.table.drop(ctx)
	})
}

// open reads a table's keys, and returns the backend that owns it from then on.
func open(ctx context.Context, kind string, t table, opts Options) (backends.Backend, error) {
	if err := opts.check(t); err != nil {
		t.close()
		return nil, err
	}
	d := &driver{
		table: t, scope: scope(opts.Namespace), index: newIndex(scope(opts.Namespace)), timeout: opts.timeout(), behind: true,
		turn: pace.NewLock(), announcing: pace.NewLock(),
	}
	ctx, cancel := context.WithTimeout(ctx, longestScan)
	defer cancel()
	began := time.Now()
	err := d.scan(ctx)
	// What is there already must stay within reach. Report warns of it.
	if err == nil && len(d.index.items) == 0 {
		err = badNamespace(opts.Namespace, t.checkReadable(opts.Namespace))
	}
	if err != nil {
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
	return backend{fs, d}, nil
}
