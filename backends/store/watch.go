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
	ctx, stop := context.WithCancel(context.Background())
	d.stop = stop
	d.running.Go(func() { d.table.watch(ctx, func() { signal(d.rescan) }) })
	d.running.Go(func() { d.poll(ctx, fs) })
	d.running.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-d.announce:
			}
			if dirs := d.index.takeChanged(); len(dirs) > 0 {
				fs.Refresh(ctx, dirs...)
			}
		}
	})
}

// poll scans at intervals, and whenever another daemon says so. After a slow scan
// it rests longer, so that a large store is not kept busy.
func (d *driver) poll(ctx context.Context, fs *wholefile.FS) {
	var took time.Duration
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.rescan:
		case <-time.After(max(d.table.interval(), 2*took)):
		}
		var err error
		took, err = d.sync(ctx)
		d.scanError.Store(&err)
		if err != nil {
			took = 0
			fs.Suspect()
		} else if pace.Sleep(ctx, min(took/2, time.Second)) != nil {
			return
		}
	}
}

// Ping also fails while polls do, so that a route never goes blind unnoticed.
func (d *driver) Ping(ctx context.Context) error {
	if err := d.scanError.Load(); err != nil && *err != nil {
		signal(d.rescan)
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
		err := d.catchUp(ctx)
		took = time.Since(began)
		d.lastScan = took
		return err
	})
	return took, err
}

// catchUp is one scan, for a caller whose turn it is.
func (d *driver) catchUp(ctx context.Context) error {
	found, err := d.table.scan(ctx, d.behind)
	if err != nil || found.idle {
		return err
	}
	d.behind = true
	if known := d.index.observeAll(found.items); known != found.total {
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
