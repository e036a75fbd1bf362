package wholefile

import (
	"bytes"
	"context"
	"maps"
	"path"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
)

// fake is a store in a map that compares versions, is strict about the order of
// changes, counts its calls and fails on request.
type fake struct {
	mu      sync.Mutex
	files   map[string]Match
	version int
	calls   map[string]int
	sent    int
	due     time.Time // the deadline of the last commit

	down      error            // fails every call
	loseReply bool             // the next commit is applied, and then fails
	refuse    map[string]error // fails changes by path
}

func newFake() *fake {
	return &fake{files: map[string]Match{"/": {Entry: Entry{Path: "/", Mode: backends.TypeDir | 0o755}}}, calls: map[string]int{}}
}

// with runs do while no call is in the store.
func (s *fake) with(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *fake) count(call string) (n int) {
	s.with(func() { n = s.calls[call] })
	return n
}

// write is another writer's save.
func (s *fake) write(p, content string) {
	s.with(func() {
		s.put(Entry{Path: p, Mode: backends.TypeFile | 0o644, Mtime: now()}, []byte(content))
	})
}

func (s *fake) contents() map[string]string {
	all := map[string]string{}
	s.with(func() {
		for p, m := range s.files {
			if m.Mode.IsFile() {
				all[p] = string(m.Data)
			}
		}
	})
	return all
}

func (s *fake) put(e Entry, data []byte) {
	if _, ok := s.files[path.Dir(e.Path)]; !ok {
		s.put(Entry{Path: path.Dir(e.Path), Mode: backends.TypeDir | 0o755}, nil)
	}
	s.version++
	e.Version, e.Size = strconv.Itoa(s.version), int64(len(data))
	s.files[e.Path] = Match{e, bytes.Clone(data)}
}

func (s *fake) enter(call string) (leave func()) {
	s.mu.Lock()
	s.calls[call]++
	return s.mu.Unlock
}

func (s *fake) children(dir string) (entries []Entry) {
	for p, m := range s.files {
		if path.Dir(p) == dir && p != dir {
			entries = append(entries, m.Entry)
		}
	}
	return entries
}

func (s *fake) List(_ context.Context, dirs []string) ([]Listing, error) {
	defer s.enter("List")()
	listings := make([]Listing, len(dirs))
	for i, dir := range dirs {
		if m := s.files[dir]; m.Mode.IsDir() {
			listings[i].Entries = append(s.children(dir), m.Entry)
		} else {
			listings[i].Err = syscall.ENOENT
		}
	}
	return listings, s.down
}

func (s *fake) Read(_ context.Context, p string) (Entry, []byte, error) {
	defer s.enter("Read")()
	m := s.files[p]
	if s.down == nil && !m.Mode.IsFile() {
		return Entry{}, nil, syscall.ENOENT
	}
	return m.Entry, bytes.Clone(m.Data), s.down
}

func (s *fake) ReadRange(_ context.Context, p string, off, length int64) ([]byte, error) {
	defer s.enter("ReadRange")()
	data := s.files[p].Data
	return bytes.Clone(data[min(off, int64(len(data))):min(off+length, int64(len(data)))]), s.down
}

func (s *fake) Search(_ context.Context, dir string, q backends.Query) (matches []Match, err error) {
	defer s.enter("Search")()
	for p, m := range s.files {
		if m.Mode.IsFile() && strings.HasPrefix(p, strings.TrimSuffix(dir, "/")+"/") {
			m.Data = bytes.Clone(m.Data)
			if !q.Content {
				m.Data = nil
			}
			matches = append(matches, m)
		}
	}
	return matches, s.down
}

func (s *fake) Commit(ctx context.Context, changes []Change) ([]Result, error) {
	defer s.enter("Commit")()
	s.due, _ = ctx.Deadline()
	if s.down != nil {
		return nil, s.down
	}
	results := make([]Result, len(changes))
	for i, c := range changes {
		s.sent += len(c.Data)
		results[i].Err = s.apply(c)
		results[i].Version = s.files[c.Path].Version
	}
	if s.loseReply {
		s.loseReply = false
		return nil, syscall.ECONNRESET
	}
	return results, nil
}

func (s *fake) apply(c Change) error {
	old, exists := s.files[c.Path]
	_, hasSource := s.files[c.From]
	switch {
	case s.refuse[c.Path] != nil:
		return s.refuse[c.Path]
	case c.From != "" && !hasSource, c.Op == SetAttr && !exists:
		return syscall.ENOENT
	case c.Op == Remove && !exists:
	case c.Op == SetAttr, c.Op == Put && c.Mode.IsDir() && old.Mode.IsDir():
		c.Version, c.Size = old.Version, old.Size
		s.files[c.Path] = Match{c.Entry, old.Data}
	case c.Op == Exchange:
		s.move(c.From, "/\x00")
		s.move(c.Path, c.From)
		s.move("/\x00", c.Path)
	case c.Base != old.Version:
		return backends.ErrChanged
	case len(s.children(c.Path)) > 0:
		return syscall.ENOTEMPTY
	case c.Op == Put:
		s.put(c.Entry, c.Data)
	case c.Op == Remove:
		delete(s.files, c.Path)
	default:
		s.move(c.From, c.Path)
	}
	return nil
}

func (s *fake) move(from, to string) {
	for p, m := range maps.Clone(s.files) {
		if p == from || strings.HasPrefix(p, from+"/") {
			delete(s.files, p)
			m.Path = to + p[len(from):]
			s.files[m.Path] = m
		}
	}
}

func (s *fake) Ping(context.Context) error {
	defer s.enter("Ping")()
	return s.down
}

func (s *fake) Close() error { return nil }
