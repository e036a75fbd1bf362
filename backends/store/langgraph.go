package store

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/deepmount/deepmount/backends"
)

// LangGraphOptions say how to reach a LangGraph Server.
type LangGraphOptions struct {
	Options
	// APIKey is sent as x-api-key, unless it is empty.
	APIKey string
}

const (
	// parallel is how many requests one call has under way.
	parallel = 8
	// From manyItems on, reading a whole namespace is cheaper than asking for each.
	manyItems = 64
)

// langgraph is a table behind the HTTP API. That has no transactions, no list of
// keys and no feed, so a scan reads every value.
type langgraph struct {
	api   *api
	scope scope
	poll  time.Duration
}

// OpenLangGraph opens the store of the LangGraph Server at an http or https URL.
func OpenLangGraph(ctx context.Context, url string, opts LangGraphOptions) (backends.Backend, error) {
	api, err := newAPI(url, opts.APIKey, opts.timeout())
	if err != nil {
		return nil, err
	}
	return open(ctx, "langgraph", &langgraph{api, scope(opts.Namespace), cmp.Or(opts.Poll, 400*time.Millisecond)}, opts.Options)
}

// decodeItem makes an item of a value. Its stamp does not depend on how the
// server spells JSON, so that a write can tell it too.
func decodeItem(a address, value []byte, updated time.Time) (*item, error) {
	it := &item{address: a, head: &head{}}
	if a.isMeta() {
		var err error
		it.head, err = decodeMeta(a, value)
		if err != nil {
			return nil, err
		}
		canonical, err := json.Marshal(it.meta)
		it.stamp = xxh3.Hash(canonical)
		return it, err
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(value, &fields) != nil {
		fields = nil
	}
	text := func(name string) (s string, ok bool) {
		ok = bytes.HasPrefix(fields[name], []byte(`"`)) && json.Unmarshal(fields[name], &s) == nil
		return s, ok
	}
	created, _ := text("created_at")
	modified, _ := text("modified_at")
	it.setTimes(created, modified, updated)
	if content, ok := text("content"); ok {
		encoding, _ := text("encoding")
		it.data = decodeText([]byte(content), encoding)
	} else if data, ok := decodeShape(fields["content"]); ok {
		it.data = data
	} else {
		it.foreign = true
		return it, nil
	}
	it.size, it.stamp = int64(len(it.data)), xxh3.HashSeed(it.data, xxh3.HashString(created+" "+modified))
	it.version = formatVersion(it.stamp)
	return it, nil
}

// heads is each without the items' content.
func (l *langgraph) heads(ctx context.Context, namespace string, keep func(*item) bool) ([]*item, error) {
	return l.each(ctx, namespace, func(it *item) bool {
		it.data = nil
		return keep(it)
	})
}

// each calls keep with every item of one namespace, or of all, and returns those
// that it keeps.
func (l *langgraph) each(ctx context.Context, namespace string, keep func(*item) bool) ([]*item, error) {
	kept := map[address]*item{}
	err := l.api.search(ctx, namespace, func(w wireItem) error {
		// A search takes in child namespaces, and on some servers longer labels.
		a := w.address()
		if namespace != "" && a.namespace != namespace {
			return nil
		}
		it, err := decodeItem(a, w.Value, w.updated())
		if err == nil && keep(it) {
			kept[a] = it
		}
		return err
	})
	return slices.Collect(maps.Values(kept)), err
}

func everyItem(*item) bool { return true }

func (l *langgraph) scan(ctx context.Context, _ bool) (scan, error) {
	items, err := l.heads(ctx, string(l.scope), everyItem)
	if err == nil && l.scope != "" {
		var metas []*item
		metas, err = l.heads(ctx, metaPrefix+string(l.scope), everyItem)
		items = append(items, metas...)
	}
	deleted := func(ctx context.Context, known map[address]struct{}) ([]address, error) {
		for _, it := range items {
			delete(known, it.address)
		}
		// An item may only have slipped between two pages.
		survivors, err := l.get(ctx, slices.Collect(maps.Keys(known)), false)
		for _, it := range survivors {
			delete(known, it.address)
		}
		return slices.Collect(maps.Keys(known)), err
	}
	return scan{items: items, total: len(items), deleted: deleted}, err
}

// forEach calls do with each of a list, a few at a time.
func forEach[T any](ctx context.Context, list []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for _, one := range list {
		group.Go(func() error { return do(ctx, one) })
	}
	return group.Wait()
}

func (l *langgraph) get(ctx context.Context, addresses []address, content bool) ([]*item, error) {
	var mu sync.Mutex
	var items []*item
	err := forEach(ctx, addresses, func(ctx context.Context, a address) error {
		w, err := l.api.get(ctx, a)
		if w == nil {
			return err
		}
		it, err := decodeItem(a, w.Value, w.updated())
		if err != nil {
			return err
		}
		if !content {
			it.data = nil
		}
		mu.Lock()
		defer mu.Unlock()
		items = append(items, it)
		return nil
	})
	return items, err
}

func (l *langgraph) search(ctx context.Context, under address, q backends.Query) ([]*item, error) {
	budget := searchBudget
	return l.each(ctx, under.namespace, func(it *item) bool {
		utf16 := bytes.HasPrefix(it.data, []byte{0xFF, 0xFE}) || bytes.HasPrefix(it.data, []byte{0xFE, 0xFF})
		if it.isMeta() || !strings.HasPrefix(it.key, under.key) || !q.IgnoreCase && !utf16 && !bytes.Contains(it.data, []byte(q.Literal)) {
			return false
		}
		budget -= len(it.data)
		if budget < 0 || !q.Content {
			it.data = nil
		}
		return true
	})
}

// update outlasts any deadline for as long as the server answers, since stopping
// would leave the work half done.
func (l *langgraph) update(ctx context.Context, _ []string, do func(context.Context, txn) error) error {
	return do(context.WithoutCancel(ctx), langgraphTxn{l})
}

func (l *langgraph) watch(context.Context, func())         {}
func (l *langgraph) interval() time.Duration               { return l.poll }
func (l *langgraph) checkNamespace(namespace string) error { return checkNamespace(namespace) }
func (l *langgraph) details() map[string]string            { return map[string]string{"changes": "polled"} }
func (l *langgraph) close()                                { l.api.client.CloseIdleConnections() }

// langgraphTxn makes each change at once, and locks nothing.
type langgraphTxn struct{ *langgraph }

func (t langgraphTxn) get(ctx context.Context, addresses []address) ([]*item, error) {
	if len(addresses) < manyItems {
		return t.langgraph.get(ctx, addresses, false)
	}
	wanted, namespaces := map[address]bool{}, map[string]bool{}
	for _, a := range addresses {
		wanted[a], namespaces[a.namespace] = true, true
	}
	var all []*item
	for namespace := range namespaces {
		items, err := t.heads(ctx, namespace, func(it *item) bool { return wanted[it.address] })
		if err != nil {
			return nil, err
		}
		all = append(all, items...)
	}
	return all, nil
}

func (t langgraphTxn) below(ctx context.Context, under address) ([]*item, error) {
	return t.heads(ctx, under.namespace, func(it *item) bool { return strings.HasPrefix(it.key, under.key) })
}

// write puts before it deletes, so that a failure half way loses nothing.
func (t langgraphTxn) write(ctx context.Context, writes []*write) error {
	err := forEach(ctx, writes, func(ctx context.Context, w *write) error {
		if w.value == nil {
			return nil
		}
		value, err := json.Marshal(w.value)
		if err != nil {
			return err
		}
		it, err := t.put(ctx, w.address, value)
		if errno := refusal(err); errno != 0 {
			w.refusal = backends.Errorf(errno, "%w", err)
			return nil
		}
		if err == nil {
			w.stamp, w.version = it.stamp, it.version
		}
		return err
	})
	if err != nil {
		return err
	}
	return forEach(ctx, writes, func(ctx context.Context, w *write) error {
		if w.value != nil {
			return nil
		}
		return t.api.delete(ctx, w.address)
	})
}

func (t langgraphTxn) put(ctx context.Context, a address, value []byte) (*item, error) {
	if err := t.api.put(ctx, a, value); err != nil {
		return nil, err
	}
	return decodeItem(a, value, time.Time{})
}

func (t langgraphTxn) move(ctx context.Context, from, to address, keys []string) (map[string]uint64, error) {
	var mu sync.Mutex
	stamps := map[string]uint64{}
	err := forEach(ctx, keys, func(ctx context.Context, key string) error {
		w, err := t.api.get(ctx, address{from.namespace, key})
		if w == nil {
			return cmp.Or(err, fmt.Errorf("the item %q was deleted while it was being renamed", key))
		}
		it, err := t.put(ctx, address{to.namespace, to.key + key[len(from.key):]}, w.Value)
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			stamps[it.key] = it.stamp
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return stamps, forEach(ctx, keys, func(ctx context.Context, key string) error { return t.api.delete(ctx, address{from.namespace, key}) })
}
