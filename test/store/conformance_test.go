//go:build linux

package store_test

import (
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/backendtest"
	"github.com/deepmount/deepmount/backends/store"
	"github.com/deepmount/deepmount/internal/testkit/pathtest"
)

func conform(t *testing.T, url, layout string, operations int) {
	opts := store.PostgresOptions{Layout: layout}
	reopen := func(t *testing.T) backends.Backend { return pathtest.Eager(connect(t, url, opts), 1) }
	backendtest.Run(t, backendtest.Config{
		Open: func(t *testing.T) backends.Backend {
			opts.Namespace = newNamespace()
			return reopen(t)
		},
		Reopen: reopen, MaxSize: maxFileSize, Operations: operations,
		Lacks: backendtest.HardLinks | backendtest.Holes | backendtest.StableInodes,
	})
}

func TestConformanceOnPythonLayout(t *testing.T) {
	t.Parallel()
	conform(t, cluster.get(t).Database(t), "python", 1000)
}

func TestConformanceOnJSLayoutBehindPgBouncer(t *testing.T) {
	t.Parallel()
	c := cluster.get(t)
	conform(t, onPort(t, c.Database(t), c.Bouncer(t)), "js", 400)
}

func TestConformanceOnLangGraphServer(t *testing.T) {
	t.Parallel()
	conform(t, devServer.get(t).url, "", 200)
}
