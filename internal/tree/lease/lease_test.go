package lease_test

import (
	"context"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/backendtest"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree/lease"
)

func take(t *testing.T, stores *lease.Stores) backends.Backend {
	t.Helper()
	open := func(context.Context) (backends.Backend, error) { return memory.New(memory.Options{}), nil }
	l, err := stores.Lease(t.Context(), lease.Request{Key: "key", Shared: true, Open: open})
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func TestContract(t *testing.T) {
	backendtest.Run(t, backendtest.Config{Operations: 300, Open: func(t *testing.T) backends.Backend { return take(t, new(lease.Stores)) }})
}

func TestAClosedLeaseLeavesNothingBehind(t *testing.T) {
	var stores lease.Stores
	ctx, first, second := t.Context(), take(t, &stores), take(t, &stores)
	heard := 0
	first.(backends.Watcher).Watch(func(backends.Change) { heard++ })
	_, _ = first.Create(ctx, backends.Root, "own", backends.Node{Mode: backends.TypeFile})
	_ = second.Unlink(ctx, backends.Root, "own")
	_ = first.Close()
	_, _ = second.Create(ctx, backends.Root, "later", backends.Node{Mode: backends.TypeFile})
	if heard != 1 {
		t.Errorf("the first lease heard %d changes, want only the removal", heard)
	}
	if usage, _ := second.Usage(ctx, backends.Root); usage.Nodes != 2 {
		t.Errorf("the store has %d nodes, want the root and one file", usage.Nodes)
	}
	_ = second.Close()
	if entries, _ := take(t, &stores).List(ctx, backends.Root); len(entries) > 0 {
		t.Error("the store stayed open after its last lease")
	}
}
