// Package tools tests the agent's tools on the real binary, beside a real mount.
package tools

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/tools"
)

func TestMain(m *testing.M) { harness.Main(m) }

// agent calls the tools over the socket.
type agent struct {
	*api.Client
	t *testing.T
}

func connect(t *testing.T, w *harness.Workspace) agent {
	return agent{api.NewClient(state.Running{Mountpoint: w.Dir, Socket: w.Socket}), t}
}

// onEachRoute runs a test in a directory of each local backend, on one mount.
func onEachRoute(t *testing.T, test func(t *testing.T, w *harness.Workspace, a agent, dir string)) {
	w := harness.Mount(t, harness.LocalRoutes...)
	for _, name := range harness.LocalNames {
		t.Run(name, func(t *testing.T) { test(t, w, connect(t, w), "/"+name) })
	}
}

func (a agent) try(tool string, args any) error {
	return a.CallTool(a.t.Context(), tool, args, new(struct{}))
}

// call may be used from any goroutine.
func call[R any](a agent, tool string, args any) (result R) {
	a.t.Helper()
	if err := a.CallTool(a.t.Context(), tool, args, &result); err != nil {
		a.t.Errorf("%s: %v", tool, err)
	}
	return result
}

func (a agent) write(path, content string) {
	a.t.Helper()
	call[struct{}](a, "write_file", tools.WriteArgs{FilePath: path, Content: content})
}

func (a agent) edit(path, from, to string) {
	a.t.Helper()
	call[struct{}](a, "edit_file", tools.EditArgs{FilePath: path, OldString: from, NewString: to})
}

func (a agent) read(path string) tools.ReadResult {
	a.t.Helper()
	return call[tools.ReadResult](a, "read_file", tools.ReadArgs{FilePath: path})
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %.300q, want %.300q", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func fails(t *testing.T, err error, code tools.Code, words string) {
	t.Helper()
	if e, ok := errors.AsType[*tools.Error](err); !ok || e.Code != code || !strings.Contains(e.Message, words) {
		t.Errorf("got %v, want %s with %q", err, code, words)
	}
}
