package store

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/deepmount/deepmount/backends"
)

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

// write puts files, then metadata, and then deletes, so that a failure half way loses
// nothing. A change stops at its first refusal.
func (t langgraphTxn) write(ctx context.Context, writes []*write) error {
	var files, metas, deletions []*write
	for _, w := range writes {
		switch {
		case w.value == nil:
			deletions = append(deletions, w)
		case w.isMeta():
			metas = append(metas, w)
		default:
			files = append(files, w)
		}
	}
	refusals := map[int]error{}
	for _, stage := range [][]*write{files, metas, deletions} {
		err := forEach(ctx, stage, func(ctx context.Context, w *write) error {
			w.refusal = refusals[w.change]
			if w.refusal != nil {
				return nil
			}
			return t.writeOne(ctx, w)
		})
		if err != nil {
			return err
		}
		for _, w := range stage {
			refusals[w.change] = cmp.Or(refusals[w.change], w.refusal)
		}
	}
	return nil
}

func (t langgraphTxn) writeOne(ctx context.Context, w *write) error {
	if w.value == nil {
		return t.api.delete(ctx, w.address)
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
}

func (t langgraphTxn) put(ctx context.Context, a address, value []byte) (*item, error) {
	if err := t.api.put(ctx, a, value); err != nil {
		return nil, err
	}
	return decodeItem(a, value, time.Time{})
}

// move copies all items before it deletes one. If the server refuses a copy, it puts
// the destination back as it was.
func (t langgraphTxn) move(ctx context.Context, from, to address, items []address) (map[address]uint64, error) {
	var mu sync.Mutex
	var refused error
	stamps, replaced := map[address]uint64{}, map[address]json.RawMessage{}
	err := forEach(ctx, items, func(ctx context.Context, source address) error {
		target := moved(source, from, to)
		it, old, err := t.copy(ctx, source, target, source.key == from.key)
		mu.Lock()
		defer mu.Unlock()
		// A refusal ends no other copy, as it must be known which of them were made.
		if errno := refusal(err); errno != 0 {
			refused = backends.Errorf(errno, "%w", err)
			return nil
		}
		if err == nil {
			stamps[target], replaced[target] = it.stamp, old
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if refused == nil {
		return stamps, forEach(ctx, items, t.api.delete)
	}
	err = forEach(ctx, slices.Collect(maps.Keys(replaced)), func(ctx context.Context, target address) error {
		if old := replaced[target]; old != nil {
			return t.api.put(ctx, target, old)
		}
		return t.api.delete(ctx, target)
	})
	return nil, cmp.Or[error](err, refusedMove{refused})
}

// copy returns the new item and, if the target may be taken, the value that it had.
func (t langgraphTxn) copy(ctx context.Context, source, target address, taken bool) (it *item, old json.RawMessage, err error) {
	w, err := t.api.get(ctx, source)
	if w == nil {
		return nil, nil, cmp.Or(err, fmt.Errorf("the item %q was deleted while it was being renamed", source.key))
	}
	if taken {
		there, err := t.api.get(ctx, target)
		if err != nil {
			return nil, nil, err
		}
		if there != nil {
			old = there.Value
		}
	}
	it, err = t.put(ctx, target, w.Value)
	return it, old, err
}
