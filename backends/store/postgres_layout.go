package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// layout is the shape of a store's table.
type layout struct {
	name     string // "python" or "js"
	table    string // quoted, with its schema
	column   string // the one that holds the namespace
	expires  bool   // it has expires_at, which early Python tables lack
	ttl      bool   // it has ttl_minutes
	writable bool
	// hidesExpired is false where stock readers get such a row until it is swept.
	hidesExpired bool
}

// The columns of each language's table. Its setup() finds the table, and adds
// its own indexes and its record of migrations.
var columns = map[string]string{
	"python": `prefix text NOT NULL, key text NOT NULL, value jsonb NOT NULL,
		created_at timestamptz DEFAULT CURRENT_TIMESTAMP, updated_at timestamptz DEFAULT CURRENT_TIMESTAMP,
		expires_at timestamptz, ttl_minutes int, PRIMARY KEY (prefix, key)`,
	"js": `namespace_path text NOT NULL, key text NOT NULL, value jsonb NOT NULL,
		created_at timestamptz DEFAULT CURRENT_TIMESTAMP, updated_at timestamptz DEFAULT CURRENT_TIMESTAMP,
		expires_at timestamptz, PRIMARY KEY (namespace_path, key)`,
}

// findLayout inspects the table, after creating it if need be.
func findLayout(ctx context.Context, pool *pgxpool.Pool, opts layoutKey) (layout, error) {
	create, ok := columns[cmp.Or(opts.layout, "python")]
	if !ok {
		return layout{}, fmt.Errorf("there is no layout %q; use python or js", opts.layout)
	}
	var encoding string
	if err := pool.QueryRow(ctx, `SELECT current_setting('server_encoding')`).Scan(&encoding); err != nil {
		return layout{}, err
	}
	if encoding != "UTF8" && encoding != "SQL_ASCII" {
		return layout{}, fmt.Errorf("the database's encoding is %s, which cannot hold every file; use a UTF8 database", encoding)
	}
	name := "store"
	if opts.schema != "" {
		name = pgx.Identifier{opts.schema, "store"}.Sanitize()
	}
	l, err := inspect(ctx, pool, name)
	if errors.Is(err, pgx.ErrNoRows) {
		if opts.readOnly {
			return l, fmt.Errorf("the database has no table %s, and a read-only route makes none; check the database and the option schema", name)
		}
		err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			// Two of these at once would clash, IF NOT EXISTS or not.
			_, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('deepmount')); CREATE TABLE IF NOT EXISTS `+name+` (`+create+`)`)
			return err
		})
		if err != nil {
			return l, fmt.Errorf("the database has no table %s, and making it failed: %w", name, err)
		}
		l, err = inspect(ctx, pool, name)
	}
	if err == nil && opts.layout != "" && opts.layout != l.name {
		err = fmt.Errorf("the table %s has the %s layout, not %s; leave the option layout out", l.table, l.name, opts.layout)
	}
	return l, err
}

func inspect(ctx context.Context, pool *pgxpool.Pool, name string) (l layout, err error) {
	var has []string
	err = pool.QueryRow(ctx, `
		SELECT c.relnamespace::regnamespace::text || '.store',
			array(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
			has_table_privilege(c.oid, 'INSERT') AND has_table_privilege(c.oid, 'UPDATE') AND has_table_privilege(c.oid, 'DELETE')
				AND NOT current_setting('transaction_read_only')::bool
		FROM pg_class c WHERE c.oid = to_regclass($1)`, name).Scan(&l.table, &has, &l.writable)
	if err != nil {
		return l, err
	}
	l.expires, l.ttl = slices.Contains(has, "expires_at"), slices.Contains(has, "ttl_minutes")
	switch {
	case !slices.Contains(has, "key") || !slices.Contains(has, "value") || !slices.Contains(has, "updated_at"):
	case slices.Contains(has, "prefix"):
		l.name, l.column = "python", "prefix"
		return l, nil
	case slices.Contains(has, "namespace_path"):
		l.name, l.column = "js", "namespace_path"
		return l, nil
	}
	return l, fmt.Errorf("the table %s is not a LangGraph Store: its columns are %s; name another database or schema", l.table, strings.Join(has, ", "))
}

var swapSeparators = strings.NewReplacer(".", ":", ":", ".")

// spell turns a namespace into the table's form of it, and back.
func (l layout) spell(namespace string) string {
	if l.name == "js" {
		return swapSeparators.Replace(namespace)
	}
	return namespace
}

func (l layout) checkNamespace(namespace string) error {
	if l.name == "js" && strings.Contains(namespace, ":") {
		return errors.New("a label in a JS store cannot hold ':'; write labels between dots, as in users.alice")
	}
	return checkNamespace(namespace)
}

func (l layout) checkReadable(namespace string) error {
	if i := strings.IndexAny(namespace, `_%\`); l.name == "js" && i >= 0 {
		return fmt.Errorf("a JS store refuses labels with %q, so no agent can read it; use - instead", namespace[i])
	}
	return nil
}

// sql fills in a statement's {table}, {namespace} column and {expires}, the time from
// which a row is hidden, and {live}, the test that it is not. Values are always parameters.
func (l layout) sql(statement string) string {
	expires := "NULL::timestamptz"
	if l.hidesExpired {
		expires = "expires_at"
	}
	return strings.NewReplacer(
		"{table}", l.table, "{namespace}", l.column, "{expires}", expires, "{live}", "coalesce("+expires+" > now(), true)",
	).Replace(statement)
}
