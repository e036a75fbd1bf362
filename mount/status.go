package mount

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/process"
)

// Status is the state of a workspace.
type Status struct {
	Mountpoint string `json:"mountpoint"`
	PID        int    `json:"pid"`
	// Socket is where the daemon serves the API. A workspace that a Go program
	// started has none.
	Socket  string    `json:"socket"`
	State   string    `json:"state"`
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	// Mounted is false under Serve.
	Mounted bool `json:"mounted"`
	// Exec is what grants execute; empty if nothing does.
	Exec     string        `json:"exec,omitempty"`
	Routes   []RouteStatus `json:"routes"`
	Warnings []string      `json:"warnings,omitempty"`
	// Requests counts the kernel's requests by operation.
	Requests map[string]uint64 `json:"requests,omitempty"`
	// Thread is set in the status of a thread's workspace, and Threads in a host's.
	Thread  string         `json:"thread,omitempty"`
	Threads *ThreadsStatus `json:"threads,omitempty"`
	// Fork is set in the status of a fork: its name, after those of the forks above it and slashes.
	Fork string `json:"fork,omitempty"`
}

// RouteStatus is the state of one route.
type RouteStatus struct {
	Match string `json:"match"`
	// Backend is the kind, and Spec the whole SPEC without its secrets.
	Backend    string `json:"backend"`
	Spec       string `json:"spec"`
	Persistent bool   `json:"persistent"`
	ReadOnly   bool   `json:"read_only"`
	// Shared is true if other threads have the same store.
	Shared bool `json:"shared,omitempty"`
	// Usage is left out for a remote route, or one that does not answer at once.
	Usage *Usage `json:"usage,omitempty"`
	// Calls is by kind of call: lookup, list, read, write, change and sync.
	Calls map[string]Calls `json:"calls"`
	backends.Report
}

// Usage is the space of a route's store. A disk route's is its filesystem's.
type Usage struct {
	UsedBytes uint64 `json:"used_bytes"`
	FreeBytes uint64 `json:"free_bytes"`
	Nodes     uint64 `json:"nodes"`
}

// Calls totals one kind of call to a route, since the start.
type Calls struct {
	Count int64 `json:"count"`
	// Errors counts failures of the store, not answers such as "no such file".
	Errors         int64   `json:"errors"`
	Seconds        float64 `json:"seconds"`
	SlowestSeconds float64 `json:"slowest_seconds"`
}

// Status returns the present state. It does not wait for a route that hangs.
func (w *Workspace) Status() Status {
	s := Status{
		Mountpoint: w.config.Dir, PID: os.Getpid(), State: w.config.State, Version: process.Version,
		Started: w.started, Mounted: w.mounted, Exec: w.execMode(), Warnings: slices.Concat(w.warnings, w.historyWarnings()),
	}
	s.Thread, s.Fork = w.thread, w.fork
	if w.fuse != nil && w.parent == nil {
		s.Requests = w.fuse.Requests()
	}
	for _, r := range w.routes {
		s.Routes = append(s.Routes, w.routeStatus(r))
	}
	return s
}

// addCalls adds the route's calls to totals, which are by kind of call.
func (r route) addCalls(totals map[string]Calls) {
	for kind, own := range r.readings() {
		sum := totals[kind]
		totals[kind] = Calls{sum.Count + own.Calls, sum.Errors + own.Faults, sum.Seconds + own.Time.Seconds(), max(sum.SlowestSeconds, own.Slowest.Seconds())}
	}
}

func (r route) report() backends.Report {
	if reporter, ok := backends.As[backends.Reporter](r.store); ok {
		return reporter.Report()
	}
	return backends.Report{}
}

// holdStores keeps the stores open until release, which is nil if they are closed
// or being closed.
func (w *Workspace) holdStores() (release func()) {
	locked := w.inUse.TryRLock()
	if !locked {
		return nil
	}
	if w.ended() {
		w.inUse.RUnlock()
		return nil
	}
	return w.inUse.RUnlock
}

func (w *Workspace) routeStatus(r route) RouteStatus {
	info := r.store.Info()
	s := RouteStatus{
		Match: r.match, Backend: info.Kind, Spec: r.spec, Persistent: info.Persistent, ReadOnly: info.ReadOnly,
		Shared: r.shared, Calls: map[string]Calls{},
	}
	r.addCalls(s.Calls)
	release := w.holdStores()
	if release == nil {
		return s
	}
	s.Report = r.report()
	type answer struct {
		usage *Usage
		err   error
	}
	answered := make(chan answer, 1)
	go func() {
		defer release()
		if info.Remote {
			answered <- answer{}
		} else if u, err := r.store.Usage(context.Background(), backends.Root); err != nil {
			answered <- answer{err: err}
		} else {
			answered <- answer{usage: &Usage{u.Used, u.Free, u.Nodes}}
		}
	}()
	select {
	case a := <-answered:
		s.Usage = a.usage
		if a.err != nil && s.Error == "" {
			s.Error = a.err.Error()
		}
	case <-time.After(time.Second):
	}
	return s
}
