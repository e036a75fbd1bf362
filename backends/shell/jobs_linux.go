package shell

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
)

const (
	// maxJobs bounds those in the background, and maxEnded those that are still listed.
	maxJobs, maxEnded = 32, 16
	maxJobOutput      = 64 << 10
)

var errTooManyJobs = overLimit(fmt.Sprintf("what the command left running was killed, as the sandbox has %d jobs already: end one first", maxJobs))

// job is the processes of one command in a kept sandbox.
type job struct {
	Job    // guarded by the table's lock, and without Output
	output tail
	// life ends with the reason to kill the job.
	life context.Context
	stop context.CancelCauseFunc
	// done is closed when no process is left. killed then says why, unless they just ended.
	done   chan struct{}
	killed error
}

func newJob(script string) *job {
	j := &job{Job: Job{Command: script, State: "foreground", Started: time.Now()}, done: make(chan struct{})}
	j.life, j.stop = context.WithCancelCause(context.Background())
	return j
}

type jobTable struct {
	mu     sync.Mutex
	lastID int
	// running and ended are in the order in which they came to be so.
	running, ended []*job
}

func (t *jobTable) add(j *job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastID++
	j.ID = t.lastID
	t.running = append(t.running, j)
}

// detach moves a job to the background, and reports whether there was room.
func (t *jobTable) detach(j *job) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	others := 0
	for _, other := range t.running {
		if other.State == "background" {
			others++
		}
	}
	switch {
	case j.State == "ended": // so soon that its output is in no answer yet
		t.remember(j)
	case others >= maxJobs:
		return false
	default:
		j.State = "background"
	}
	return true
}

func (t *jobTable) finish(j *job, killed error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running = slices.DeleteFunc(t.running, func(other *job) bool { return other == j })
	if j.State == "background" {
		t.remember(j)
	}
	if killed != nil {
		j.Killed = killed.Error()
	}
	j.State, j.killed = "ended", killed
	close(j.done)
}

// remember keeps an ended job listed, so that one can see why a server died.
func (t *jobTable) remember(j *job) {
	t.ended = append(t.ended, j)
	t.ended = slices.Delete(t.ended, 0, max(0, len(t.ended)-maxEnded))
}

// Jobs returns those that run and the last to have ended, oldest first.
func (k *kept) Jobs() []Job {
	k.jobs.mu.Lock()
	defer k.jobs.mu.Unlock()
	list := []Job{}
	for _, j := range slices.Concat(k.jobs.running, k.jobs.ended) {
		described := j.Job
		described.Output, described.Truncated = j.output.text()
		list = append(list, described)
	}
	slices.SortFunc(list, func(a, b Job) int { return a.ID - b.ID })
	return list
}

// Busy reports whether any job runs.
func (k *kept) Busy() bool {
	k.jobs.mu.Lock()
	defer k.jobs.mu.Unlock()
	return len(k.jobs.running) > 0
}

// StopJob returns once the job's processes are gone.
func (k *kept) StopJob(id int) error {
	k.jobs.mu.Lock()
	all := slices.Concat(k.jobs.running, k.jobs.ended)
	k.jobs.mu.Unlock()
	i := slices.IndexFunc(all, func(j *job) bool { return j.ID == id })
	if i < 0 {
		return backends.Errorf(syscall.ENOENT, "there is no job %d: `deepmount jobs` lists them", id)
	}
	all[i].stop(overLimit("the command was stopped by the user"))
	<-all[i].done
	return nil
}

// tail keeps the end of what is written to it.
type tail struct {
	mu      sync.Mutex
	kept    []byte
	written int64
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.written += int64(len(p))
	t.kept = append(t.kept, p...)
	if len(t.kept) > 2*maxJobOutput {
		t.kept = slices.Delete(t.kept, 0, len(t.kept)-maxJobOutput)
	}
	return len(p), nil
}

func (t *tail) text() (text string, truncated bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.ToValidUTF8(string(t.kept[max(0, len(t.kept)-maxJobOutput):]), "\uFFFD"), t.written > maxJobOutput
}

// beside returns what writes to both t and w, unless w is the command's terminal.
func (t *tail) beside(w io.Writer, terminal *os.File) io.Writer {
	if w == nil {
		return t
	}
	if f, ok := w.(*os.File); ok && f == terminal {
		return w
	}
	return io.MultiWriter(t, w)
}
