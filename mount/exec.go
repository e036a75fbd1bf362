package mount

import (
	"context"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/tools"
)

// Exec says what grants the execute tool.
type Exec struct{}

type execState struct{}

// resolve makes relative paths relative to base.
func (e *Exec) resolve(string) {}

// checkExec refuses bad settings before anything is opened.
func (w *Workspace) checkExec() error { return nil }

// wrapExec is the top of the stack. The mount does not exist yet.
func (w *Workspace) wrapExec(_ context.Context, b backends.Backend) (backends.Backend, error) {
	return b, nil
}

// grantExecute gives the tools their executor, once the workspace is mounted.
func (w *Workspace) grantExecute(*tools.Options) {}

// stopCommands ends the running commands ahead of an unmount, which may yet be refused.
func (w *Workspace) stopCommands() {}

// execMode names what grants execute, if anything does.
func (w *Workspace) execMode() string { return "" }
