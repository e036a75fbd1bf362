package store

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/jackc/pgx/v5"
)

// statementSize is how many bytes of values end a statement.
const statementSize = 8 << 20

type postgresTxn struct {
	*postgres
	conn    *pgx.Conn
	removed map[string]bool // keys
}

func (t postgresTxn) get(ctx context.Context, addresses []address) ([]*item, error) {
	return t.heads(ctx, t.conn, noContent, "FOR UPDATE", t.selectKeys(addresses)...)
}

func (t postgresTxn) below(ctx context.Context, under address) ([]*item, error) {
	return t.heads(ctx, t.conn, noContent, "FOR UPDATE", t.selectBelow(under))
}

// putSQL returns the statement that puts the items in $1, $2 and $3, to live for the
// minutes in $4. Where that is 0, one that exists keeps its time to live, which starts
// again if the table has it. A fresh one only takes the place of a hidden row.
func (t postgresTxn) putSQL(fresh bool) string {
	columns, values := "{namespace}, key, value", "namespace, key, value::jsonb"
	set, where := "value = excluded.value, updated_at = now()", "true"
	if t.expires {
		columns, values = columns+", expires_at", values+", now() + nullif(minutes, 0) * interval '1 minute'"
	}
	if t.ttl {
		columns, values = columns+", ttl_minutes", values+", nullif(minutes, 0)"
	}
	// A time that has passed is not kept, or the next sweep would take what was just written.
	const kept = "CASE WHEN s.expires_at > now() THEN s.expires_at END"
	switch {
	case fresh && !t.hidesExpired:
		where = "false"
	case fresh:
		set, where = set+", created_at = now(), expires_at = excluded.expires_at", "s.expires_at <= now()"
		if t.ttl {
			set += ", ttl_minutes = excluded.ttl_minutes"
		}
	case t.ttl:
		set += ", ttl_minutes = coalesce(excluded.ttl_minutes, s.ttl_minutes)" +
			", expires_at = coalesce(excluded.expires_at, now() + s.ttl_minutes * interval '1 minute', " + kept + ")"
	case t.expires:
		set += ", expires_at = coalesce(excluded.expires_at, " + kept + ")"
	}
	return t.sql(`
		INSERT INTO {table} AS s (` + columns + `)
		SELECT ` + values + ` FROM unnest($1::text[], $2::text[], $3::text[], $4::int[]) AS given(namespace, key, value, minutes)
		ON CONFLICT ({namespace}, key) DO UPDATE SET ` + set + ` WHERE ` + where + `
		RETURNING {namespace}, key, xmin::text::bigint, jsonb_hash_extended(value, 0)`)
}

func (t postgresTxn) write(ctx context.Context, writes []*write) error {
	var batch pgx.Batch
	var deleted []address
	puts := map[bool][]*write{}
	for _, w := range writes {
		if w.value == nil {
			deleted, t.removed[w.key] = append(deleted, w.address), true
		} else {
			puts[w.fresh] = append(puts[w.fresh], w)
		}
	}
	for namespace, keys := range t.byNamespace(deleted) {
		batch.Queue(t.sql(`DELETE FROM {table} WHERE {namespace} = $1 AND key = ANY($2)`), namespace, keys)
	}
	for fresh, rest := range puts {
		for len(rest) > 0 {
			taken, err := t.queuePuts(&batch, fresh, rest)
			if err != nil {
				return err
			}
			rest = rest[taken:]
			if len(rest) > 0 {
				if err := t.conn.SendBatch(ctx, &batch).Close(); err != nil {
					return err
				}
				batch = pgx.Batch{}
			}
		}
	}
	return t.conn.SendBatch(ctx, &batch).Close()
}

// unescapeSeparators undoes the only escapes beyond ASCII that encoding/json writes,
// since a SQL_ASCII database refuses them.
var unescapeSeparators = strings.NewReplacer(`\\`, `\\`, `\u2028`, "\u2028", `\u2029`, "\u2029")

// queuePuts adds one statement for the first few writes, and returns how many.
func (t postgresTxn) queuePuts(batch *pgx.Batch, fresh bool, writes []*write) (int, error) {
	var namespaces, keys, values []string
	var minutes []int
	awaited := map[address]*write{}
	for size := 0; size < statementSize && len(keys) < len(writes); {
		w := writes[len(keys)]
		value, err := json.Marshal(w.value)
		if err != nil {
			return 0, err
		}
		namespaces, keys, values = append(namespaces, t.spell(w.namespace)), append(keys, w.key), append(values, unescapeSeparators.Replace(string(value)))
		minutes = append(minutes, t.opts.minutesToLive(w.address))
		awaited[w.address], size = w, size+len(value)
	}
	batch.Queue(t.putSQL(fresh), namespaces, keys, values, minutes).Query(func(rows pgx.Rows) error {
		var a address
		var stamp, hash int64
		done, err := pgx.ForEachRow(rows, []any{&a.namespace, &a.key, &stamp, &hash}, func() error {
			w := awaited[address{t.spell(a.namespace), a.key}]
			w.stamp, w.version = uint64(stamp), formatVersion(uint64(hash))
			return nil
		})
		if err == nil && int(done.RowsAffected()) != len(keys) {
			return errRaced
		}
		return err
	})
	return len(keys), nil
}

func (t postgresTxn) move(ctx context.Context, from, to address, items []address) (map[address]uint64, error) {
	stamps := map[address]uint64{}
	for namespace, keys := range t.byNamespace(items) {
		source := address{t.spell(namespace), from.key}
		if err := t.moveKeys(ctx, source, moved(source, from, to), keys, stamps); err != nil {
			return nil, err
		}
	}
	return stamps, nil
}

// moveKeys deletes and inserts, as the key of a row that has embeddings cannot be updated.
func (t postgresTxn) moveKeys(ctx context.Context, from, to address, keys []string, stamps map[address]uint64) error {
	for _, key := range keys {
		t.removed[key] = true
	}
	kept := []string{"value", "created_at", "updated_at"}
	if t.expires {
		kept = append(kept, "expires_at")
	}
	if t.ttl {
		kept = append(kept, "ttl_minutes")
	}
	list := strings.Join(kept, ", ")
	rows, err := t.conn.Query(ctx, t.sql(`
		WITH gone AS (DELETE FROM {table} WHERE {namespace} = $1 AND key = ANY($2) RETURNING *)
		INSERT INTO {table} ({namespace}, key, `+list+`)
		SELECT $4, $5 || substr(key, length($3::text) + 1), `+list+` FROM gone
		ON CONFLICT ({namespace}, key) DO UPDATE SET (`+list+`) = (excluded.`+strings.Join(kept, ", excluded.")+`)
		RETURNING key, xmin::text::bigint`), t.spell(from.namespace), keys, from.key, t.spell(to.namespace), to.key)
	if err != nil {
		return err
	}
	var key string
	var stamp int64
	_, err = pgx.ForEachRow(rows, []any{&key, &stamp}, func() error {
		stamps[address{to.namespace, key}] = uint64(stamp)
		return nil
	})
	return err
}
