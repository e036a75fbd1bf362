package history

import (
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/host/process"
	"github.com/deepmount/deepmount/internal/host/project"
	"github.com/deepmount/deepmount/internal/tree"
)

const (
	// A process's burst of work ends after burstIdle without a change, and in any
	// case after burstLimit.
	burstIdle  = time.Second
	burstLimit = time.Minute

	maxThreads = 4096
	maxDenied  = 32

	// externalPID stands for whoever changes things behind the mount.
	externalPID = ^uint32(0)
)

// step is a step that is being recorded. recorder.mu guards it, except for its ID and Kind.
type step struct {
	journal.Step
	began, active time.Time
	// inRAM and onDisk tell which kinds of route a call read or changed.
	inRAM, onDisk bool
	changed       bool
	saved         int64 // the bytes of content that it has added to the disk
	// renamed is true once a process's name has been read a second time.
	renamed bool
	// lasts is true of the burst of a command that an agent has started. It takes in
	// the process's descendants, and no pause ends it.
	lasts  bool
	behind string // as in Call
	// besideJobs is as in [History.BeginDirect].
	besideJobs func() bool
	// seen holds the latest external change to each path.
	seen map[string]journal.Op

	// restoring is true of an undo or a restore, which keeps all that it
	// overwrites, but for the paths in unkept. Both are set before its first change.
	restoring bool
	unkept    map[string]bool

	rec *recorder
	// listing holds a command's first changes by Seq, and overflow counts the rest.
	listing  map[uint64]Change
	overflow int
}

type stepKey struct{}

func (s *step) isBurst() bool { return s.Kind == KindProcess || s.Kind == KindExternal }

// The methods from here to stepFor need r.mu held.

func (r *recorder) open(record journal.Step, texts *[journal.Texts]journal.Text) *step {
	now := time.Now()
	s := &step{Step: record, began: now, active: now, rec: r}
	s.Time, s.Rules = now.UnixNano(), r.opts.PolicyID
	r.journal.NewStep(&s.Step, texts)
	return s
}

func (r *recorder) openBurst(record journal.Step, texts *[journal.Texts]journal.Text) *step {
	if len(r.bursts) == 0 {
		r.expiry.Reset(burstIdle)
	}
	s := r.open(record, texts)
	r.bursts[s.PID] = s
	return s
}

// endBursts ends those for which over holds.
func (r *recorder) endBursts(over func(*step) bool) {
	for _, s := range r.bursts {
		if over(s) {
			r.endBurst(s)
		}
	}
	maps.DeleteFunc(r.threads, func(_ uint32, s *step) bool { return s.Done })
}

func everyBurst(*step) bool { return true }

func (r *recorder) endBurst(s *step) {
	s.Done, s.Duration, s.seen = true, int64(s.active.Sub(s.began)), nil
	r.journal.UpdateStep(&s.Step, nil)
	delete(r.bursts, s.PID)
}

// resume reports whether a step can take another change. A burst cannot once a
// later step has come and gone, or the log would show them in the wrong order.
func (r *recorder) resume(s *step) bool {
	if s == nil || s.Done {
		return false
	}
	if !s.isBurst() {
		return true
	}
	if last := r.lastToChange; !s.lasts && last != nil && last.ID > s.ID && (last.Done || last.Kind == KindProcess && process.HasExited(last.PID)) {
		r.endBurst(s)
		return false
	}
	s.active = time.Now()
	return true
}

// callOf returns the step that ctx carries, unless that is another history's, as
// when a parent's tool works on a fork's files.
func (r *recorder) callOf(ctx context.Context) *step {
	if s, ok := ctx.Value(stepKey{}).(*step); ok && s.rec == r {
		return s
	}
	return nil
}

// stepFor returns the step that a call belongs to. The node that it is about may be zero.
func (r *recorder) stepFor(ctx context.Context, id backends.ID) *step {
	call := r.callOf(ctx)
	caller, fromKernel := backends.CallerOf(ctx)
	if !fromKernel && call == nil {
		caller = self
	}
	r.mu.Lock()
	s := call
	if s == nil {
		s = r.threads[caller.PID]
		if t := r.records[id]; caller.PID == 0 && t != nil && !t.step.Done {
			s = t.step // the kernel is writing back what that step mapped
		}
	}
	known, commands := r.resume(s), len(r.commands)
	r.mu.Unlock()
	if known {
		return s
	}
	if !fromKernel {
		caller = self
	}
	return r.meet(caller, commands > 0)
}

var self = backends.Caller{PID: uint32(os.Getpid()), UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}

