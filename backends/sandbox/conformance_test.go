package sandbox_test

import (
	"crypto/rand"
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/backendtest"
	"github.com/deepmount/deepmount/backends/sandbox"
	"github.com/deepmount/deepmount/internal/host/remote"
	"github.com/deepmount/deepmount/internal/testkit/standin"
)

// conform creates one sandbox, and attaches to a new directory in it for each case.
func conform(t *testing.T, provider func() (sandbox.Provider, error)) {
	open := func(t *testing.T, o sandbox.Options) remote.Sandbox {
		p, err := provider()
		check(t, err)
		b, err := openOn(t, p, o)
		check(t, err)
		return b
	}
	owner := open(t, sandbox.Options{Dir: "/tmp"})
	defer func() { check(t, owner.Close()) }()

	options := sandbox.Options{ID: id(owner)}
	backendtest.Run(t, backendtest.Config{
		Open: func(t *testing.T) backends.Backend {
			options.Dir = "/tmp/" + rand.Text()
			return open(t, options)
		},
		Reopen: func(t *testing.T) backends.Backend { return open(t, options) },
		Lacks: backendtest.HardLinks | backendtest.SpecialFiles | backendtest.Xattrs | backendtest.Owners |
			backendtest.Exchange | backendtest.Holes | backendtest.NanoTimes | backendtest.StableInodes,
		MaxSize:    256 << 20,
		Operations: 200,
	})
}

func TestConformance(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		conform(t, func() (sandbox.Provider, error) { return s.Provider() })
	})
}

func TestConformanceWithBusyBox(t *testing.T) {
	t.Parallel()
	s := standin.Start(t, "e2b", standin.Options{BusyBox: true})
	conform(t, func() (sandbox.Provider, error) { return s.Provider() })
}

// TestLive runs against the real services, at their price. Having a vendor's
// credentials set is not enough: -run must ask for it.
func TestLive(t *testing.T) {
	for _, kind := range standin.Kinds {
		t.Run(kind, func(t *testing.T) {
			if !strings.Contains(flag.Lookup("test.run").Value.String(), "TestLive") || os.Getenv(standin.Credentials[kind]) == "" {
				t.Skipf("needs -run TestLive and %s", standin.Credentials[kind])
			}
			p, err := standin.Providers[kind]()
			check(t, err)
			b, err := openOn(t, p, sandbox.Options{Path: "/tmp/box"})
			check(t, err)
			defer func() { check(t, b.Close()) }()
			checkExecute(t, b, "/tmp/box")
			conform(t, standin.Providers[kind])
		})
	}
}
