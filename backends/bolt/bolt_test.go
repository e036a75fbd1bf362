package bolt

import (
	"path/filepath"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/backendtest"
)

func TestConformance(t *testing.T) {
	for name, opts := range map[string]Options{"unlimited": {}, "near its limit": {MaxSize: nearMaxSize}} {
		t.Run(name, func(t *testing.T) {
			var path string
			reopen := func(t *testing.T) backends.Backend {
				b, err := Open(path, opts)
				if err != nil {
					t.Fatal(err)
				}
				return b
			}
			backendtest.Run(t, backendtest.Config{Reopen: reopen, Open: func(t *testing.T) backends.Backend {
				path = filepath.Join(t.TempDir(), "store.db")
				return reopen(t)
			}})
		})
	}
}
