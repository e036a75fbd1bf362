package sandbox_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/sandbox"
	"github.com/deepmount/deepmount/internal/host/remote"
	"github.com/deepmount/deepmount/internal/testkit/standin"
)

func TestOnlyWhatWasCreatedIsDestroyed(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		options := sandbox.Options{Image: "custom", Lifetime: 20 * time.Minute, Keep: true, StateDir: t.TempDir()}
		b := open(t, s, options)
		box, name := s.Boxes()[0], id(b)
		equal(t, "image", box.Image, "custom")
		_, end := box.Life()
		reported, err := time.Parse(time.RFC3339, b.Report().Details["deadline"])
		check(t, err)
		if end.Sub(reported).Abs() > time.Minute || (time.Until(end)-options.Lifetime).Abs() > time.Minute {
			t.Errorf("it ends at %s, and the report says %s", end, reported)
		}
		write(t, b, "/f", "kept")
		check(t, b.Close())

		b = open(t, s, sandbox.Options{ID: name, StateDir: options.StateDir})
		equal(t, "attached", read(t, b, "/f"), "kept")
		check(t, b.Close())
		equal(t, "scratch files left", box.Shell("ls -A /tmp"), "")

		options.Keep = false
		b = open(t, s, options)
		b.Abandon()
		check(t, b.Close())

		b = open(t, s, options)
		equal(t, "found again", id(b)+" "+b.Report().Details["origin"], name+" resumed")
		equal(t, "its file", read(t, b, "/f"), "kept")
		check(t, b.Close())
		equal(t, "sandboxes left", len(s.Boxes()), 0)
		notes, err := os.ReadDir(options.StateDir)
		check(t, err)
		equal(t, "notes left", len(notes), 0)

		_, err = tryOpen(t, s, sandbox.Options{ID: name})
		fails(t, err, syscall.ESTALE, name)
	})
}

func TestASandboxWhoseIDNeverArrivedIsEnded(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		bystander := newFixture(t, s, sandbox.Options{})
		for _, fault := range []standin.Fault{standin.Drop, standin.Cut} {
			options := sandbox.Options{StateDir: t.TempDir()}
			s.InjectLifecycle(fault)
			_, err := tryOpen(t, s, options)
			fails(t, err, nil, "cannot create")
			equal(t, "it was created", len(s.Boxes()) == 2, fault == standin.Cut)

			s.InjectLifecycle(standin.Drop)
			check(t, open(t, s, options).Close())
			equal(t, "only the bystander is left", slices.Equal(s.Boxes(), []*standin.Box{bystander.box}), true)
		}
	})
}

func TestLifecycleCallsRideOutFaults(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		s.InjectLifecycle(standin.Throttle)
		b := open(t, s, sandbox.Options{})
		s.InjectLifecycle(standin.Drop, standin.Throttle, standin.Cut)
		check(t, open(t, s, sandbox.Options{ID: id(b)}).Close())
		s.InjectLifecycle(standin.Throttle, standin.Drop, standin.Cut)
		check(t, b.Close())
		equal(t, "sandboxes left", len(s.Boxes()), 0)
		equal(t, "faults left over", s.Injected(), 0)
	})
}

func TestProvidersOtherBehaviours(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"modal", "daytona", "deno", "e2b", "langsmith", "agentcore"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, standin.Start(t, kind, standin.Options{Alternate: true}), sandbox.Options{})
			checkExecute(t, f.Sandbox, "/box")
			equal(t, "it has a deadline", f.Report().Details["deadline"] != "", true)
		})
	}
}

func TestALifetimeBeyondTheProvidersIsRefused(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"modal", "e2b", "agentcore"} {
		state := t.TempDir()
		_, err := tryOpen(t, standin.Start(t, kind, standin.Options{}), sandbox.Options{Lifetime: 25 * time.Hour, StateDir: state})
		fails(t, err, syscall.EINVAL, "cannot create")
		notes, err := os.ReadDir(state)
		check(t, err)
		equal(t, "notes left", len(notes), 0)
	}
}

