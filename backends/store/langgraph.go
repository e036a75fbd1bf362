package store

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/pace"
	"github.com/deepmount/deepmount/backends/internal/web"
)

// LangGraphOptions say how to reach a LangGraph Server.
type LangGraphOptions struct {
	Options
	// APIKey is sent as x-api-key, unless it is empty.
	APIKey string
	// Authorization is sent as that header, such as "Bearer TOKEN", unless it is empty.
	Authorization string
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
	// lastScan is how long that took, and 0 before the first.
	lastScan atomic.Int64
}

// OpenLangGraph opens the store of the LangGraph Server at an http or https URL. All
// backends of a process on one server share an HTTP client.
func OpenLangGraph(ctx context.Context, url string, opts LangGraphOptions) (backends.Backend, error) {
	api, err := newAPI(url, opts)
	if err != nil {
		return nil, err
	}
	return open(ctx, "langgraph", &langgraph{api: api, scope: scope(opts.Namespace), poll: cmp.Or(opts.Poll, 400*time.Millisecond)}, opts.Options)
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
	var kept []*item
	err := l.api.search(ctx, namespace, func(a address, w wireItem) error {
		it, err := decodeItem(a, w.Value, w.updated())
		if err == nil && keep(it) {
			kept = append(kept, it)
		}
		return err
	})
	return kept, err
}

func everyItem(*item) bool { return true }

// metas returns the scope's metadata. The first scan settles where that is kept.
func (l *langgraph) metas(ctx context.Context) ([]*item, error) {
	namespace := metaPrefix + string(l.scope)
	metas, err := l.heads(ctx, namespace, everyItem)
	if web.Status(err) != http.StatusForbidden || l.lastScan.Load() != 0 {
		return metas, err
	}
	if !strings.Contains(string(l.scope), ".") {
		return nil, fmt.Errorf("the server refuses the namespace %s, which is for modes, links and directories; allow it, or mount one of two labels, such as %s.files", namespace, l.scope)
	}
	l.api.metaInside = true
	return l.heads(ctx, namespace, everyItem)
}

func (l *langgraph) scan(ctx context.Context, _ bool) (scan, error) {
	began := time.Now()
	defer func() { l.lastScan.Store(max(1, int64(time.Since(began)))) }()
	items, err := l.heads(ctx, string(l.scope), everyItem)
	if err == nil && l.scope != "" {
		var metas []*item
		metas, err = l.metas(ctx)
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

// drop deletes the files before their metadata, so that none is left with wrong modes.
func (l *langgraph) drop(ctx context.Context) error {
	for _, namespace := range []string{string(l.scope), metaPrefix + string(l.scope)} {
		var all []address
		err := l.api.search(ctx, namespace, func(a address, _ wireItem) error {
			all = append(all, a)
			return nil
		})
		if err != nil {
			return err
		}
		if err := forEach(ctx, all, l.api.delete); err != nil {
			return err
		}
	}
	return nil
}

// watch pauses longer after a slow scan, and takes turns with the server's other routes.
func (l *langgraph) watch(changed func()) (stop func()) {
	job := pace.NewJob(func(ctx context.Context) {
		for {
			if err := pace.Sleep(ctx, max(l.poll, min(3*time.Duration(l.lastScan.Load()), longestScan))); err != nil {
				return
			}
			if err := l.api.polling.Acquire(ctx); err != nil {
				return
			}
			time.AfterFunc(pollGap, l.api.polling.Release)
			changed()
		}
	})
	job.Wake()
	return job.Stop
}

func (l *langgraph) checkNamespace(namespace string) error { return checkNamespace(namespace) }
func (l *langgraph) checkReadable(string) error            { return nil }
func (l *langgraph) details() map[string]string            { return map[string]string{"changes": "polled"} }
func (l *langgraph) close()                                { l.api.release() }
