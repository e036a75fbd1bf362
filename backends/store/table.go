package store

import (
	"context"

	"github.com/deepmount/deepmount/backends"
)

// A table is a LangGraph Store, seen as items. It leaves out those that stock
// readers do not get, and those beyond its scope. Its errors hold no secret.
type table interface {
	// scan returns every item if all is set. Otherwise it may return only those
	// written since the last scan. Heads may be missing. No update overlaps it.
	scan(ctx context.Context, all bool) (scan, error)
	// get returns those of the items that exist, with heads.
	get(ctx context.Context, addresses []address, content bool) ([]*item, error)
	// search returns, with heads, the items that are no metadata, whose key starts
	// as under's does and that may satisfy q. An empty namespace is any.
	search(ctx context.Context, under address, q backends.Query) ([]*item, error)
	// update runs do, maybe more than once, as one transaction if the store has them.
	update(ctx context.Context, namespaces []string, do func(context.Context, txn) error) error
	// drop deletes every item of the scope, which is one namespace.
	drop(ctx context.Context) error
	// watch calls changed, which does not wait, whenever a scan is due.
	watch(changed func()) (stop func())
	// checkNamespace refuses a namespace that this kind of store cannot hold.
	checkNamespace(namespace string) error
	// checkReadable refuses one that it can hold, but that stock readers cannot ask for.
	checkReadable(namespace string) error
	details() map[string]string
	close()
}

// scan is what a table found.
type scan struct {
	items []*item
	// idle is true if nothing can have changed.
	idle bool
	// total counts all items, so that a deletion shows.
	total int
	// deleted returns those of the known items that are gone. It may change known.
	deleted func(ctx context.Context, known map[address]struct{}) ([]address, error)
}

// A txn changes a table. What it has read, no one else changes meanwhile, as far
// as the store can see to that.
type txn interface {
	// get returns those of the items that exist, with heads.
	get(ctx context.Context, addresses []address) ([]*item, error)
	// below returns, with heads, the items whose key starts as under's does.
	below(ctx context.Context, under address) ([]*item, error)
	// write makes changes to different items, in any order. After a refusal it leaves
	// out the other writes of that change, as far as they could lose something.
	write(ctx context.Context, writes []*write) error
	// move gives items, whose keys start with from's, the addresses that [moved] says,
	// and returns their stamps there. If it fails with a [refusedMove], it has moved none.
	move(ctx context.Context, from, to address, items []address) (map[address]uint64, error)
}

// refusedMove is the errno with which a store would not take an item at its new address.
type refusedMove struct{ error }

// refusedUpdate is the errno of a transaction that was rolled back for what it would
// have written, as by a constraint or a row policy. The store as a whole is well.
type refusedUpdate struct{ error }

// write is a put, or a deletion if value is nil.
type write struct {
	address
	value any
	// fresh is true if there was no such item.
	fresh bool
	// change tells which writes belong together.
	change int

	// The table sets these.
	stamp   uint64
	version string
	refusal error // the store will not take this value
}
