package state

import (
	"path/filepath"
	"time"
)

const threadVersion = 1

// Thread is the record of a thread.
type Thread struct {
	Version int               `json:"version"`
	ID      string            `json:"id"`
	Labels  map[string]string `json:"labels"`
	Created time.Time         `json:"created"`
	// Deleting is set before anything of the thread is removed, so that the next
	// start finishes what a crash cut short.
	Deleting bool `json:"deleting,omitempty"`
	// Used is kept as the file's mtime, which costs no sync.
	Used time.Time `json:"-"`
}

func (t Thread) identity() (id string, version, latest int) { return t.ID, t.Version, threadVersion }

func (t Thread) current(used time.Time) Thread {
	t.Version, t.Used = threadVersion, used
	return t
}

// Threads is the directory of the threads' state.
type Threads = Records[Thread]

// ThreadsIn returns that directory of a state directory.
func ThreadsIn(state string) Threads { return Threads(filepath.Join(state, "threads")) }
