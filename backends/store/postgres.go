package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/backends"
)

// PostgresOptions say where in a database the store is.
type PostgresOptions struct {
	Options
	// Schema holds the table. If it is empty, the search path decides.
	Schema string
	// Layout is "python" or "js": whose table to create if there is none. If it is
	// empty that is Python's, and a table that exists may be either.
	Layout string
	// OmitExpired hides the items of a Python table that have expired and are not yet
	// swept, as a store with omit_expired does. A JS table always hides them.
	OmitExpired bool
}

// postgres is one route's part of a table.
type postgres struct {
	*database
	layout
	release func()
	scope   scope
	opts    Options
	sender  string

	// watch sets these.
	poll    *poll
	changed func()

	hints hints
	// What the last scan saw. The driver's turn guards the first two.
	snapshot string
	expiry   *time.Time // when the next item expires
	digest   atomic.Int64
}

// OpenPostgres opens the table of a LangGraph PostgresStore, of either language,
// and creates it if there is none. The URL is libpq's; the PG variables and the
// password file fill in what it leaves out.
//
// All backends of a process that reach a database in the same way share its
// connections, nine at most, and one poll.
func OpenPostgres(ctx context.Context, url string, opts PostgresOptions) (backends.Backend, error) {
	db, release, err := acquireDatabase(url, opts.timeout())
	if err != nil {
		return nil, err
	}
	p := &postgres{database: db, release: release, scope: scope(opts.Namespace), opts: opts.Options, sender: rand.Text()}
	setupCtx, cancel := context.WithTimeout(ctx, opts.timeout())
	defer cancel()
	key := layoutKey{opts.Schema, opts.Layout, opts.ReadOnly}
	p.layout, err = db.layoutFor(setupCtx, key)
	if err == nil && opts.TTL != 0 && !p.expires {
		err = fmt.Errorf("the table %s has no column expires_at; run its store's setup(), or leave the option ttl out", p.table)
	}
	if err != nil {
		release()
		return nil, postgresError(err)
	}
	p.hidesExpired = p.expires && (p.name == "js" || opts.OmitExpired)
	opts.ReadOnly = opts.ReadOnly || !p.writable
	b, err := open(ctx, "postgres", p, opts.Options)
	if err != nil {
		db.layouts.Delete(key) // The table may have changed since.
	}
	return b, err
}

func (p *postgres) update(ctx context.Context, namespaces []string, do func(context.Context, txn) error) error {
	locks := make([]int64, len(namespaces))
	for i, namespace := range namespaces {
		locks[i] = int64(p.hash(namespace))
	}
	slices.Sort(locks)
	limit := p.opts.timeout()
	if deadline, ok := ctx.Deadline(); ok {
		limit = max(limit, time.Until(deadline))
	}
	var cause error
	err := p.attempt(ctx, func(conn *pgx.Conn) (err error) {
		defer func() { cause = err }()
		// Daemons take turns on a namespace. One that hangs loses its turn. A
		// wait for a lock is cut short and begun again, to lend the connection to others.
		var begin pgx.Batch
		begin.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
		begin.Queue(`SELECT set_config('idle_in_transaction_session_timeout', $1, true), set_config('statement_timeout', $1, true),
			set_config('lock_timeout', '250ms', true)`,
			strconv.FormatInt(limit.Milliseconds(), 10))
		begin.Queue(`SELECT pg_advisory_xact_lock(id) FROM unnest($1::bigint[]) id`, locks)
		tx := postgresTxn{p, conn, map[string]bool{}}
		err = conn.SendBatch(ctx, &begin).Close()
		if err == nil {
			err = do(ctx, tx)
		}
		if err != nil {
			_, _ = conn.Exec(ctx, `ROLLBACK`) // the pool drops a connection on which this fails
			return err
		}
		var end pgx.Batch
		end.Queue(`SELECT pg_notify($1, note) FROM unnest($2::text[]) note`, channel, p.notes(namespaces, tx.removed))
		end.Queue(`COMMIT`)
		if err := conn.SendBatch(ctx, &end).Close(); err != nil {
			return commitError{err}
		}
		return nil
	})
	if errno := refusalOf(cause); errno != 0 && err != nil {
		return refusedUpdate{backends.Errorf(errno, "%w", err)}
	}
	return err
}

// refusalOf is what an error says of the rows that were to be written, or 0 if it is
// not about them.
func refusalOf(err error) syscall.Errno {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok:
		return 0
	case failure.Code == "42501": // privileges and row policies
		return syscall.EACCES
	case strings.HasPrefix(failure.Code, "54"): // limits
		return syscall.EFBIG
	case strings.HasPrefix(failure.Code, "22"), strings.HasPrefix(failure.Code, "23"), failure.Code == "P0001": // data, constraints, triggers
		return syscall.EINVAL
	}
	return 0
}

// hash stands for a namespace in locks and notifications, which all roles see.
func (p *postgres) hash(namespace string) uint64 { return xxh3.HashString(p.table + " " + namespace) }

func (p *postgres) drop(ctx context.Context) error {
	return p.update(ctx, []string{string(p.scope)}, func(ctx context.Context, tx txn) error {
		_, err := tx.(postgresTxn).conn.Exec(ctx, p.sql(`DELETE FROM {table} WHERE {namespace} = ANY($1)`), p.namespaces())
		return err
	})
}

func (p *postgres) watch(changed func()) (stop func()) {
	key := pollKey{p.opts.Poll, p.opts.timeout()}
	poll, release, _ := p.polls.acquire(key, func() (*poll, error) { return newPoll(p.database, key), nil })
	p.poll, p.changed = poll, changed
	poll.add(p)
	p.subscribe(p)
	return func() {
		p.unsubscribe(p)
		poll.remove(p)
		release()
	}
}

func (p *postgres) details() map[string]string {
	changes := "polled"
	if p.listening.Load() {
		changes = "notified and polled"
	}
	return map[string]string{"table": p.table, "layout": p.name, "changes": changes}
}

func (p *postgres) close() { p.release() }
