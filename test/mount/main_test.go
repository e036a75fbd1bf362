//go:build linux

// Package mount_test uses the mounted directory and the commands around it.
package mount_test

import (
	"errors"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var check = harness.Check

// eachRoute runs a test in the directory of each local route of one workspace.
func eachRoute(t *testing.T, test func(t *testing.T, w *harness.Workspace, dir string)) {
	w := harness.Mount(t, harness.LocalRoutes...)
	for _, name := range harness.LocalNames {
		t.Run(name, func(t *testing.T) { test(t, w, w.Path(name)) })
	}
}

// asRootAndUser runs a test as this user, and as an ordinary one.
func asRootAndUser(t *testing.T, test func(t *testing.T)) {
	t.Run("root", test)
	t.Run("user", func(t *testing.T) {
		if harness.AsUser(t) {
			test(t)
		}
	})
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func fails(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
