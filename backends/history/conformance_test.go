package history_test

import (
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/backendtest"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/router"
)

func memoryRouter(t *testing.T) backends.Backend {
	t.Helper()
	b, err := router.New(router.Route{Match: "/", Backend: memory.New(memory.Options{})})
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestConformance(t *testing.T) {
	wrap := func(t *testing.T, inner backends.Backend) backends.Backend {
		h, err := history.Open(inner, history.Options{Dir: t.TempDir()})
		if err != nil {
			t.Fatal(err)
		}
		return h
	}
	backendtest.Run(t, backendtest.Config{Open: func(t *testing.T) backends.Backend { return wrap(t, memoryRouter(t)) }})
	backendtest.CheckWrapper(t, func(inner backends.Backend) backends.Backend { return wrap(t, inner) }, memoryRouter(t))
}
