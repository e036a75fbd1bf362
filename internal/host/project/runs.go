package project

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/deepmount/deepmount/internal/host/state"
)

// Run is one line of work on a project, which later commands continue.
type Run struct {
	Project
	// Fork is its name, unless it is the project's main one.
	Fork    string
	InPlace bool
	// Direct is true if this start of the in-place work is on the directory itself.
	Direct bool
}

var forkName = regexp.MustCompile(`^[\pL\pN][\pL\pN._-]*$`)

// Run returns a line of work, which need not have begun.
func (p Project) Run(fork string, inPlace bool) (Run, error) {
	switch {
	case fork != "" && inPlace:
		return Run{}, fmt.Errorf("a fork is staged work, and --in-place or --direct stages nothing: drop one of them")
	case fork != "" && (!forkName.MatchString(fork) || len(fork) > 60):
		return Run{}, fmt.Errorf("%q cannot name a fork: use up to 60 letters, digits, dots, dashes and underscores", fork)
	}
	return Run{Project: p, Fork: fork, InPlace: inPlace}, nil
}

// Latest returns the named fork, or without a name, whichever of the staged and
// the in-place work was run last. It reports whether there is such a run.
func (p Project) Latest(fork string) (Run, bool) {
	run, err := p.Run(fork, false)
	if inPlace := (Run{Project: p, InPlace: true}); fork == "" && inPlace.Started().After(run.Started()) {
		run = inPlace
	}
	return run, err == nil && run.Begun()
}

// HasRuns reports whether any line of work has begun.
func (p Project) HasRuns() bool {
	_, begun := p.Latest("")
	return begun || len(p.Forks()) > 0
}

// Forks returns the names of the project's forks.
func (p Project) Forks() (names []string) {
	entries, _ := os.ReadDir(p.runs)
	for _, e := range entries {
		if name, ok := strings.CutPrefix(e.Name(), "fork-"); ok && (Run{Project: p, Fork: name}).Begun() {
			names = append(names, name)
		}
	}
	return names
}

// State returns the run's state directory. Staged work is found by it, so it must never change.
func (r Run) State() string {
	switch {
	case r.InPlace:
		return filepath.Join(r.runs, "in-place")
	case r.Fork != "":
		return filepath.Join(r.runs, "fork-"+r.Fork)
	}
	return filepath.Join(r.runs, "staged")
}

// Mountpoint is where the run's workspace is mounted while the agent works.
func (r Run) Mountpoint() string {
	return filepath.Join(r.runs, "mounts", filepath.Base(r.State()))
}

// Record is the file that keeps the settings of the run's latest start.
func (r Run) Record() string { return filepath.Join(r.State(), "run.toml") }

// Begin notes the settings of a start. Its time is the file's, which costs no sync.
func (r Run) Begin(settings []byte) error {
	if old, _ := os.ReadFile(r.Record()); !bytes.Equal(old, settings) {
		return state.WriteFile(r.Record(), settings)
	}
	return os.Chtimes(r.Record(), time.Time{}, time.Now())
}

// Begun reports whether the run has ever started.
func (r Run) Begun() bool { return !r.Started().IsZero() }

// Delete removes all that the run has stored. No daemon may be serving it.
func (r Run) Delete() error {
	for _, dir := range []string{r.Mountpoint(), CacheMountpoint(r.Mountpoint())} {
		_ = os.Remove(dir) // an empty directory does no harm
	}
	return state.RemoveAll(r.State())
}

// Started returns the time of its latest start, which is zero if it has not begun.
func (r Run) Started() time.Time {
	info, err := os.Stat(r.Record())
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
