package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/deepmount/deepmount/backends/internal/pace"
)

// The most that one poll looks at. Further routes wait for the next.
const (
	maxPolledRoutes = 1000
	maxPolledTables = 16
)

// A poll finds the routes whose rows a stock writer has changed, and wakes those alone.
//
// It first asks whether any transaction in the cluster has ended. While none has,
// that is all it costs. Otherwise a round begins, in which each route's digest is
// compared with the one that its last scan saw.
type poll struct {
	pollKey
	db  *database
	job *pace.Job

	expiry *time.Time // when the next item expires; the job's alone

	mu        sync.Mutex
	routes    map[*postgres]struct{}
	snapshot  string      // at which the round began
	unchecked []*postgres // the rest of the round
	err       error       // why the database did not answer the last poll
}

// pollKey is the options that routes must agree on to share a poll.
type pollKey struct{ pause, timeout time.Duration }

// digestSQL sums up rows, so that any write or deletion gives another number.
const digestSQL = `coalesce(sum(hashint8(xid::text::bigint)), 0)`

func newPoll(db *database, key pollKey) *poll {
	p := &poll{pollKey: key, db: db, routes: map[*postgres]struct{}{}}
	p.job = pace.NewJob(p.run)
	p.job.Wake()
	return p
}

func (p *poll) close() { p.job.Stop() }

func (p *poll) add(route *postgres) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.routes[route] = struct{}{}
	p.snapshot = "" // The last round may have begun after the route's first scan, and without it.
}

func (p *poll) remove(route *postgres) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.routes, route)
	p.unchecked = slices.DeleteFunc(p.unchecked, func(other *postgres) bool { return other == route })
}

func (p *poll) failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

func (p *poll) interval() time.Duration {
	if p.db.listening.Load() {
		return cmp.Or(p.pause, 300*time.Millisecond)
	}
	return cmp.Or(p.pause, 100*time.Millisecond)
}

// run rests longer after a slow poll, so that a large store is not kept busy.
func (p *poll) run(ctx context.Context) {
	for pause := p.interval(); pace.Sleep(ctx, pause) == nil; {
		began := time.Now()
		if err := p.beginRound(ctx); err != nil {
			pause = min(p.interval(), time.Second)
			continue
		}
		for table, routes := range p.next() {
			p.check(ctx, table, routes)
		}
		pause = max(p.interval(), min(2*time.Since(began), p.timeout))
	}
}

// beginRound does so if the last is over and something may have changed since it began.
// It wakes every route when the database stops answering, so that each reports it.
func (p *poll) beginRound(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	var snapshot string
	var due bool
	err := p.db.attempt(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, snapshotSQL, p.expiry).Scan(&snapshot, &due)
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err != nil && p.err == nil:
		for route := range p.routes {
			route.changed()
		}
	case err == nil && len(p.unchecked) == 0 && (snapshot != p.snapshot || due):
		p.snapshot, p.expiry = snapshot, nil
		p.unchecked = slices.Collect(maps.Keys(p.routes))
	}
	p.err = err
	return err
}

// next takes one poll's routes from the round.
func (p *poll) next() map[layout][]*postgres {
	p.mu.Lock()
	defer p.mu.Unlock()
	tables := map[layout][]*postgres{}
	count := 0
	for ; count < min(len(p.unchecked), maxPolledRoutes) && len(tables) < maxPolledTables; count++ {
		route := p.unchecked[count]
		tables[route.layout] = append(tables[route.layout], route)
	}
	p.unchecked = slices.Delete(p.unchecked, 0, count)
	return tables
}

// check wakes the routes of one table that are behind. If the table cannot be read it
// wakes them all, to find out for themselves.
func (p *poll) check(ctx context.Context, table layout, routes []*postgres) {
	var namespaces []string // nil for all
	if !slices.ContainsFunc(routes, func(route *postgres) bool { return route.scope == "" }) {
		for _, route := range routes {
			namespaces = append(namespaces, route.namespaces()...)
		}
	}
	digests, total, err := p.digests(ctx, table, namespaces)
	for _, route := range routes {
		digest := total
		if own := route.namespaces(); own != nil {
			digest = digests[own[0]] + digests[own[1]]
		}
		if err != nil || digest != route.digest.Load() {
			route.changed()
		}
	}
}

// digests returns that of each namespace that has rows, and their sum.
func (p *poll) digests(ctx context.Context, table layout, namespaces []string) (digests map[string]int64, total int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	err = p.db.attempt(ctx, func(conn *pgx.Conn) error {
		rows, err := conn.Query(ctx, table.sql(`
			SELECT {namespace}, `+digestSQL+`, min(expires)
			FROM (SELECT {namespace}, xmin AS xid, {expires} AS expires FROM {table} WHERE `+inScopeSQL+`) s GROUP BY 1`), namespaces)
		if err != nil {
			return err
		}
		digests, total = map[string]int64{}, 0
		var namespace string
		var digest int64
		var expiry *time.Time
		_, err = pgx.ForEachRow(rows, []any{&namespace, &digest, &expiry}, func() error {
			digests[namespace], total = digest, total+digest
			if expiry != nil && (p.expiry == nil || expiry.Before(*p.expiry)) {
				p.expiry = new(*expiry)
			}
			return nil
		})
		return err
	})
	return digests, total, err
}
