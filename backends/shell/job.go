package shell

import "time"

// Job is the processes that one command has started in a kept sandbox.
type Job struct {
	ID      int    `json:"id"`
	Command string `json:"command"`
	// State is "foreground" while the command's call lasts, "background" after
	// that, and "ended" once no process is left.
	State   string    `json:"state"`
	Started time.Time `json:"started"`
	// Killed says why the job was ended, if that was by a limit or on request.
	Killed string `json:"killed,omitzero"`
	// Output is the last 64 KiB of standard output and error, and Truncated
	// says that there was more.
	Output    string `json:"output"`
	Truncated bool   `json:"truncated"`
}
