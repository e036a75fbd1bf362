package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/wholefile"
	"github.com/deepmount/deepmount/internal/tree"
)

// A commit turns changes to the tree into writes of items. It queues them, and
// sends them together at the end, or before a step that reads the table again.
type commit struct {
	*driver
	txn     txn
	results []wholefile.Result

	// found has each item that was read as it was first seen, and left each that
	// was written. Nil is no item.
	found, left map[address]*item
	queued      map[address]*write
	// blocked has the new directories whose name another writer's file has. Their
	// entries wait until that file has been moved aside.
	blocked []string
}

// Commit halves a batch that the store refuses, until it has found the changes at fault.
// Those alone fail, where else the route would be stuck on the batch for good.
func (d *driver) Commit(ctx context.Context, changes []wholefile.Change) ([]wholefile.Result, error) {
	results, err := d.commitAll(ctx, changes)
	refused, ok := errors.AsType[refusedUpdate](err)
	switch {
	case !ok:
		return results, err
	case len(changes) == 1:
		return []wholefile.Result{{Err: refused.error}}, nil
	}
	first, err := d.Commit(ctx, changes[:len(changes)/2])
	if err != nil {
		return nil, err
	}
	second, err := d.Commit(ctx, changes[len(changes)/2:])
	return append(first, second...), err
}