func TestExpiry(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		state := t.TempDir()
		b := open(t, s, sandbox.Options{StateDir: state, CacheTTL: time.Hour})
		_, err := b.List(t.Context(), backends.Root)
		check(t, err)
		s.Boxes()[0].Expire()

		write(t, b, "/late", "not lost")
		fails(t, b.Sync(t.Context(), backends.All), syscall.ESTALE, "expired")
		_, err = execute(t.Context(), b, backends.Command{Script: "true"})
		fails(t, err, syscall.ESTALE, "expired")
		equal(t, "the report says so", strings.Contains(b.Report().Error, "expired"), true)
		equal(t, "sandboxes made in its place", len(s.Boxes()), 0)

		fails(t, b.Close(), nil, filepath.Join(state, "rescued"))
	})
}

func TestExpiryBetweenMounts(t *testing.T) {
	t.Parallel()
	s := standin.Start(t, "langsmith", standin.Options{})
	options := sandbox.Options{StateDir: t.TempDir(), Keep: true}
	check(t, open(t, s, options).Close())
	s.Boxes()[0].Expire()
	_, err := tryOpen(t, s, options)
	fails(t, err, syscall.ESTALE, "mount again")
	check(t, open(t, s, options).Close())
}

func TestKeepAlive(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"e2b", "deno"} { // The others count in minutes, or cannot.
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, standin.Start(t, kind, standin.Options{}), sandbox.Options{Lifetime: 12 * time.Second})
			_, first := f.box.Life()
			reported := f.Report().Details["deadline"]
			eventually(t, "a later deadline", func() bool {
				_, end := f.box.Life()
				return end.After(first) && f.Report().Details["deadline"] > reported
			})
			f.box.Expire()
			eventually(t, "the end to be noticed while idle", func() bool { return f.Report().Error != "" })
		})
	}
}

func TestRecordFormat(t *testing.T) {
	t.Parallel()
	s := standin.Start(t, "modal", standin.Options{})
	name := newFixture(t, s, sandbox.Options{}).box.ID
	v1, err := os.ReadFile("../../test/fixtures/sandbox-record/v1/modal.json")
	check(t, err)
	openWith := func(record string) (remote.Sandbox, error) {
		state := t.TempDir()
		check(t, os.WriteFile(filepath.Join(state, "modal.json"), []byte(strings.Replace(record, "SANDBOX-ID", name, 1)), 0o600))
		return tryOpen(t, s, sandbox.Options{StateDir: state, Keep: true})
	}

	b, err := openWith(string(v1))
	check(t, err)
	equal(t, "id and deadline", id(b)+" "+b.Report().Details["deadline"], name+" 2100-01-02T03:04:05Z")
	check(t, b.Close())
	_, err = openWith(`{"version":2,"id":{}}`)
	fails(t, err, nil, "upgrade deepmount")
	_, err = openWith(`{"vers`)
	fails(t, err, nil, "damaged")
	equal(t, "sandboxes", len(s.Boxes()), 1)
}

func TestCredentials(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		variable := standin.Credentials[s.Kind]
		_, err := tryOpen(t, s, sandbox.Options{}, variable+"=")
		fails(t, err, nil, variable)
		equal(t, "requests without credentials", s.Trips(), 0)

		_, err = tryOpen(t, s, sandbox.Options{}, variable+"=ddo_mistaken")
		fails(t, err, syscall.EACCES, variable)
		equal(t, "the error holds the credential", strings.Contains(err.Error(), "mistaken"), false)
	})
}

func TestBadOptions(t *testing.T) {
	t.Parallel()
	s := standin.Start(t, "deno", standin.Options{})
	for text, options := range map[string]sandbox.Options{
		"absolute path":        {Dir: "project"},
		"leave out":            {ID: "sbx_ord_1", Image: "custom"},
		"lifetime":             {Lifetime: -time.Second},
		"starts like sbx_ord_": {ID: "../other"},
	} {
		_, err := tryOpen(t, s, options)
		fails(t, err, nil, text)
	}
	equal(t, "requests", s.Trips(), 0)
}
