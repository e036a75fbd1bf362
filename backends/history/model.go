package history

import (
	"encoding/json"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
)

// The kinds of step.
const (
	KindTool       = "tool"     // a tool call, execute included
	KindProcess    = "process"  // a burst of work by a process outside any call, or a command that an agent has started
	KindExternal   = "external" // changes behind the mount
	KindCheckpoint = "checkpoint"
	KindUndo       = journal.KindUndo
	KindRestore    = "restore"
	KindApply      = "apply" // a plan that a caller had carried out, such as a merge
	KindGap        = "gap"   // changes may be missing here
)

// The kinds of change.
const (
	OpCreated   = "created"
	OpModified  = "modified"
	OpRemoved   = "removed"
	OpMoved     = "moved"
	OpExchanged = "exchanged"
)

// Step is a unit of work. All of its text may come from an agent.
type Step struct {
	ID         uint64    `json:"id"`
	Kind       string    `json:"kind"`
	Time       time.Time `json:"time"`
	DurationMS float64   `json:"duration_ms"`
	Running    bool      `json:"running,omitempty"`

	Tool   string `json:"tool,omitempty"`
	Thread string `json:"thread,omitempty"`
	CallID string `json:"call_id,omitempty"`
	// Name is a checkpoint's name, the point of a restore, or the cause of a gap.
	Name   string `json:"name,omitempty"`
	Undoes uint64 `json:"undoes,omitempty"`
	// UndoneBy is the undo that has taken all of the step back, and has not been undone itself.
	UndoneBy uint64   `json:"undone_by,omitempty"`
	Process  *Process `json:"process,omitempty"`

	Command  string `json:"command,omitempty"`
	ExitCode *int   `json:"exit_code,omitempty"`
	Failed   bool   `json:"failed,omitempty"`
	Error    string `json:"error,omitempty"`
	// Arguments, Result and Output are given by [History.Step] only.
	Arguments json.RawMessage `json:"arguments,omitempty"`
	Result    json.RawMessage `json:"result,omitempty"`
	Output    string          `json:"output,omitempty"`
	// Withheld says why some of the command, error, arguments, result and output are missing.
	Withheld string `json:"withheld,omitempty"`

	// Direct is true if changes of its were found by comparing a direct route before and
	// after it. They include whatever anyone else wrote in that directory meanwhile.
	Direct bool `json:"direct,omitempty"`
	// Shared says why some of those are likely to be another's. Undoing it then takes force.
	Shared string `json:"shared,omitempty"`

	// Paths are those that the call named.
	Paths  []string `json:"paths,omitempty"`
	Denied []Denial `json:"denied,omitempty"`
	// ChangeCount counts the step's changes, of which Changes is a part, without
	// those to paths that the policy denies reading.
	ChangeCount uint64   `json:"change_count"`
	Changes     []Change `json:"changes,omitempty"`
}

// Process is a process outside any call.
type Process struct {
	PID  uint32 `json:"pid"`
	Name string `json:"name"`
	UID  uint32 `json:"uid"`
	User string `json:"user"`
}

// Denial is an attempt that the policy refused.
type Denial struct {
	Op   string `json:"op"`
	Path string `json:"path"`
}

// Change is what happened to one path.
type Change struct {
	Op   string `json:"op"`
	Path string `json:"path"`
	// To is the other path of a move or an exchange.
	To string `json:"to,omitempty"`
	// Type is "file", "dir", "symlink" or "special".
	Type string `json:"type"`
	// Lost says why what the path was before could not be saved.
	Lost string `json:"lost,omitempty"`
}

func typeName(m backends.Mode) string {
	switch {
	case m.IsFile():
		return "file"
	case m.IsDir():
		return "dir"
	case m.IsSymlink():
		return "symlink"
	}
	return "special"
}

var opNames = map[journal.Op]string{
	journal.Create: OpCreated, journal.Modify: OpModified, journal.Replace: OpModified,
	journal.Remove: OpRemoved, journal.Move: OpMoved, journal.Exchange: OpExchanged,
}

// exportChange reports false for a change that is not to be shown.
func (c *core) exportChange(change *journal.Change) (Change, bool) {
	if change.Op == journal.Gap || !change.IsListed() || !c.isShown(change) || !c.readable(change.Path) || change.IsMove() && !c.readable(change.Dest) {
		return Change{}, false
	}
	shown := Change{Op: opNames[change.Op], Path: change.Path, Type: typeName(change.Mode), Lost: losses[change.Loss]}
	if change.IsMove() {
		shown.To = change.Dest
	}
	return shown, true
}

// isShown reports whether a change was made in the store that has its path now.
func (c *core) isShown(change *journal.Change) bool {
	then := c.layoutOfChange(change.Seq)
	return !c.wasElsewhere(change.Path, then) || change.IsMove() && !c.wasElsewhere(change.Dest, then)
}
