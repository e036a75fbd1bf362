package store

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/deepmount/deepmount/backends"
)

// How much of a file's content comes with its head.
const (
	noContent  = 0
	someSize   = 1 << 20 // for a search, which may match everything
	anyContent = 1 << 30
	// searchBudget limits the content that one search keeps.
	searchBudget = 64 << 20
)

// snapshotSQL tells which transactions have ended, and whether the time $1 has come.
const snapshotSQL = `SELECT txid_current_snapshot()::text, coalesce($1::timestamptz <= now(), false)`

// scanSQL counts and sums up the rows of the scope, and returns those written by transactions
// from $2 on, or all. Of a small value it also tells if it is plainly no file.
// Large values are not touched, so the cost is that of walking the keys.
const scanSQL = `
	SELECT txid_current_snapshot()::text, count(*), ` + digestSQL + `, min(expires),
		array_agg({namespace}) FILTER (WHERE recent), array_agg(key) FILTER (WHERE recent), array_agg(xid::text::bigint) FILTER (WHERE recent),
		array_agg(CASE WHEN starts_with({namespace}, $3) THEN value::text
			WHEN pg_column_size(value) > 500 THEN '' WHEN value ? 'content' THEN '' ELSE '{}' END) FILTER (WHERE recent)
	FROM (
		SELECT {namespace}, key, value, {expires} AS expires, xmin AS xid,
			$2::text IS NULL OR age(xmin) <= (SELECT age(($2::text::bigint % 4294967296)::text::xid)) AS recent
		FROM {table} WHERE ` + inScopeSQL + ` OFFSET 0
	) s`

// inScopeSQL is true of the live rows of the namespaces in $1, or of all.
const inScopeSQL = `($1::text[] IS NULL OR {namespace} = ANY($1)) AND {live}`

func (p *postgres) namespaces() []string {
	if p.scope == "" {
		return nil
	}
	return []string{p.spell(string(p.scope)), p.spell(metaPrefix + string(p.scope))}
}

// deleted returns the known items that are gone, given that total are left. If other
// daemons' hints account for the difference, only those keys are looked up. Should a
// later removal make the sum come out by chance, the next scan finds it off again.
func (p *postgres) deleted(ctx context.Context, known map[address]struct{}, total int) ([]address, error) {
	if suspects := p.hints.take(known); len(suspects) > 0 {
		items, err := p.get(ctx, suspects, false)
		alive := byAddress(items)
		gone := slices.DeleteFunc(suspects, func(a address) bool { return alive[a] != nil })
		if err != nil || len(known)-len(gone) == total {
			return gone, err
		}
	}
	return p.unlisted(ctx, known)
}

// unlisted has to list every key, as a deleted row leaves no trace.
func (p *postgres) unlisted(ctx context.Context, known map[address]struct{}) ([]address, error) {
	err := p.attempt(ctx, func(conn *pgx.Conn) error {
		rows, err := conn.Query(ctx, p.sql(`SELECT {namespace}, key FROM {table} WHERE `+inScopeSQL), p.namespaces())
		if err != nil {
			return err
		}
		var namespace, key string
		_, err = pgx.ForEachRow(rows, []any{&namespace, &key}, func() error {
			delete(known, address{p.spell(namespace), key})
			return nil
		})
		return err
	})
	return slices.Collect(maps.Keys(known)), err
}

