package store

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/deepmount/deepmount/backends/internal/wholefile"
)

// index holds every key of the scope, as a tree. A store can look up one key but
// cannot list a directory, and its table is not ours to add an index to.
type index struct {
	scope scope

	mu           sync.Mutex
	items        map[address]*item
	children     map[string]map[string]struct{} // the paths that exist in each directory
	skipped      map[address]string             // why an item is not shown
	changed      map[string]struct{}            // directories that others have changed
	lastExternal time.Time                      // when another writer's change was last seen
}

// contention is far longer than the adapter takes to catch up with a change.
const contention = 10 * time.Second

func newIndex(s scope) *index {
	return &index{
		scope: s, items: map[address]*item{}, children: map[string]map[string]struct{}{},
		skipped: map[address]string{}, changed: map[string]struct{}{},
	}
}

// pair needs mu held, as do all of the methods that do not take it.
func (x *index) pair(p string) pair {
	a := x.scope.address(p)
	return pair{x.items[a], x.items[a.sidecar()]}
}

// set records an item, or with nil that it is gone. external says that the change is
// not one that the adapter asked for.
func (x *index) set(a address, it *item, external bool) {
	delete(x.skipped, a)
	if it == nil {
		delete(x.items, a)
	} else {
		x.items[a] = it
	}
	p, ok := x.scope.path(a)
	switch {
	case it == nil:
	case it.head != nil && it.foreign:
		x.skipped[a] = "is not a file"
	case !ok:
		x.skipped[a] = "has a key that is not a path"
	}
	for more := ok; more; p = path.Dir(p) {
		if external {
			x.changed[path.Dir(p)] = struct{}{}
		}
		more = p != "/" && x.link(p)
	}
}

// link enters a path in its directory or takes it out, and reports whether that
// directory has become empty or ceased to be.
func (x *index) link(p string) bool {
	both, parent, dir := x.pair(p), len(x.children[p]) > 0, path.Dir(p)
	if both.file.isFile() && both.file.key != "/" {
		if parent || both.isDir() {
			x.skipped[both.file.address] = "is hidden by a directory of the same name"
		} else if x.skipped[both.file.address] != "" {
			delete(x.skipped, both.file.address)
			x.changed[dir] = struct{}{}
		}
	}
	siblings := x.children[dir]
	switch {
	case !parent && !both.exists():
		delete(siblings, p)
		if len(siblings) == 0 {
			delete(x.children, dir)
			return siblings != nil
		}
	case siblings == nil:
		x.children[dir] = map[string]struct{}{p: {}}
		return true
	default:
		siblings[p] = struct{}{}
	}
	return false
}

// observe records what the store has at an address, if the index differs. It is for
// scans and commits, which see the store one after another.
func (x *index) observe(a address, it *item) {
	old := x.items[a]
	if (old == nil) != (it == nil) || old != nil && old.stamp != it.stamp {
		x.set(a, it, true)
		x.lastExternal = time.Now()
	}
}

// observeAll records items and returns how many the index then has.
func (x *index) observeAll(items []*item) int {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, it := range items {
		x.observe(it.address, it)
	}
	return len(x.items)
}

// addresses returns those of all items.
func (x *index) addresses() map[address]struct{} {
	x.mu.Lock()
	defer x.mu.Unlock()
	all := make(map[address]struct{}, len(x.items))
	for a := range x.items {
		all[a] = struct{}{}
	}
	return all
}

// record takes in a commit: what it found, and then what it left. Nil is no item.
func (x *index) record(found, left map[address]*item) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for a, it := range found {
		x.observe(a, it)
	}
	// Beside another writer, a change may do more than the adapter expects: it may
	// move their files along, or leave a directory that they have filled.
	contended := time.Since(x.lastExternal) < contention
	for a, it := range left {
		x.set(a, it, contended)
	}
}

// learn caches the head of an item that was read at any time. If the index has
// another stamp, there is no telling which is newer, and it keeps no head.
func (x *index) learn(a address, it *item) {
	switch old := x.items[a]; {
	case old == nil:
	case it == nil || it.stamp != old.stamp:
		x.items[a] = &item{address: a, stamp: old.stamp}
	case old.head == nil && it.foreign:
		x.set(a, &item{address: a, stamp: it.stamp, head: it.head}, true)
	case old.head == nil:
		x.items[a] = &item{address: a, stamp: it.stamp, head: it.head}
	}
}

func (x *index) learnAll(asked []address, items map[address]*item) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, a := range asked {
		x.learn(a, items[a])
	}
}

// place is a path with what the index had for it.
type place struct {
	path string
	pair
	parent bool
}

func (p place) entry() (wholefile.Entry, bool) { return p.pair.entry(p.path, p.parent) }

func (x *index) place(p string) place {
	return place{p, x.pair(p), p == "/" || len(x.children[p]) > 0}
}

// at returns one path's place.
func (x *index) at(p string) place {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.place(p)
}

// list returns a directory and its entries, or all below it if deep is set. It
// returns nothing if there is no such directory.
func (x *index) list(dir string, deep bool) []place {
	x.mu.Lock()
	defer x.mu.Unlock()
	places := []place{x.place(dir)}
	if !places[0].parent && !places[0].isDir() {
		return nil
	}
	for i := 0; i == 0 || deep && i < len(places); i++ {
		for p := range x.children[places[i].path] {
			places = append(places, x.place(p))
		}
	}
	return places
}

// forgetChanges follows the first scan, in which every item is new.
func (x *index) forgetChanges() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.changed, x.lastExternal = map[string]struct{}{}, time.Time{}
}

// takeChanged returns the directories that others have changed since its last call.
func (x *index) takeChanged() []string {
	x.mu.Lock()
	defer x.mu.Unlock()
	dirs := slices.Collect(maps.Keys(x.changed))
	x.changed = map[string]struct{}{}
	return dirs
}

// warnings names the first few items that are left alone.
func (x *index) warnings() []string {
	const most = 20
	x.mu.Lock()
	defer x.mu.Unlock()
	var lines []string
	for a, why := range x.skipped {
		lines = append(lines, fmt.Sprintf("the item %q in namespace %s %s, and is left alone", a.key, a.namespace, why))
	}
	slices.Sort(lines)
	if len(lines) > most {
		lines = append(lines[:most], fmt.Sprintf("%d more items are left alone", len(lines)-most))
	}
	return lines
}

func byAddress(items []*item) map[address]*item {
	all := make(map[address]*item, len(items))
	for _, it := range items {
		all[it.address] = it
	}
	return all
}
