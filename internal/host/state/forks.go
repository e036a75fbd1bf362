package state

import (
	"path/filepath"
	"time"
)

const forkVersion = 1

// Fork is the record of a fork.
type Fork struct {
	Version int       `json:"version"`
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	// At is the point of the parent that it started from, unless that was the present.
	At string `json:"at,omitempty"`
	// Routes are those that the parent had then.
	Routes []ForkRoute `json:"routes"`
	// Excluded are the globs that the parent's history left out then.
	Excluded []string `json:"excluded,omitempty"`
	// Merges are oldest first.
	Merges []ForkMerge `json:"merges,omitempty"`
	// Texts are the sums of the texts that merges since the last whole one have begun to write.
	Texts []string `json:"texts,omitempty"`
	// Deleting is as for a [Thread].
	Deleting bool `json:"deleting,omitempty"`
}

// ForkRoute names a route of a fork's parent, and its store.
type ForkRoute struct {
	Match string `json:"match"`
	Store string `json:"store"`
}

// ForkMerge is a merge of a fork into its parent.
type ForkMerge struct {
	// Number counts from 1, and names the pin of what was merged in the fork's history.
	Number int `json:"number"`
	// Step is the merge's step in the parent or, if it changed nothing, the latest then.
	Step uint64 `json:"step"`
	// Paths are what it was limited to, if anything, escaped as in the API.
	Paths []string `json:"paths,omitempty"`
	// TakenBack are the paths, likewise, at which the parent has gone back to before it.
	TakenBack []string `json:"taken_back,omitempty"`
}

// LastMerge returns the number of the latest merge, or 0.
func (f Fork) LastMerge() int {
	if len(f.Merges) == 0 {
		return 0
	}
	return f.Merges[len(f.Merges)-1].Number
}

func (f Fork) identity() (id string, version, latest int) { return f.Name, f.Version, forkVersion }

func (f Fork) current(time.Time) Fork {
	f.Version = forkVersion
	return f
}

// Forks is the directory of the state of a workspace's forks.
type Forks = Records[Fork]

// ForksIn returns that directory of a state directory.
func ForksIn(state string) Forks { return Forks(filepath.Join(state, "forks")) }
