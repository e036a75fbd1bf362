package meter

import (
	"strings"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/backendtest"
	"github.com/deepmount/deepmount/backends/memory"
)

func TestConformance(t *testing.T) {
	wrap := func(inner backends.Backend) backends.Backend {
		b, _ := New(inner)
		return b
	}
	backendtest.CheckWrapper(t, wrap, memory.New(memory.Options{}))
	backendtest.Run(t, backendtest.Config{Open: func(*testing.T) backends.Backend { return wrap(memory.New(memory.Options{})) }})
}

func TestOnlyFaultsCountAsErrors(t *testing.T) {
	b, read := New(memory.New(memory.Options{MaxSize: 1024}))
	_, _ = b.Lookup(t.Context(), backends.Root, "missing")
	_, _ = b.Create(t.Context(), backends.Root, "big", backends.Node{Mode: backends.TypeFile, Content: strings.NewReader(strings.Repeat("x", 4096))})
	if got := read(); got["lookup"].Calls != 1 || got["lookup"].Faults != 0 || got["change"].Faults != 1 {
		t.Errorf("the meter reads %+v", got)
	}
}
