package mount

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/spec"
)

// ThreadsStatus sums up the threads of a [Host].
type ThreadsStatus struct {
	Count int `json:"count"`
	// Open counts those whose stores are open, and Opens how often one was opened.
	Open  int    `json:"open"`
	Opens uint64 `json:"opens"`
	// Failing counts those that could not be opened or deleted at the last attempt.
	Failing int `json:"failing"`
	// Commands counts the commands that are running.
	Commands int `json:"commands"`
	// MemoryBytes is the content of all memory routes.
	MemoryBytes int64 `json:"memory_bytes"`
	// Labels names the labels that the routes need.
	Labels []string `json:"labels"`
}

// namedFailures is how many failing threads the status names.
const namedFailures = 5

// Status returns the present state, whose size does not grow with the threads.
// Its routes are the templates, with the totals of all threads.
func (h *Host) Status() Status {
	s := h.base.Status()
	reports := h.reports()
	s.Threads = &ThreadsStatus{Commands: len(h.budgets.commands), MemoryBytes: h.budgets.memory.Used(), Labels: append([]string{}, h.labels...)}
	s.Threads.Open, s.Threads.Opens = h.base.children.pool.Counts()

	h.mu.Lock()
	defer h.mu.Unlock()
	var failures []string
	for _, err := range h.damaged {
		failures = append(failures, err.Error())
	}
	for id, t := range h.threads {
		if err := t.failure.Load(); err != nil {
			failures = append(failures, fmt.Sprintf("thread %s: %v", id, *err))
		}
	}
	slices.Sort(failures)
	s.Threads.Count, s.Threads.Failing = len(h.threads), len(failures)
	s.Warnings = append(s.Warnings, failures[:min(len(failures), namedFailures)]...)
	if more := len(failures) - namedFailures; more > 0 {
		s.Warnings = append(s.Warnings, fmt.Sprintf("%d more threads are failing: `deepmount threads` lists them", more))
	}
	for i, t := range h.templates {
		total := RouteStatus{
			Match: t.Match, Backend: t.info.Kind, Spec: spec.Redact(t.Spec), Persistent: t.info.Persistent, ReadOnly: t.info.ReadOnly,
			Shared: !t.isOwn(), Calls: map[string]Calls{}, Report: reports[i],
		}
		maps.Copy(total.Calls, h.calls[t.Match])
		for w := range h.open {
			w.routes[i].addCalls(total.Calls)
		}
		s.Routes = append(s.Routes, total)
	}
	return s
}

// reports sums up, for each template, what its open stores have pending, and gives
// the error of one that is failing.
func (h *Host) reports() []backends.Report {
	h.mu.Lock()
	open := slices.Collect(maps.Keys(h.open))
	h.mu.Unlock()
	slices.SortFunc(open, func(a, b *Workspace) int { return strings.Compare(a.thread, b.thread) })
	totals := make([]backends.Report, len(h.templates))
	type sharedStore struct{ match, spec string }
	counted := map[sharedStore]bool{}
	for _, w := range open {
		release := w.holdStores()
		if release == nil {
			continue
		}
		for i, r := range w.routes {
			if counted[sharedStore{r.match, r.spec}] {
				continue
			}
			counted[sharedStore{r.match, r.spec}] = r.shared
			own, total := r.report(), &totals[i]
			total.PendingFiles += own.PendingFiles
			total.PendingBytes += own.PendingBytes
			if own.Error != "" && total.Error == "" {
				total.Error = fmt.Sprintf("thread %s: %s", w.thread, own.Error)
			}
		}
		release()
	}
	return totals
}

// retire keeps the totals of a workspace that has been closed.
func (h *Host) retire(w *Workspace) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.open, w)
	for _, r := range w.routes {
		if h.calls[r.match] == nil {
			h.calls[r.match] = map[string]Calls{}
		}
		r.addCalls(h.calls[r.match])
	}
}
