package api

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/deepmount/deepmount/internal/format"
)

const maxPage = 10_000

// query reads a query string, and keeps the first thing wrong with it. An empty
// parameter counts as missing.
type query struct {
	url.Values
	err error
}

func readQuery(r *http.Request, accepted []string) query {
	values, err := url.ParseQuery(r.URL.RawQuery)
	q := query{Values: values}
	if err != nil && accepted != nil {
		q.refuse("the query string is malformed: %v; percent-encode its values", err)
	}
	for name := range values {
		if accepted != nil && !slices.Contains(accepted, name) {
			q.refuse("unknown parameter %.100q. %s", name, format.Hint(name, accepted))
		} else if values.Get(name) == "" {
			values.Del(name)
		}
	}
	return q
}

func (q *query) refuse(format string, args ...any) {
	if q.err == nil {
		q.err = invalid(format, args...)
	}
}

func (q *query) require(name string) {
	if !q.Has(name) {
		q.refuse("the parameter %q is missing", name)
	}
}

func (q *query) path() string { return format.UnescapePath(q.Get("path")) }

func (q *query) number(name string) uint64 {
	n, err := strconv.ParseUint(q.Get(name), 10, 63)
	if err != nil && q.Has(name) {
		q.refuse("%s is %q: give a whole number, zero or more", name, q.Get(name))
	}
	return n
}

func (q *query) limit() int {
	n := q.number("limit")
	if n > maxPage {
		q.refuse("limit is %d: give at most %d", n, maxPage)
	}
	return int(n)
}

func (q *query) time(name string) time.Time {
	t, err := time.Parse(time.RFC3339Nano, q.Get(name))
	if err != nil && q.Has(name) {
		q.refuse("%s is %q: give a time such as 2026-01-31T09:30:00Z", name, q.Get(name))
	}
	return t
}

func (q *query) oneOf(name string, choices ...string) string {
	value := q.Get(name)
	if value != "" && !slices.Contains(choices, value) {
		q.refuse("%s is %q: give one of %s", name, value, strings.Join(choices, ", "))
	}
	return value
}
