package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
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
}

type postgres struct {
	pool *pgxpool.Pool
	layout
	scope  scope
	opts   Options
	sender string

	listening atomic.Bool
	hints     hints
	// What the last scan saw. The driver's turn guards both.
	snapshot string
	expiry   *time.Time // when the next item expires
}

// OpenPostgres opens the table of a LangGraph PostgresStore, of either language,
// and creates it if there is none. The URL is libpq's; the PG variables and the
// password file fill in what it leaves out.
func OpenPostgres(ctx context.Context, url string, opts PostgresOptions) (backends.Backend, error) {
	// A bare @ or / would turn part of a password into a host or a database, whose
	// names errors repeat.
	location, _, _ := strings.Cut(url, "?")
	if _, rest, _ := strings.Cut(location, "//"); strings.Contains(rest[strings.IndexAny(rest, "@/")+1:], "@") {
		return nil, urlError(nil)
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, urlError(err)
	}
	// Nothing may outlive a transaction, so that a pooler can stand in between.
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, opts.timeout())
	params := config.ConnConfig.RuntimeParams
	params["client_encoding"], params["application_name"] = "UTF8", cmp.Or(params["application_name"], "deepmount")
	config.MaxConns = 4
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	if err != nil {
		return nil, err
	}
	p := &postgres{pool: pool, scope: scope(opts.Namespace), opts: opts.Options, sender: rand.Text()}
	setupCtx, cancel := context.WithTimeout(ctx, opts.timeout())
	defer cancel()
	p.layout, err = findLayout(setupCtx, pool, opts)
	if err != nil {
		p.close()
		return nil, postgresError(err)
	}
	opts.ReadOnly = opts.ReadOnly || !p.writable
	return open(ctx, "postgres", p, opts.Options)
}

// urlError leaves out the URL, in which a password cannot always be told apart.
func urlError(err error) error {
	const advice = "write postgres://user:password@host:port/database, with special characters percent-encoded"
	if cause := errors.Unwrap(err); cause != nil && strings.Contains(cause.Error(), "sslmode") {
		return errors.New("the PostgreSQL URL has a bad sslmode; use disable, allow, prefer, require, verify-ca or verify-full")
	}
	return errors.New("the PostgreSQL URL, a PG variable or a file that they name cannot be used; " + advice)
}

// postgresError hides a cause's errno, which is not about a file of the store.
func postgresError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("PostgreSQL does not answer: %w", context.DeadlineExceeded)
	}
	return errors.New("PostgreSQL: " + strings.Join(strings.Fields(err.Error()), " "))
}

// errRaced says that a stock writer made an item after a transaction found none.
var errRaced = errors.New("another writer keeps making the same items")

// attempt runs do on a connection, and again after a failure that may pass.
func (p *postgres) attempt(ctx context.Context, do func(*pgx.Conn) error) error {
	for tries := 1; ; tries++ {
		conn, err := p.pool.Acquire(ctx)
		if err != nil {
			return postgresError(err)
		}
		err = do(conn.Conn())
		broken := conn.Conn().IsClosed()
		conn.Release()
		if broken && ctx.Err() == nil {
			p.pool.Reset() // after a restart, the others are broken too
		}
		refusal, _ := errors.AsType[*pgconn.PgError](err)
		clash := errors.Is(err, errRaced) || refusal != nil && strings.HasPrefix(refusal.Code, "40")
		again := clash && tries < 8 || broken && tries < 2
		if _, final := errors.AsType[commitError](err); final || !again || ctx.Err() != nil {
			return postgresError(err)
		}
	}
}

// commitError is the failure of a COMMIT, which may have taken effect.
type commitError struct{ error }

func (e commitError) Unwrap() error { return e.error }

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
	return p.attempt(ctx, func(conn *pgx.Conn) error {
		// Daemons take turns on a namespace. One that hangs loses its turn.
		var begin pgx.Batch
		begin.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
		begin.Queue(`SELECT set_config('idle_in_transaction_session_timeout', $1, true), set_config('statement_timeout', $1, true)`,
			strconv.FormatInt(limit.Milliseconds(), 10))
		begin.Queue(`SELECT pg_advisory_xact_lock(id) FROM unnest($1::bigint[]) id`, locks)
		tx := postgresTxn{p, conn, map[string]bool{}}
		err := conn.SendBatch(ctx, &begin).Close()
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
}

// hash stands for a namespace in locks and notifications, which all roles see.
func (p *postgres) hash(namespace string) uint64 { return xxh3.HashString(p.table + " " + namespace) }

func (p *postgres) interval() time.Duration {
	if p.listening.Load() {
		return cmp.Or(p.opts.Poll, 300*time.Millisecond)
	}
	return cmp.Or(p.opts.Poll, 100*time.Millisecond)
}

func (p *postgres) details() map[string]string {
	changes := "polled"
	if p.listening.Load() {
		changes = "notified and polled"
	}
	return map[string]string{"table": p.table, "layout": p.name, "changes": changes}
}

// close does not wait for a server that hangs: the pool would, for 15 s.
func (p *postgres) close() {
	closed := make(chan struct{})
	go func() {
		p.pool.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(time.Second):
	}
}
