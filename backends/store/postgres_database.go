package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/deepmount/deepmount/backends/internal/pace"
)

// poolSize and the one connection that listens are all that a database gets.
const poolSize = 8

// A database is what all routes to it share: the connections, what is known of its
// tables, the listening for other daemons, and the poll for stock writers.
type database struct {
	pool  *pgxpool.Pool
	polls registry[pollKey, *poll]

	layouts    sync.Map  // of layout by layoutKey
	inspecting pace.Lock // held while one is being found

	listener       *pace.Job
	startListening sync.Once
	listening      atomic.Bool
	mu             sync.Mutex
	listeners      map[string]map[*postgres]struct{} // by topic
}

// databaseKey is all that tells one way to connect from another.
type databaseKey struct {
	host, database, user, password, options string
	port                                    uint16
}

var databases registry[databaseKey, *database]

// acquireDatabase does not connect yet.
func acquireDatabase(url string, timeout time.Duration) (db *database, release func(), err error) {
	// A bare @ or / would turn part of a password into a host or a database, whose
	// names errors repeat.
	location, query, _ := strings.Cut(url, "?")
	if _, rest, _ := strings.Cut(location, "//"); strings.Contains(rest[strings.IndexAny(rest, "@/")+1:], "@") {
		return nil, nil, urlError(nil)
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, nil, urlError(err)
	}
	c := config.ConnConfig
	key := databaseKey{c.Host, c.Database, c.User, c.Password, fmt.Sprint(query, c.RuntimeParams), c.Port}
	if !strings.Contains(location, "//") || strings.Contains(location, ",") {
		key.options += location // Keywords and further hosts are in it alone.
	}
	return databases.acquire(key, func() (*database, error) { return newDatabase(config, timeout) })
}

func newDatabase(config *pgxpool.Config, timeout time.Duration) (*database, error) {
	// Nothing may outlive a transaction, so that a pooler can stand in between.
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, max(timeout, defaultTimeout))
	params := config.ConnConfig.RuntimeParams
	params["client_encoding"], params["application_name"] = "UTF8", cmp.Or(params["application_name"], "deepmount")
	config.MaxConns = poolSize
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, err
	}
	db := &database{pool: pool, inspecting: pace.NewLock(), listeners: map[string]map[*postgres]struct{}{}}
	db.listener = pace.NewJob(db.keepListening)
	return db, nil
}

// close does not wait for a server that hangs: the pool would, for 15 s.
func (db *database) close() {
	db.listener.Stop()
	closed := make(chan struct{})
	go func() {
		db.pool.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(time.Second):
	}
}

// layoutKey is the options on which a layout depends.
type layoutKey struct {
	schema, layout string
	readOnly       bool
}

// layoutFor asks the database only for the first route with those options.
func (db *database) layoutFor(ctx context.Context, key layoutKey) (layout, error) {
	if known, ok := db.layouts.Load(key); ok {
		return known.(layout), nil
	}
	if err := db.inspecting.Acquire(ctx); err != nil {
		return layout{}, err
	}
	defer db.inspecting.Release()
	if known, ok := db.layouts.Load(key); ok {
		return known.(layout), nil
	}
	l, err := findLayout(ctx, db.pool, key)
	if err == nil {
		db.layouts.Store(key, l)
	}
	return l, err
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

// commitError is the failure of a COMMIT, which may have taken effect.
type commitError struct{ error }

func (e commitError) Unwrap() error { return e.error }

// lockNotAvailable is the code with which lock_timeout ends a statement.
const lockNotAvailable = "55P03"

// attempt runs do on a connection, and again after a failure that may pass.
func (db *database) attempt(ctx context.Context, do func(*pgx.Conn) error) error {
	for tries := 1; ; tries++ {
		conn, err := db.pool.Acquire(ctx)
		if err != nil {
			return postgresError(err)
		}
		err = do(conn.Conn())
		broken := conn.Conn().IsClosed()
		conn.Release()
		if broken && ctx.Err() == nil {
			db.pool.Reset() // after a restart, the others are broken too
		}
		if _, final := errors.AsType[commitError](err); final {
			return postgresError(err)
		}
		refusal, _ := errors.AsType[*pgconn.PgError](err)
		clash := errors.Is(err, errRaced) || refusal != nil && strings.HasPrefix(refusal.Code, "40")
		switch {
		case refusal != nil && refusal.Code == lockNotAvailable:
			if err := pace.Sleep(ctx, pace.Backoff(tries)); err != nil {
				return postgresError(err)
			}
		case ctx.Err() == nil && (clash && tries < 8 || broken && tries < 2):
		default:
			return postgresError(err)
		}
	}
}
