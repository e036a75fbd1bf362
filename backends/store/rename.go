package store

import (
	"context"
	"slices"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/wholefile"
	"github.com/deepmount/deepmount/internal/tree"
)

// subtree returns the items below a directory whose keys are paths, metadata too.
func (c *commit) subtree(ctx context.Context, dir address) ([]*item, error) {
	if err := c.send(ctx); err != nil {
		return nil, err
	}
	dir.key += "/"
	var all []*item
	for _, under := range []address{dir, dir.sidecar()} {
		items, err := c.txn.below(ctx, under)
		if err != nil {
			return nil, err
		}
		for _, it := range items {
			_, seen := c.found[it.address]
			if _, written := c.left[it.address]; !seen && !written {
				c.found[it.address] = it
			}
			if _, ok := c.scope.path(it.address); ok {
				all = append(all, it)
			}
		}
	}
	return all, nil
}

// itemsOf returns the items that make up the node at a path. Those that are not
// files are no part of it.
func (c *commit) itemsOf(ctx context.Context, path string) (items []*item, dir bool, err error) {
	a := c.scope.address(path)
	own := c.pair(a)
	if own.isDir() || !own.exists() || c.index.at(path).parent {
		items, err = c.subtree(ctx, a)
		if err != nil {
			return nil, false, err
		}
		items = slices.DeleteFunc(items, func(it *item) bool { return it.foreign })
	}
	dir = own.isDir() || len(items) > 0
	if !dir && own.file.isFile() {
		items = append(items, own.file)
	}
	if own.isDir() || !dir && own.exists() && own.described() != nil {
		items = append(items, own.meta)
	}
	return items, dir, nil
}

// moved returns where an item goes when the path at from is renamed to to.
func moved(a, from, to address) address {
	to.key += strings.TrimPrefix(a.key, from.key)
	if a.isMeta() {
		return to.sidecar()
	}
	return to
}

// checkMove refuses a move that would make a key too long or overwrite an item
// that is not a file.
func (c *commit) checkMove(items []*item, from, to address) error {
	if from.key == "/" || to.key == "/" {
		return backends.Errorf(syscall.EXDEV, "a namespace cannot be renamed; copy its files")
	}
	for _, it := range items {
		target := moved(it.address, from, to)
		if old := c.item(target); old != nil && old.foreign {
			return errForeign(target)
		}
		target.namespace = to.namespace
		if err := checkLength(target); err != nil {
			return err
		}
	}
	return nil
}

// move moves items, and then deletes those of old that they did not overwrite.
func (c *commit) move(ctx context.Context, i int, items, old []*item, from, to address) ([]*item, error) {
	if err := c.send(ctx); err != nil {
		return nil, err
	}
	sources := make([]address, len(items))
	for j, it := range items {
		sources[j] = it.address
	}
	stamps, err := c.txn.move(ctx, from, to, sources)
	if err != nil {
		return nil, err
	}
	var arrived []*item
	for _, it := range items {
		a := moved(it.address, from, to)
		c.left[it.address], c.left[a] = nil, &item{address: a, stamp: stamps[a], head: it.head}
		arrived = append(arrived, c.left[a])
	}
	overwritten := byAddress(arrived)
	for _, it := range old {
		if overwritten[it.address] == nil {
			c.queue(i, it.address, nil, nil)
		}
	}
	return arrived, nil
}

// rename returns why the change was refused, or the table's error.
func (c *commit) rename(ctx context.Context, i int, change wholefile.Change) (refusal, err error) {
	from, to := c.scope.address(change.From), c.scope.address(change.Path)
	if refusal := c.checkMove(nil, from, to); refusal != nil {
		return refusal, nil
	}
	items, dir, err := c.itemsOf(ctx, change.From)
	if err != nil {
		return nil, err
	}
	// A directory's items would overwrite whatever lies below its new name.
	theirs, parent, err := c.occupant(ctx, change.Path, dir)
	switch {
	case err != nil:
		return nil, err
	case len(items) == 0:
		return syscall.ENOENT, nil
	case theirs.Version != change.Base:
		return backends.ErrChanged, nil
	case parent:
		return syscall.ENOTEMPTY, nil
	}
	if refusal := c.checkMove(items, from, to); refusal != nil {
		return refusal, nil
	}
	var old []*item
	target := c.pair(to)
	if target.described() != nil {
		old = append(old, target.meta)
	}
	if target.file.isFile() && !target.isDir() {
		old = append(old, target.file)
	}
	_, err = c.move(ctx, i, items, old, from, to)
	return nil, err
}

// exchange is three moves, by way of a name that the router hides.
func (c *commit) exchange(ctx context.Context, i int, change wholefile.Change) (refusal, err error) {
	from, to := c.scope.address(change.From), c.scope.address(change.Path)
	first, _, err := c.itemsOf(ctx, change.From)
	if err != nil {
		return nil, err
	}
	second, _, err := c.itemsOf(ctx, change.Path)
	if err != nil {
		return nil, err
	}
	if len(first) == 0 || len(second) == 0 {
		return syscall.ENOENT, nil
	}
	refusal = c.checkMove(first, from, to)
	if refusal == nil {
		refusal = c.checkMove(second, to, from)
	}
	if refusal != nil {
		return refusal, nil
	}
	aside := address{from.namespace, "/" + tree.TempName()}
	first, err = c.move(ctx, i, first, nil, from, aside)
	if err != nil {
		return nil, err
	}
	if _, err := c.move(ctx, i, second, nil, to, from); err != nil {
		return nil, err
	}
	_, err = c.move(ctx, i, first, nil, aside, to)
	return nil, err
}
