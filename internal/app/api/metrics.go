package api

import (
	"fmt"
	"maps"
	"runtime/metrics"
	"slices"
	"strings"
)

// exposition collects samples in Prometheus's text format, grouped by metric.
type exposition map[string]*strings.Builder

var escapeLabel = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// add takes the labels as name, value, name, value.
func (e exposition) add(name, help string, value any, labels ...string) {
	name = "deepmount_" + name
	if e[name] == nil {
		kind := "gauge"
		if strings.HasSuffix(name, "_total") {
			kind = "counter"
		}
		e[name] = new(strings.Builder)
		fmt.Fprintf(e[name], "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
	}
	var pairs []string
	for pair := range slices.Chunk(labels, 2) {
		pairs = append(pairs, pair[0]+`="`+escapeLabel.Replace(strings.ToValidUTF8(pair[1], "?"))+`"`)
	}
	if len(pairs) > 0 {
		fmt.Fprintf(e[name], "%s{%s} %v\n", name, strings.Join(pairs, ","), value)
	} else {
		fmt.Fprintf(e[name], "%s %v\n", name, value)
	}
}

func (s *Server) metrics(c *call) (any, error) {
	if c.grant.limited() {
		return nil, forbidden("the metrics cover all threads, so they need a token with no limits")
	}
	status, err := s.statusFor(c)
	if err != nil {
		return nil, err
	}
	e := exposition{}
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(heap)
	e.add("heap_bytes", "Memory in the daemon's heap.", heap[0].Value.Uint64())
	e.add("start_time_seconds", "When the workspace started.", status.Started.Unix(), "version", status.Version)
	// No sample is labelled with a thread: there may be thousands.
	if t := status.Threads; t != nil {
		e.add("threads", "Threads that have a workspace.", t.Count)
		e.add("threads_open", "Threads whose stores are open.", t.Open)
		e.add("threads_failing", "Threads that could not be opened or deleted.", t.Failing)
		e.add("thread_opens_total", "Times that a thread's stores were opened.", t.Opens)
		e.add("thread_commands", "Commands that are running.", t.Commands)
		e.add("thread_memory_bytes", "Content of all threads' memory routes.", t.MemoryBytes)
	}
	for _, op := range slices.Sorted(maps.Keys(status.Requests)) {
		e.add("fuse_requests_total", "Requests from the kernel.", status.Requests[op], "op", op)
	}
	for _, r := range status.Routes {
		route := []string{"route", r.Match, "backend", r.Backend}
		up := 1
		if r.Error != "" {
			up = 0
		}
		e.add("route_up", "Whether the route is working.", up, route...)
		e.add("route_pending_bytes", "Data accepted and not yet stored.", r.PendingBytes, route...)
		if r.Usage != nil {
			e.add("route_used_bytes", "Space used in the route's store.", r.Usage.UsedBytes, route...)
			e.add("route_free_bytes", "Space left in the route's store.", r.Usage.FreeBytes, route...)
		}
		for _, kind := range slices.Sorted(maps.Keys(r.Calls)) {
			calls, labels := r.Calls[kind], append(slices.Clip(route), "call", kind)
			e.add("route_calls_total", "Calls to the route.", calls.Count, labels...)
			e.add("route_errors_total", "Calls that the route's store failed.", calls.Errors, labels...)
			e.add("route_call_seconds_total", "Time spent in calls to the route.", calls.Seconds, labels...)
		}
	}
	c.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	for _, name := range slices.Sorted(maps.Keys(e)) {
		fmt.Fprint(c, e[name])
	}
	return nil, nil
}
