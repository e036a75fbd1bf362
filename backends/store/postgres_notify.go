package store

import (
	"context"
	"strconv"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/backends/internal/pace"
)

// channel carries "<sender> <hash of a namespace> <hint>..." after each commit.
const channel = "deepmount"

// maxHints keeps a notification within its 8,000 bytes.
const maxHints = 1000

// A hint stands for a key that a commit removed, and spares other daemons the
// listing of all keys. All roles see it, so it is too short to tell the key.
type hint uint32

func hintOf(key string) hint { return hint(xxh3.HashString(key) >> 44) }

// hints are those heard since they were last taken.
type hints struct {
	mu    sync.Mutex
	heard map[hint]bool
}

func (h *hints) add(words []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.heard == nil || len(h.heard) > maxHints {
		h.heard = map[hint]bool{}
	}
	for _, word := range words {
		if n, err := strconv.ParseUint(word, 36, 32); err == nil {
			h.heard[hint(n)] = true
		}
	}
}

// take returns the known addresses that the hints may stand for.
func (h *hints) take(known map[address]struct{}) (suspects []address) {
	h.mu.Lock()
	heard := h.heard
	h.heard = nil
	h.mu.Unlock()
	if len(heard) == 0 {
		return nil
	}
	for a := range known {
		if heard[hintOf(a.key)] {
			suspects = append(suspects, a)
		}
	}
	return suspects
}

// notes returns the notifications for a commit that removed some keys.
func (p *postgres) notes(namespaces []string, removed map[string]bool) []string {
	var words []byte
	if len(removed) <= maxHints {
		for key := range removed {
			words = strconv.AppendUint(append(words, ' '), uint64(hintOf(key)), 36)
		}
	}
	notes := make([]string, len(namespaces))
	for i, namespace := range namespaces {
		notes[i] = p.sender + " " + p.topic(namespace) + string(words)
	}
	return notes
}

// topic is what a notification says of a namespace. A route without one hears all.
func (p *postgres) topic(namespace string) string {
	if namespace == "" {
		return ""
	}
	return formatVersion(p.hash(namespace))
}

func (db *database) subscribe(route *postgres) {
	db.mu.Lock()
	defer db.mu.Unlock()
	topic := route.topic(string(route.scope))
	if db.listeners[topic] == nil {
		db.listeners[topic] = map[*postgres]struct{}{}
	}
	db.listeners[topic][route] = struct{}{}
	db.startListening.Do(db.listener.Wake)
}

func (db *database) unsubscribe(route *postgres) {
	db.mu.Lock()
	defer db.mu.Unlock()
	topic := route.topic(string(route.scope))
	delete(db.listeners[topic], route)
	if len(db.listeners[topic]) == 0 {
		delete(db.listeners, topic)
	}
}

// deliver wakes the routes that a notification concerns, but for its sender.
func (db *database) deliver(sender, topic string, hints []string) {
	db.mu.Lock()
	defer db.mu.Unlock()
	for _, topic := range []string{topic, ""} {
		for route := range db.listeners[topic] {
			if route.sender != sender {
				route.hints.add(hints)
				route.changed()
			}
		}
	}
}

func (db *database) keepListening(ctx context.Context) {
	for failures := 1; ; failures++ {
		err := db.listen(ctx)
		wasListening := db.listening.Swap(false)
		if wasListening {
			failures = 1
		}
		if err == nil || pace.Sleep(ctx, pace.Backoff(failures)) != nil {
			return
		}
	}
}

// listen follows the commits of other routes, in any daemon. It returns nil if there
// is no way to.
func (db *database) listen(ctx context.Context) error {
	conn, err := pgx.ConnectConfig(ctx, db.pool.Config().ConnConfig)
	if err != nil {
		return err
	}
	defer func() { _ = conn.PgConn().Conn().Close() }()
	var pid uint32
	var standby bool
	if err := conn.QueryRow(ctx, `SELECT pg_backend_pid(), pg_is_in_recovery()`).Scan(&pid, &standby); err != nil {
		return err
	}
	// Behind a pooler, LISTEN would stay on a connection that others go on to use.
	if standby || pid != conn.PgConn().PID() {
		return nil
	}
	if _, err := conn.Exec(ctx, `LISTEN `+channel); err != nil {
		return err
	}
	db.listening.Store(true)
	for {
		note, err := conn.WaitForNotification(ctx)
		if err != nil {
			return err
		}
		if words := strings.Fields(note.Payload); len(words) >= 2 {
			db.deliver(words[0], words[1], words[2:])
		}
	}
}
