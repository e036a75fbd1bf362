package sandbox_test

import (
	"context"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/sandbox"
	"github.com/deepmount/deepmount/internal/testkit/standin"
)

func TestACommandOutlastsAgentCoresLimitOnACall(t *testing.T) {
	t.Parallel()
	f := newFixture(t, standin.Start(t, "agentcore", standin.Options{LongestCall: 4 * time.Second}), sandbox.Options{})
	r, err := execute(t.Context(), f, backends.Command{Script: "sleep 5; echo done; exit 3", Timeout: time.Hour})
	check(t, err)
	equal(t, "the result", r, run{stdout: "done\n", status: 3})
}

func TestLangSmithTakesTheOlderVariables(t *testing.T) {
	t.Parallel()
	s := standin.Start(t, "langsmith", standin.Options{})
	env := s.Env()
	endpoint := env[slices.IndexFunc(env, func(pair string) bool { return strings.HasPrefix(pair, "LANGSMITH_ENDPOINT=") })]
	older := []string{"LANGSMITH_ENDPOINT=", "LANGSMITH_API_KEY=", "LANGCHAIN_API_KEY=" + standin.Secret}

	// This shows that the variable is read before any request could go to the default endpoint.
	_, err := s.Provider(append(older, "LANGCHAIN_ENDPOINT=nonsense")...)
	fails(t, err, nil, "LANGCHAIN_ENDPOINT")

	b, err := tryOpen(t, s, sandbox.Options{}, append(older, strings.Replace(endpoint, "LANGSMITH", "LANGCHAIN", 1))...)
	check(t, err)
	equal(t, "sandboxes", len(s.Boxes()), 1)
	check(t, b.Close())
}

func TestLangSmithWarnsOfADirectoryThatAStopLoses(t *testing.T) {
	t.Parallel()
	s := standin.Start(t, "langsmith", standin.Options{})
	equal(t, "warnings elsewhere", len(newFixture(t, s, sandbox.Options{}).Report().Warnings), 0)
	warnings := newFixture(t, s, sandbox.Options{Path: "/tmp/box"}).Report().Warnings
	equal(t, "a warning in /tmp", len(warnings) == 1 && strings.Contains(warnings[0], "loses /tmp/box"), true)
}

func TestDestroyEndsOnlyTheNotedSandbox(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		bystander := newFixture(t, s, sandbox.Options{})
		options := sandbox.Options{Keep: true, Image: "custom", StateDir: t.TempDir()}
		destroy := func(what string) {
			t.Helper()
			p, err := s.Provider()
			check(t, err)
			check(t, sandbox.Destroy(t.Context(), p, sandbox.Options{StateDir: options.StateDir}))
			equal(t, "only the bystander is left "+what, slices.Equal(s.Boxes(), []*standin.Box{bystander.box}), true)
			notes, err := os.ReadDir(options.StateDir)
			check(t, err)
			equal(t, "notes left "+what, len(notes), 0)
		}
		destroy("of none")

		check(t, open(t, s, options).Close())
		destroy("of one that was kept")

		b := open(t, s, options)
		box := s.Box(path.Base(id(b)))
		check(t, b.Close())
		box.Expire()
		destroy("of one that has expired")

		if s.Kind != "modal" { // whose first call is not the one that creates
			s.InjectLifecycle(standin.Cut)
			_, err := tryOpen(t, s, options)
			fails(t, err, nil, "cannot create")
			destroy("of one whose id never arrived")
		}
	})
}

func TestAHungSandboxLetsItsCallersGo(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		f := newFixture(t, s, sandbox.Options{})
		write(t, f, "/a", "content")
		check(t, f.Sync(t.Context(), backends.All))
		resume := s.Hang()
		defer resume()
		briefly := func() context.Context {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(100*time.Millisecond, cancel)
			return ctx
		}
		_, err := f.Find(briefly(), backends.Root, backends.Query{Literal: "x"})
		fails(t, err, context.Canceled, "")
		fails(t, f.Rename(briefly(), backends.Root, "a", backends.Root, "b", backends.RenameReplace), context.Canceled, "")
		_, err = execute(briefly(), f, backends.Command{Script: "sleep 60"})
		fails(t, err, context.Canceled, "")
		resume()

		equal(t, "one name has the file", sh(t, f, "cat *"), "content")
		equal(t, "the route's error", f.Report().Error, "")
	})
}

func TestCatchUpShowsAChangeWithinTheCachesTime(t *testing.T) {
	t.Parallel()
	f := newFixture(t, standin.Start(t, "daytona", standin.Options{}), sandbox.Options{})
	write(t, f, "/a", "ours")
	check(t, f.CatchUp(t.Context()))
	f.box.Shell("mv /box/a /box/b")
	check(t, f.CatchUp(t.Context()))
	_, err := tryRead(t, f, "/a")
	fails(t, err, syscall.ENOENT, "")
	equal(t, "the new name", read(t, f, "/b"), "ours")
}
