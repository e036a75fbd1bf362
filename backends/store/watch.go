package store

import (
	"cmp"
	"context"
	"time"

	"github.com/deepmount/deepmount/backends/internal/pace"
	"github.com/deepmount/deepmount/backends/internal/wholefile"
)

// start has the backend follow what others write, until Close.
func (d *driver) start(fs *wholefile.FS) {
	d.fs = fs
	d.announce = pace.NewJob(func(ctx context.Context) { _ = d.announceChanges(ctx) }) // which fails only at Close
	d.rescan = pace.NewJob(d.follow)
	d.stopWatching = d.table.watch(d.rescan.Wake)
}

func (d *driver) announceChanges(ctx context.Context) error {
	if err := d.announcing.Acquire(ctx); err != nil {
		return err
	}
	defer d.announcing.Release()
	if dirs := d.index.takeChanged(); len(dirs) > 0 {
		d.fs.Refresh(ctx, dirs...)
	}
	return ctx.Err()
}

// follow scans, and then rests, so that a large store is not kept busy.
func (d *driver) follow(ctx context.Context) {
	took, err := d.sync(ctx)
	d.scanError.Store(&err)
	if err != nil {
		d.fs.Suspect()
		return
	}
	_ = pace.Sleep(ctx, min(took/2, time.Second)) // Close cuts it short
}

// CatchUp implements [wholefile.Follower].
func (d *driver) CatchUp(ctx context.Context) error {
	if err := d.syncNow(ctx); err != nil {
		return err
	}
	return d.announceChanges(ctx)
}

// syncNow is sync for a caller who may leave half way. The background then finishes.
func (d *driver) syncNow(ctx context.Context) error {
	_, err := d.sync(ctx)
	if err != nil {
		d.rescan.Wake()
	}
	return err
}

// Ping also fails while polls do, so that a route never goes blind unnoticed.
func (d *driver) Ping(ctx context.Context) error {
	if err := d.scanError.Load(); err != nil && *err != nil {
		d.rescan.Wake()
		return *err
	}
	_, err := d.table.get(ctx, []address{{cmp.Or(string(d.scope), "deepmount"), "/"}}, false)
	return err
}

// sync brings the index up to date, and tells how long the scan took. One that
// runs out of time earns the next more, as the store may be large and not hung.
func (d *driver) sync(ctx context.Context) (took time.Duration, err error) {
	err = d.inTurn(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, d.timeout+min(2*max(d.firstScan, d.lastScan), longestScan))
		defer cancel()
		began := time.Now()
		err := d.scan(ctx)
		took = time.Since(began)
		d.lastScan = took
		return err
	})
	return took, err
}

// scan is for a caller whose turn it is.
func (d *driver) scan(ctx context.Context) error {
	found, err := d.table.scan(ctx, d.behind)
	if err != nil || found.idle {
		return err
	}
	d.behind = true
	known := d.index.observeAll(found.items)
	if known != found.total {
		gone, err := found.deleted(ctx, d.index.addresses())
		if err != nil {
			return err
		}
		d.index.record(atAddresses(gone, nil), nil)
	}
	d.behind = false
	return nil
}

// atAddresses returns the item at each address, and nil where there is none.
func atAddresses(addresses []address, items []*item) map[address]*item {
	all := byAddress(items)
	for _, a := range addresses {
		if all[a] == nil {
			all[a] = nil
		}
	}
	return all
}