// scan first asks whether any transaction in the cluster has ended since the last
// scan. While none has, that is all it costs.
func (p *postgres) scan(ctx context.Context, all bool) (found scan, err error) {
	// While the database is away, the poll alone keeps trying it.
	if p.poll != nil {
		if err := p.poll.failure(); err != nil {
			return found, err
		}
	}
	found.deleted = func(ctx context.Context, known map[address]struct{}) ([]address, error) {
		return p.deleted(ctx, known, found.total)
	}
	err = p.attempt(ctx, func(conn *pgx.Conn) error {
		var since *string
		if !all {
			var snapshot string
			var due bool
			err := conn.QueryRow(ctx, snapshotSQL, p.expiry).Scan(&snapshot, &due)
			found.idle = err == nil && snapshot == p.snapshot && !due
			if err != nil || found.idle {
				return err
			}
			// A snapshot starts with the oldest transaction that had not ended.
			oldest, _, _ := strings.Cut(p.snapshot, ":")
			since = &oldest
		}
		var snapshot string
		var expiry *time.Time
		var spelled, keys, values []string
		var stamps []int64
		var digest int64
		err := conn.QueryRow(ctx, p.sql(scanSQL), p.namespaces(), since, p.spell(metaPrefix)).Scan(&snapshot, &found.total, &digest, &expiry, &spelled, &keys, &stamps, &values)
		if err != nil {
			return err
		}
		found.items = make([]*item, len(keys))
		for i, key := range keys {
			it := &item{address: address{p.spell(spelled[i]), key}, stamp: uint64(stamps[i])}
			if it.isMeta() {
				it.head, err = decodeMeta(it.address, []byte(values[i]))
				if err != nil {
					return err
				}
			} else if values[i] != "" {
				it.head = &head{foreign: true}
			}
			found.items[i] = it
		}
		p.snapshot, p.expiry = snapshot, expiry
		p.digest.Store(digest)
		return nil
	})
	return found, err
}

// headSQL returns the heads of the rows that satisfy {where}, with the content if
// that is no longer than $1. A string is measured here; other shapes, and the
// values of namespaces that start with $2, are sent to be decoded. Each OFFSET 0
// keeps a value from being unpacked more than once. Base64 is judged by its ends,
// cut as bytes, since going through a large text by characters takes seconds.
const headSQL = `
	SELECT namespace, key, xid::text::bigint, jsonb_hash_extended(value, 0), updated_at, shape,
		coalesce(value->>'encoding', ''), coalesce(value->>'created_at', ''), coalesce(value->>'modified_at', ''),
		CASE WHEN value->>'encoding' = 'base64' AND octet_length(content) % 4 = 0
				AND encode(substr(textsend(content), 1, 65536), 'escape') ~ '^[A-Za-z0-9+/]+={0,2}$'
			THEN octet_length(content) / 4 * 3 - 2 + octet_length(btrim(substr(textsend(content), octet_length(content) - 1), '='))
			ELSE coalesce(octet_length(content), 0) END,
		CASE WHEN starts_with(namespace, $2) THEN value::text WHEN shape <> 'string' OR octet_length(content) <= $1 THEN content END
	FROM (
		SELECT *, coalesce(jsonb_typeof(value->'content'), '') AS shape, value->>'content' AS content
		FROM (
			SELECT {namespace} AS namespace, key, xmin AS xid, updated_at, value #> '{}' AS value
			FROM {table} WHERE {live} AND {where} OFFSET 0 {lock}
		) unpacked OFFSET 0
	) s WHERE {filter}`

// mayHoldSQL is true of a file that may hold the text $5, in lower case if $6.
// Only plain strings are judged. Three letters beyond ASCII fold into it.
const mayHoldSQL = `CASE
	WHEN shape <> 'string' OR value->>'encoding' = 'base64' THEN true
	WHEN NOT $6 THEN strpos(content, $5) > 0
	ELSE strpos(lower(content COLLATE "C"), $5) > 0 OR content ~ '` + "\u0130|\u017F|\u212A" + `' END`

// selection is a use of headSQL. Its args start at $3.
type selection struct {
	where, filter string
	args          []any
}