func (d *driver) commitAll(ctx context.Context, changes []wholefile.Change) ([]wholefile.Result, error) {
	addresses, namespaces := map[address]bool{}, map[string]bool{}
	for _, change := range changes {
		for _, path := range []string{change.Path, change.From} {
			if path != "" {
				a := d.scope.address(path)
				addresses[a], addresses[a.sidecar()], namespaces[a.namespace] = true, true, true
			}
		}
	}
	var c *commit
	err := d.inTurn(ctx, func() error {
		err := d.table.update(ctx, slices.Sorted(maps.Keys(namespaces)), func(ctx context.Context, tx txn) error {
			c = &commit{
				driver: d, txn: tx, results: make([]wholefile.Result, len(changes)),
				left: map[address]*item{}, queued: map[address]*write{},
			}
			return c.run(ctx, slices.Collect(maps.Keys(addresses)), changes)
		})
		if err == nil {
			d.index.record(c.found, c.left)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return c.results, nil
}

func (c *commit) run(ctx context.Context, addresses []address, changes []wholefile.Change) error {
	items, err := c.txn.get(ctx, addresses)
	if err != nil {
		return err
	}
	c.found = atAddresses(addresses, items)
	for i, change := range changes {
		var refusal error
		switch change.Op {
		case wholefile.Put:
			refusal, err = c.put(ctx, i, change)
		case wholefile.SetAttr:
			refusal = c.setAttr(i, change.Entry)
		case wholefile.Remove:
			refusal = c.remove(i, change)
		case wholefile.Rename:
			refusal, err = c.rename(ctx, i, change)
		case wholefile.Exchange:
			refusal, err = c.exchange(ctx, i, change)
		}
		if refused, ok := errors.AsType[refusedMove](err); ok && change.Op == wholefile.Rename {
			refusal, err = refused.error, nil
		}
		if err != nil {
			return err
		}
		if refusal != nil {
			c.results[i].Err = refusal
		}
	}
	if err := c.send(ctx); err != nil {
		return err
	}
	for i, change := range changes {
		e, _ := c.pair(c.scope.address(change.Path)).entry(change.Path, change.Mode.IsDir())
		c.results[i].Version = e.Version
	}
	return nil
}

func (c *commit) item(a address) *item {
	if it, ok := c.left[a]; ok {
		return it
	}
	return c.found[a]
}

func (c *commit) pair(a address) pair { return pair{c.item(a), c.item(a.sidecar())} }

// queue sets an item for the ith change, or deletes it if value is nil.
func (c *commit) queue(i int, a address, value any, h *head) {
	fresh := c.item(a) == nil
	if earlier := c.queued[a]; earlier != nil {
		fresh = earlier.fresh
	} else if fresh && value == nil {
		return
	}
	c.queued[a] = &write{address: a, value: value, fresh: fresh, change: i}
	c.left[a] = nil
	if value != nil {
		c.left[a] = &item{address: a, head: h}
	}
}

func (c *commit) queueMeta(i int, a address, m *meta) {
	if m == nil {
		c.queue(i, a.sidecar(), nil, nil)
	} else {
		c.queue(i, a.sidecar(), m, &head{meta: m})
	}
}

// send makes the queued writes.
func (c *commit) send(ctx context.Context) error {
	if len(c.queued) == 0 {
		return nil
	}
	queued := slices.SortedFunc(maps.Values(c.queued), func(a, b *write) int { return a.change - b.change })
	if err := c.txn.write(ctx, queued); err != nil {
		return err
	}
	for _, q := range queued {
		if q.refusal != nil {
			c.results[q.change].Err = q.refusal
			delete(c.left, q.address)
		} else if it := c.left[q.address]; it != nil {
			it.stamp, it.version = q.stamp, q.version
		}
	}
	clear(c.queued)
	return nil
}

// occupant returns what is at a path. The index may count children that this
// commit has removed, so those are looked up. It may also lack another writer's,
// which only a thorough look finds.
func (c *commit) occupant(ctx context.Context, path string, thorough bool) (e wholefile.Entry, parent bool, err error) {
	a := c.scope.address(path)
	if thorough || c.index.at(path).parent {
		items, err := c.subtree(ctx, a)
		if err != nil {
			return e, false, err
		}
		parent = slices.ContainsFunc(items, func(it *item) bool {
			return it.isMeta() && pair{meta: it}.exists() || !it.isMeta() && it.isFile()
		})
	}
	e, _ = c.pair(a).entry(path, parent)
	return e, parent, nil
}

// put returns why the change was refused, or the table's error.
func (c *commit) put(ctx context.Context, i int, change wholefile.Change) (refusal, err error) {
	a := c.scope.address(change.Path)
	old := c.pair(a)
	if slices.ContainsFunc(c.blocked, func(dir string) bool { return tree.Within(change.Path, dir) }) {
		return backends.ErrChanged, nil
	}
	if change.Mode.IsDir() {
		if old.exists() && !old.isDir() && !c.index.at(change.Path).parent {
			c.blocked = append(c.blocked, change.Path)
			return backends.ErrChanged, nil
		}
		c.queueMeta(i, a, newMeta(change.Entry, nil))
		return nil, nil
	}
	theirs, _, err := c.occupant(ctx, change.Path, false)
	switch {
	case err != nil:
		return nil, err
	case old.file != nil && old.file.foreign:
		return errForeign(a), nil
	case theirs.Version != change.Base && !isReplay(change, old):
		return backends.ErrChanged, nil
	case !change.Mode.IsFile():
		c.queue(i, a, nil, nil)
		c.queueMeta(i, a, newMeta(change.Entry, nil))
		return nil, nil
	}
	created := timestamp(time.Now())
	if old.file != nil && old.file.created != "" {
		created = old.file.created
	}
	h := &head{size: int64(len(change.Data))}
	h.setTimes(created, timestamp(change.Mtime), change.Mtime)
	c.queue(i, a, newFileValue(change.Data, h.created, h.modified), h)
	c.queueMeta(i, a, newMeta(change.Entry, h))
	return nil, nil
}

// isReplay reports whether the store holds an earlier try of this very put.
func isReplay(change wholefile.Change, old pair) bool {
	switch {
	case !change.Again || old.isDir():
		return false
	case change.Mode.IsFile():
		return old.file != nil && old.file.modified == timestamp(change.Mtime) && old.file.size == change.Size
	}
	e, _ := old.entry(change.Path, false)
	return e.Version == nodeVersion(change.Mode, escape(change.Target))
}

func (c *commit) setAttr(i int, e wholefile.Entry) error {
	a := c.scope.address(e.Path)
	if a.namespace == "" {
		return backends.Errorf(syscall.EPERM, "the top of a route without a namespace keeps no attributes")
	}
	old := c.pair(a)
	if there, _ := old.entry(e.Path, e.Mode.IsDir() && c.index.at(e.Path).parent); there.Mode.Type() != e.Mode.Type() || there.Target != e.Target {
		return syscall.ENOENT
	}
	var file *head
	if e.Mode.IsFile() {
		file = old.file.head
	}
	c.queueMeta(i, a, newMeta(e, file))
	return nil
}

// remove takes only a directory's metadata: entries that another writer has made
// keep it in being.
func (c *commit) remove(i int, change wholefile.Change) error {
	a := c.scope.address(change.Path)
	old := c.pair(a)
	e, exists := old.entry(change.Path, false)
	switch {
	case change.Mode.IsDir() && old.isDir():
	case change.Mode.IsDir(), !exists:
		return nil
	case e.Version != change.Base:
		return backends.ErrChanged
	case e.Mode.IsFile():
		c.queue(i, a, nil, nil)
	}
	c.queueMeta(i, a, nil)
	return nil
}
