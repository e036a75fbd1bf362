package mount

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/lease"
)

// sharedState returns the state directory of a store that threads share by a label.
func sharedState(state, key string) string {
	dir := filepath.Join(state, "shared")
	if key == "" {
		return dir
	}
	return filepath.Join(dir, fmt.Sprintf("%.16x", sha256.Sum256([]byte(key))))
}

// request says how to get a route's store for a thread's ID and labels, and
// returns its SPEC too.
func (h *Host) request(t template, values map[string]string) (lease.Request, string, error) {
	if t.Backend != nil {
		given := func(context.Context) (backends.Backend, error) { return t.Backend, nil }
		return lease.Request{Key: t.Match, Shared: true, Open: given}, t.Spec, nil
	}
	s, err := t.expand(values)
	if err != nil {
		return lease.Request{}, "", err
	}
	c := h.base.config
	r := lease.Request{Key: t.Match, Shared: !t.isOwn()}
	for _, name := range slices.Sorted(slices.Values(t.names)) {
		r.Key += "\x00" + values[name]
	}
	at := site{match: t.Match, state: c.State, readOnly: c.ReadOnly, log: h.base.log.With("route", t.Match)}
	switch {
	case t.isOwn():
		r.Key, at.state = r.Key+"\x00"+values[threadLabel], h.records.Dir(values[threadLabel])
	case len(t.names) > 0:
		at.state = sharedState(c.State, r.Key)
	}
	shown := s.Text()
	if t.createsSandbox() {
		s.Target, s.Options["keep"] = "", "" // it outlasts idleness and the daemon
	}
	r.Open = func(ctx context.Context) (backends.Backend, error) { return t.open(ctx, s, at) }
	return r, shown, nil
}

// open opens the store that the template expands to. One that is only to be read
// is empty until someone provides it. A directory is made where that is allowed,
// so that files which come later show at once.
func (t template) open(ctx context.Context, s spec.Spec, at site) (backends.Backend, error) {
	if t.isDisk() && !at.readOnly && t.isUnprovided(s) {
		_ = os.MkdirAll(s.Target, 0o777) // it may be on a read-only volume
	}
	if t.isUnprovided(s) {
		return tree.ReadOnly(memory.New(memory.Options{})), nil
	}
	return openSpec(ctx, s.Text(), at)
}

// isUnprovided reports whether a read-only file or directory is missing for these
// values alone. If all are, the path is more likely mistyped.
func (t template) isUnprovided(s spec.Spec) bool {
	if !t.info.ReadOnly || !t.isDisk() && t.kind.name != "bolt" {
		return false
	}
	_, err := os.Stat(s.Target)
	_, aboveErr := os.Stat(spec.FixedPart(t.spec.Target))
	return os.IsNotExist(err) && aboveErr == nil
}

// checkStores opens what all threads share, so that a wrong path or password
// fails the start and not each thread. A namespace is tried with made-up values.
func (h *Host) checkStores(ctx context.Context) error {
	for i, t := range h.templates {
		inNamespace, _ := spec.Placeholders(t.spec.Options["namespace"])
		if t.isMemory() || len(t.names) > len(inNamespace) {
			continue
		}
		values := map[string]string{}
		for _, name := range t.names {
			values[name] = "deepmount"
		}
		store, _, err := h.lease(ctx, t, values)
		if err != nil {
			return err
		}
		h.templates[i].info = store.Info()
		if t.Backend != nil || t.isSandbox() {
			h.kept = append(h.kept, store)
		} else if err := store.Close(); err != nil {
			return fmt.Errorf("route %s: %w", t.Match, err)
		}
	}
	return nil
}

func (h *Host) lease(ctx context.Context, t template, values map[string]string) (store backends.Backend, text string, err error) {
	r, text, err := h.request(t, values)
	if err == nil {
		store, err = h.stores.Lease(ctx, r)
	}
	if err != nil {
		return nil, "", fmt.Errorf("route %s: %w", t.Match, err)
	}
	return store, text, nil
}

// values returns what fills the templates.
func (t *thread) values() map[string]string {
	values := map[string]string{threadLabel: t.record.ID}
	maps.Copy(values, t.record.Labels)
	return values
}

func (t *thread) furnish(ctx context.Context, w *Workspace) error {
	h := t.host
	if err := h.checkLabels(t.record.Labels); err != nil {
		return fmt.Errorf("it was made for other routes: %w", err)
	}
	w.thread, w.quota, w.config.Routes = t.record.ID, &t.quota, nil
	w.config.History.MaxMemory = cmp.Or(w.config.History.MaxMemory, historyMemoryEach)
	for _, route := range h.templates {
		store, text, err := t.lease(ctx, route)
		if err != nil {
			for _, opened := range w.config.Routes {
				err = errors.Join(err, opened.Backend.Close())
			}
			return err
		}
		w.config.Routes = append(w.config.Routes, Route{Match: route.Match, Spec: text, Backend: store})
		if !route.isOwn() {
			w.sharedRoutes = append(w.sharedRoutes, route.Match)
		}
	}
	return nil
}

// lease returns a route's store. Of a memory route, the thread keeps a second
// lease, so that the content outlasts the workspace.
func (t *thread) lease(ctx context.Context, route template) (backends.Backend, string, error) {
	if route.isMemory() && t.memory[route.Match] == nil {
		kept, _, err := t.host.lease(ctx, route, t.values())
		if err != nil {
			return nil, "", err
		}
		if charged, ok := backends.As[tree.Charged](kept); ok {
			charged.ChargeTo(&t.quota)
		}
		if t.memory == nil {
			t.memory = map[string]backends.Backend{}
		}
		t.memory[route.Match] = kept
	}
	return t.host.lease(ctx, route, t.values())
}

// takeMemory hands over the memory routes of a thread that has ended.
func (t *thread) takeMemory() map[string]backends.Backend {
	t.host.mu.Lock()
	defer t.host.mu.Unlock()
	stores := t.memory
	t.memory = nil
	return stores
}

func (t *thread) opened(w *Workspace, err error) {
	if err != nil {
		if !errors.Is(err, context.Canceled) {
			t.fail("cannot open a thread", err)
		}
		return
	}
	t.failure.Store(nil)
	if w.exec.executor != nil {
		b := t.host.budgets
		w.exec.executor = queuedExecutor{w.exec.executor, []slots{make(slots, b.commandsEach), b.commands}}
	}
	t.host.mu.Lock()
	defer t.host.mu.Unlock()
	t.host.open[w] = true
}

func (t *thread) closed(w *Workspace, err error) {
	if err != nil {
		t.fail("a thread was closed with data not stored", err)
	}
	t.noteUse()
	t.host.retire(w)
}

// fail notes an error for the status, and logs it unless it is the same as the last.
func (t *thread) fail(what string, err error) {
	last := t.failure.Swap(&err)
	if last == nil || (*last).Error() != err.Error() {
		t.host.base.log.Error(what, "thread", t.record.ID, "error", err)
	}
}
