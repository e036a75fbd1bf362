package mount

import "github.com/deepmount/deepmount/tools"

// Tools returns the agent's tools on this workspace.
func (w *Workspace) Tools() *tools.Toolbox { return w.tools }

func (w *Workspace) newTools() *tools.Toolbox {
	opts := tools.Options{Mountpoint: w.config.Dir, Observer: w.observer()}
	w.grantExecute(&opts)
	return tools.New(w.backend, opts)
}
