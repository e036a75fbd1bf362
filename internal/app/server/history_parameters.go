package server

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/format"
)

const maxPage = 10_000

var (
	stepParameters = []string{"limit", "before", "after", "path", "thread", "tool", "kind", "since", "until", "changed"}
	// StepKinds are the values that "kind" takes.
	StepKinds = []string{
		history.KindTool, history.KindProcess, history.KindExternal,
		history.KindCheckpoint, history.KindUndo, history.KindRestore, history.KindGap,
	}
)

// parameters reads a query string, and keeps the first thing wrong with it.
// An empty parameter counts as missing.
type parameters struct {
	values  url.Values
	invalid error
}

func readParameters(r *http.Request, accepted []string) parameters {
	values, err := url.ParseQuery(r.URL.RawQuery)
	p := parameters{values: values}
	if err != nil {
		p.refuse("the query string is malformed: %v", err)
	}
	for name := range values {
		if !slices.Contains(accepted, name) {
			p.refuse("unknown parameter %q. %s", name, format.Hint(name, accepted))
		} else if values.Get(name) == "" {
			values.Del(name)
		}
	}
	return p
}

func (p *parameters) refuse(format string, args ...any) {
	if p.invalid == nil {
		p.invalid = backends.Errorf(syscall.EINVAL, format, args...)
	}
}

func (p *parameters) require(name string) {
	if !p.values.Has(name) {
		p.refuse("the parameter %q is missing", name)
	}
}

func (p *parameters) path() string { return format.UnescapePath(p.values.Get("path")) }

func (p *parameters) number(name string) uint64 {
	n, err := strconv.ParseUint(p.values.Get(name), 10, 63)
	if err != nil && p.values.Has(name) {
		p.refuse("%s is %q: give a whole number, zero or more", name, p.values.Get(name))
	}
	return n
}

func (p *parameters) limit() int {
	n := p.number("limit")
	if n > maxPage {
		p.refuse("limit is %d: give at most %d", n, maxPage)
	}
	return int(n)
}

func (p *parameters) time(name string) time.Time {
	t, err := time.Parse(time.RFC3339Nano, p.values.Get(name))
	if err != nil && p.values.Has(name) {
		p.refuse("%s is %q: give a time such as 2026-01-31T09:30:00Z", name, p.values.Get(name))
	}
	return t
}

func (p *parameters) oneOf(name string, choices ...string) string {
	value := p.values.Get(name)
	if value != "" && !slices.Contains(choices, value) {
		p.refuse("%s is %q: give one of %s", name, value, strings.Join(choices, ", "))
	}
	return value
}

func (p *parameters) stepQuery() history.Query {
	return history.Query{
		Before: p.number("before"), After: p.number("after"), Oldest: p.values.Has("after"), Limit: p.limit(),
		Path: p.path(), Thread: p.values.Get("thread"), Tool: p.values.Get("tool"), Kind: p.oneOf("kind", StepKinds...),
		Since: p.time("since"), Until: p.time("until"), Changed: p.oneOf("changed", "true", "false") == "true",
	}
}
