package store

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/pace"
	"github.com/deepmount/deepmount/backends/internal/wholefile"
)

// driver shows a table as a tree of whole files.
type driver struct {
	table   table
	scope   scope
	index   *index
	timeout time.Duration

	// turn is held over each scan and commit, so that the index sees them in order.
	turn pace.Lock
	// behind is true if the index has not taken in the last scan. turn guards it.
	behind bool
	// firstScan and lastScan are how long those took. turn guards them.
	firstScan, lastScan time.Duration
	// scanError is the outcome of the last poll.
	scanError atomic.Pointer[error]
	// rescan is woken for a scan, and announce for fs to hear of changed directories.
	rescan, announce *pace.Job
	// announcing is held from taking those directories until fs has heard of them.
	announcing   pace.Lock
	fs           *wholefile.FS
	stopWatching func()
}

var (
	_ wholefile.Driver   = (*driver)(nil)
	_ wholefile.Searcher = (*driver)(nil)
	_ wholefile.Checker  = (*driver)(nil)
	_ wholefile.Follower = (*driver)(nil)
	_ backends.Reporter  = (*driver)(nil)
)

// fill fetches the heads that places lack.
func (d *driver) fill(ctx context.Context, lists ...[]place) error {
	var wanted []address
	lacks := func(p place) bool { return p.file != nil && p.file.head == nil && !p.parent && !p.isDir() }
	for _, places := range lists {
		for _, p := range places {
			if lacks(p) {
				wanted = append(wanted, p.file.address)
			}
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	items, err := d.table.get(ctx, wanted, false)
	if err != nil {
		return err
	}
	found := byAddress(items)
	d.index.learnAll(wanted, found)
	d.announce.Wake()
	for _, places := range lists {
		for i, p := range places {
			if lacks(p) {
				places[i].file = found[p.file.address]
			}
		}
	}
	return nil
}

func (d *driver) List(ctx context.Context, dirs []string) ([]wholefile.Listing, error) {
	lists := make([][]place, len(dirs))
	for i, dir := range dirs {
		lists[i] = d.index.list(dir, false)
	}
	if err := d.fill(ctx, lists...); err != nil {
		return nil, err
	}
	listings := make([]wholefile.Listing, len(dirs))
	for i, places := range lists {
		if places == nil {
			listings[i].Err = syscall.ENOENT
		}
		for _, p := range places {
			if e, ok := p.entry(); ok {
				listings[i].Entries = append(listings[i].Entries, e)
			}
		}
	}
	return listings, nil
}

func (d *driver) Read(ctx context.Context, path string) (wholefile.Entry, []byte, error) {
	wanted := []address{d.scope.address(path)}
	items, err := d.table.get(ctx, wanted, true)
	if err != nil {
		return wholefile.Entry{}, nil, err
	}
	found := byAddress(items)
	d.index.learnAll(wanted, found)
	p := d.index.at(path)
	p.file = found[wanted[0]]
	e, ok := p.entry()
	switch {
	case !ok:
		return e, nil, syscall.ENOENT
	case !e.Mode.IsFile():
		return e, nil, syscall.EINVAL
	}
	return e, p.file.data, nil
}

func (d *driver) Search(ctx context.Context, dir string, q backends.Query) ([]wholefile.Match, error) {
	if err := d.syncNow(ctx); err != nil {
		return nil, err
	}
	var places []place
	if q.Content || q.Literal != "" {
		under := d.scope.address(dir)
		under.key = strings.TrimSuffix(under.key, "/") + "/"
		items, err := d.table.search(ctx, under, q)
		if err != nil {
			return nil, err
		}
		places = d.placesOf(items)
	} else {
		places = d.index.list(dir, true)
		if err := d.fill(ctx, places); err != nil {
			return nil, err
		}
	}
	matches := make([]wholefile.Match, 0, len(places))
	for _, p := range places {
		if e, ok := p.entry(); ok && e.Mode.IsFile() {
			matches = append(matches, wholefile.Match{Entry: e, Data: p.file.data})
		}
	}
	return matches, nil
}

func (d *driver) placesOf(items []*item) []place {
	d.index.mu.Lock()
	defer d.index.mu.Unlock()
	var places []place
	for _, it := range items {
		d.index.learn(it.address, it)
		if path, ok := d.scope.path(it.address); ok {
			p := d.index.place(path)
			p.file = it
			places = append(places, p)
		}
	}
	return places
}

func (d *driver) Check(path string, typ backends.Mode) error {
	a := d.scope.address(path)
	if d.scope == "" {
		if a.key == "/" && !typ.IsDir() {
			return backends.Errorf(syscall.EPERM, "the top of this route holds only namespaces; make %s in one of its directories", path[1:])
		}
		err := d.table.checkNamespace(a.namespace)
		if err == nil && a.key == "/" {
			err = d.table.checkReadable(a.namespace)
		}
		if err != nil {
			return backends.Errorf(syscall.EINVAL, "%q cannot be a namespace: %w", a.namespace, err)
		}
	}
	if file := d.index.at(path).file; file != nil && !file.isFile() && !typ.IsDir() {
		return errForeign(a)
	}
	return checkLength(a)
}

func errForeign(a address) error {
	return backends.Errorf(syscall.EPERM, "the key %q holds an item that is not a file; use another name", a.key)
}

func (d *driver) Report() backends.Report {
	details := d.table.details()
	if d.scope != "" {
		details["namespace"] = string(d.scope)
	}
	warnings := d.index.warnings()
	if err := d.table.checkReadable(string(d.scope)); err != nil {
		warnings = append(warnings, badNamespace(string(d.scope), err).Error())
	}
	return backends.Report{Warnings: warnings, Details: details}
}

func (d *driver) Close() error {
	d.stopWatching()
	d.rescan.Stop()
	d.announce.Stop()
	d.table.close()
	return nil
}

// inTurn runs do once no scan or commit is under way.
func (d *driver) inTurn(ctx context.Context, do func() error) error {
	if err := d.turn.Acquire(ctx); err != nil {
		return fmt.Errorf("the store does not answer: %w", err)
	}
	defer d.announce.Wake()
	defer d.turn.Release()
	return do()
}
