package store

import (
	"context"
	"time"

	"github.com/deepmount/deepmount/internal/retry"
	"github.com/deepmount/deepmount/internal/wholefile"
)

// start has the backend follow what others write, until Close.
func (d *driver) start(fs *wholefile.FS) {
	ctx, stop := context.WithCancel(context.Background())
	d.stop = stop
	d.running.Go(func() { d.table.watch(ctx, func() { signal(d.look) }) })
	d.running.Go(func() { d.poll(ctx, fs) })
	d.running.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-d.news:
			}
			if dirs := d.index.takeTouched(); len(dirs) > 0 {
				fs.Refresh(ctx, dirs...)
			}
		}
	})
}

// poll scans at intervals, and whenever another daemon says so. It rests longer
// after a slow scan, so that a large store is not kept busy.
func (d *driver) poll(ctx context.Context, fs *wholefile.FS) {
	var took time.Duration
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.look:
		case <-time.After(max(d.table.interval(), min(2*took, d.timeout))):
		}
		began := time.Now()
		scanCtx, cancel := context.WithTimeout(ctx, d.timeout+min(2*took, time.Minute))
		err := d.sync(scanCtx)
		cancel()
		took = time.Since(began)
		if err != nil {
			fs.Suspect()
		} else if retry.Sleep(ctx, min(took/2, time.Second)) != nil {
			return
		}
	}
}

// sync brings the index up to date.
func (d *driver) sync(ctx context.Context) error {
	return d.inTurn(ctx, func() error {
		found, err := d.table.scan(ctx, d.behind)
		if err != nil || found.idle {
			return err
		}
		d.behind = true
		if known := d.index.observeAll(found.items); known != found.total {
			if err := d.dropDeleted(ctx, found); err != nil {
				return err
			}
		}
		d.behind = false
		return nil
	})
}

// dropDeleted finds the items that a scan's count shows to be gone.
func (d *driver) dropDeleted(ctx context.Context, found scan) (err error) {
	if len(found.items) != found.total {
		if found, err = d.table.scan(ctx, true); err != nil {
			return err
		}
		d.index.observeAll(found.items)
	}
	missing := d.index.missing(found.items)
	var survivors []*item
	if found.paged {
		if survivors, err = d.table.get(ctx, missing, false); err != nil {
			return err
		}
	}
	d.index.record(atAddresses(missing, survivors), nil)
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
