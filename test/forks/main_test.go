//go:build linux

// Package forks_test forks and merges real mounts.
package forks_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/mount"
	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/test/internal/postgres"
)

func TestMain(m *testing.M) { harness.Main(m) }

var kinds = []string{"memory", "bolt", "disk", "overlay", "postgres"}

// place is a workspace: a mount's, a thread's or a fork's.
type place struct {
	t   *testing.T
	dir string
}

// mountKind mounts a workspace whose top route is of one kind.
func mountKind(t *testing.T, kind string, args ...string) (*harness.Workspace, place) {
	spec := map[string]string{"memory": "memory", "bolt": "bolt:store.db", "disk": "disk:store", "overlay": "overlay:store"}[kind]
	if kind == "postgres" {
		spec = postgres.Start(t).Database(t) + "&namespace=forks"
	}
	w := harness.New(t, append([]string{"-r", "/=" + spec}, args...)...)
	harness.Check(t, os.Mkdir(filepath.Join(w.Base, "store"), 0o755))
	w.Start()
	return w, place{t, w.Dir}
}

func (p place) run(args ...string) harness.Result {
	p.t.Helper()
	return harness.Run(p.t, "/", append([]string{"-C", p.dir}, args...)...)
}

func (p place) ok(args ...string) string {
	p.t.Helper()
	return p.run(args...).OK(p.t)
}

func (p place) fork(name string, flags ...string) place {
	p.t.Helper()
	p.ok(append([]string{"fork", name}, flags...)...)
	return p.in(name)
}

func (p place) in(fork string) place {
	return place{p.t, filepath.Join(p.dir, ".deepmount/forks", fork)}
}

func (p place) sh(script string) string {
	p.t.Helper()
	return harness.Sh(p.t, p.dir, script).OK(p.t)
}

// prints checks a script's output, word by word.
func (p place) prints(script, want string) {
	p.t.Helper()
	if got := strings.Join(strings.Fields(p.sh(script)), " "); got != want {
		p.t.Fatalf("in %s, `%s` printed %q, want %q", p.dir, script, got, want)
	}
}

func (p place) forks() []mount.Fork {
	p.t.Helper()
	var list struct{ Forks []mount.Fork }
	harness.Check(p.t, json.Unmarshal([]byte(p.ok("fork", "--json")), &list))
	return list.Forks
}

func contains(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("%q is missing from:\n%s", word, text)
		}
	}
}

func lacks(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if strings.Contains(text, word) {
			t.Fatalf("%q is in:\n%s", word, text)
		}
	}
}