// meet finds or starts the step of a thread that is not known.
func (r *recorder) meet(caller backends.Caller, inCommand bool) *step {
	p := process.Info{Name: "kernel"}
	if caller.PID != 0 {
		p = process.OfThread(caller.PID)
	}
	var s *step
	var descent []uint32
	if inCommand {
		s, descent = r.callAround(p)
	}
	var line string
	if s != nil && r.opts.Run {
		s = nil
		if pid := project.CommandOf(descent); pid != 0 {
			p, line = process.Read(pid), project.CommandLine(pid)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if s == nil {
		s = r.bursts[p.PID]
	}
	if !r.resume(s) {
		s = r.openBurst(journal.Step{Kind: KindProcess, Name: p.Name, PID: p.PID, UID: caller.UID}, commandText(line))
		s.lasts = line != ""
	}
	if len(r.threads) >= maxThreads {
		clear(r.threads)
	}
	r.threads[caller.PID] = s
	return s
}

// callAround returns the call whose command a process is a part of, if any, and the
// line of descent to the process from below the one that the call has adopted.
func (r *recorder) callAround(p process.Info) (*step, []uint32) {
	lineage := p.Lineage()
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, pid := range lineage {
		if s := r.commands[pid]; s != nil {
			slices.Reverse(lineage[:i])
			return s, lineage[:i]
		}
	}
	return nil, nil
}

func commandText(command string) *[journal.Texts]journal.Text {
	return &[journal.Texts]journal.Text{journal.TextCommand: {Data: []byte(clip(command, maxText))}}
}

// rename reads a process's name again. A shell opens the file of a redirection
// under its own name, and only then becomes the program that writes it.
func (r *recorder) rename(s *step) {
	name, line := process.Read(s.PID).Name, ""
	if s.lasts {
		line = project.CommandLine(s.PID)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if name != "" && name != s.Name && !s.Done {
		s.Name = name
		r.journal.UpdateStep(&s.Step, commandText(line))
	}
}

func (r *recorder) expire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endBursts(func(s *step) bool {
		if s.lasts {
			return process.HasExited(s.PID)
		}
		return time.Since(s.active) >= burstIdle || time.Since(s.began) >= burstLimit
	})
	if len(r.bursts) > 0 {
		r.expiry.Reset(burstIdle / 2)
	}
}

// settle ends the bursts of processes that are gone, so that they do not show as running.
func (r *recorder) settle() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endBursts(func(s *step) bool { return s.Kind == KindProcess && process.HasExited(s.PID) })
}

// seal ends all bursts, and makes every step save anew what it changes next, so
// that the present becomes a point to which one can return exactly. It calls f
// before anything more is recorded.
func (r *recorder) seal(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endBursts(everyBurst)
	r.closeRecords()
	r.sealed = r.journal.NextSeq()
	f()
}

// stop ends the recording, and returns the memory routes that were changed.
func (r *recorder) stop() map[string]bool {
	r.seal(func() {
		r.stopped = true
		r.expiry.Stop()
	})
	return r.memoryRoutes
}

var externalOps = map[backends.ChangeOp]journal.Op{
	backends.Created: journal.Create, backends.Removed: journal.Remove, backends.Modified: journal.Modify,
}

// noteExternal records a change that a route reports.
func (r *recorder) noteExternal(c backends.Change) {
	switch {
	case !c.External, c.Renewed, c.Path != "" && r.routeAt(c.Path, c.IsDir).direct != nil: // a scan finds those
	case c.Op == backends.Unknown:
		r.mu.Lock()
		defer r.mu.Unlock()
		if !r.stopped {
			r.journal.AddGap("changes behind the mount may have been missed")
		}
	case c.Path == "" || c.IsDir && c.Op == backends.Modified || r.excluded(c.Path):
	case c.IsDir:
		r.noteReport(journal.Change{Op: externalOps[c.Op], Path: c.Path, Mode: backends.TypeDir})
	default:
		r.noteReport(journal.Change{Op: externalOps[c.Op], Path: c.Path, Mode: backends.TypeFile})
	}
}

// noteReport records a change behind the mount. What it overwrote is gone by now.
func (r *recorder) noteReport(change journal.Change) {
	change.Loss = journal.LossExternal
	if r.routeAt(change.Path, change.Mode.IsDir()).shared {
		change.Flags = journal.Stamped
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return
	}
	s := r.bursts[externalPID]
	if i := slices.IndexFunc(r.remote, func(s *step) bool { return tree.Within(change.Path, s.behind) }); i >= 0 {
		s = r.remote[i]
	} else if !r.resume(s) {
		s = r.openBurst(journal.Step{Kind: KindExternal, PID: externalPID}, nil)
	}
	if r.lastToChange != s || s.seen == nil {
		s.seen = map[string]journal.Op{}
	}
	if last := s.seen[change.Path]; last != change.Op && (last != journal.Create || change.Op != journal.Modify) {
		s.seen[change.Path] = change.Op
		r.add(s, &change)
	}
}

// Denied records an attempt that the policy refused. It does not block.
//
// Deprecated: exported only for wiring. A mount.Workspace records its denials.
func (h *History) Denied(ctx context.Context, op, path string) {
	r := h.rec
	s := r.stepFor(ctx, 0)
	r.mu.Lock()
	defer r.mu.Unlock()
	for pair := range slices.Chunk(s.Denied, 2) {
		if pair[0] == op && pair[1] == path {
			return
		}
	}
	if len(s.Denied) < 2*maxDenied && !s.Done {
		s.Denied = append(s.Denied, op, clip(path, maxBrief))
		r.journal.UpdateStep(&s.Step, nil)
	}
}