func (p *postgres) heads(ctx context.Context, conn *pgx.Conn, limit int, lock string, selections ...selection) ([]*item, error) {
	var items []*item
	budget := searchBudget
	var batch pgx.Batch
	for _, s := range selections {
		sql := strings.NewReplacer("{where}", s.where, "{filter}", s.filter, "{lock}", lock).Replace(headSQL)
		batch.Queue(p.sql(sql), append([]any{limit, p.spell(metaPrefix)}, s.args...)...).Query(func(rows pgx.Rows) error {
			for rows.Next() {
				it, err := p.scanItem(rows)
				if err != nil {
					return err
				}
				budget -= len(it.data)
				if limit == noContent || limit == someSize && budget < 0 {
					it.data = nil
				}
				items = append(items, it)
			}
			return rows.Err()
		})
	}
	err := conn.SendBatch(ctx, &batch).Close()
	return items, err
}

func (p *postgres) scanItem(rows pgx.Rows) (*item, error) {
	it := &item{head: &head{}}
	var stamp, hash int64
	var updated *time.Time
	var shape, encoding, created, modified string
	var body []byte
	err := rows.Scan(&it.namespace, &it.key, &stamp, &hash, &updated, &shape, &encoding, &created, &modified, &it.size, &body)
	if err != nil {
		return nil, err
	}
	it.namespace, it.stamp, it.version = p.spell(it.namespace), uint64(stamp), formatVersion(uint64(hash))
	if updated == nil {
		updated = new(time.Unix(0, 0))
	}
	it.setTimes(created, modified, *updated)
	switch {
	case it.isMeta():
		it.head, err = decodeMeta(it.address, body)
	case shape != "string":
		data, ok := decodeShape(body)
		it.data, it.size, it.foreign = data, int64(len(data)), !ok
	case body != nil:
		it.data = decodeText(body, encoding)
	}
	return it, err
}

// byNamespace groups keys by the table's form of their namespace.
func (p *postgres) byNamespace(addresses []address) map[string][]string {
	keys := map[string][]string{}
	for _, a := range addresses {
		namespace := p.spell(a.namespace)
		keys[namespace] = append(keys[namespace], a.key)
	}
	return keys
}

func (p *postgres) selectKeys(addresses []address) []selection {
	var selections []selection
	for namespace, keys := range p.byNamespace(addresses) {
		selections = append(selections, selection{`{namespace} = $3 AND key = ANY($4)`, `true`, []any{namespace, keys}})
	}
	return selections
}

func (p *postgres) selectBelow(under address) selection {
	if under.namespace == "" {
		return selection{`NOT starts_with({namespace}, $3) AND starts_with(key, $4)`, `true`, []any{p.spell(metaPrefix), under.key}}
	}
	return selection{`{namespace} = $3 AND starts_with(key, $4)`, `true`, []any{p.spell(under.namespace), under.key}}
}

func (p *postgres) read(ctx context.Context, limit int, selections ...selection) (items []*item, err error) {
	err = p.attempt(ctx, func(conn *pgx.Conn) (err error) {
		items, err = p.heads(ctx, conn, limit, "", selections...)
		return err
	})
	return items, err
}

func (p *postgres) get(ctx context.Context, addresses []address, content bool) ([]*item, error) {
	if content {
		return p.read(ctx, anyContent, p.selectKeys(addresses)...)
	}
	return p.read(ctx, noContent, p.selectKeys(addresses)...)
}

func (p *postgres) search(ctx context.Context, under address, q backends.Query) ([]*item, error) {
	s, literal := p.selectBelow(under), q.Literal
	if q.IgnoreCase {
		literal = strings.ToLower(literal)
	}
	ascii := !strings.ContainsFunc(q.Literal, func(r rune) bool { return r >= utf8.RuneSelf })
	if literal != "" && utf8.ValidString(literal) && !strings.ContainsRune(literal, 0) && (ascii || !q.IgnoreCase) {
		s.filter, s.args = mayHoldSQL, append(s.args, literal, q.IgnoreCase)
	}
	if q.Content {
		return p.read(ctx, someSize, s)
	}
	return p.read(ctx, noContent, s)
}
