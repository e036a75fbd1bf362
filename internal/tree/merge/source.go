package merge

import (
	"context"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// entry is a node of the merged tree. The zero value is none.
type entry struct {
	// Node gives the attributes and, unless there is data, the content.
	tree.Node
	data     []byte
	xattrsOf tree.Node
}

func entryOf(n tree.Node) entry { return entry{Node: n, xattrsOf: n} }

func (e entry) holding(data []byte) entry {
	e.data, e.Size, e.Used, e.Nlink = append([]byte{}, data...), int64(len(data)), int64(len(data)), 1
	e.Mtime = time.Now() // or make would take what was built from our file for fresh
	return e
}

// source is the wanted entries and their directories, as a tree.
type source struct {
	tree.MadeUp
	// entries[i] has the ID i+1.
	entries []entry
	paths   []string
	ids     map[string]backends.ID
}

// plan compares ours with the merged tree, at the wanted paths alone.
func (m *merger) plan() {
	s := &source{MadeUp: tree.NewMadeUp("merge", syscall.EROFS), ids: map[string]backends.ID{}}
	names := map[string][]string{}
	var add func(path string)
	add = func(path string) {
		if s.ids[path] != 0 {
			return
		}
		if dir, name := tree.Split(path); path != "/" {
			add(dir)
			names[dir] = append(names[dir], name)
		}
		e := m.final(path)
		if e.Backend != m.Theirs { // whose inode numbers alone tell links
			e.Nlink = 1
		}
		s.entries, s.paths = append(s.entries, e), append(s.paths, path)
		s.ids[path] = backends.ID(len(s.entries))
	}
	add("/")
	for path := range m.wanted {
		add(path)
	}
	top, err := tree.Open(m.ctx, s, "/")
	m.check("/", err)
	m.Source = s
	m.Plan, err = tree.Comparison{
		Aspects: aspects,
		Names:   func(have, _ tree.Node) ([]string, error) { return names[have.Path], nil },
	}.Plan(m.ctx, m.ours("/"), top)
	m.check("/", err)
	for i, c := range m.Plan.Changes {
		// The merge was worked out from what was read first.
		if c.Old.Mode != 0 && !tree.StampOf(m.ours(c.Path).Attr).Matches(tree.StampOf(c.Old)) || c.Old.Mode == 0 && m.ours(c.Path).Mode.Type() == c.New.Mode.Type() {
			m.check(c.Path, tree.ErrConflict)
		}
		m.Plan.Changes[i].Anew = c.Old.Nlink > 1 && !c.Old.Mode.IsDir()
	}
	m.orderForGit()
}

func (s *source) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	id := s.ids[tree.Join(s.paths[dir-1], name)]
	if id == 0 || !s.entries[id-1].Exists() {
		return backends.Attr{}, syscall.ENOENT
	}
	return s.Stat(ctx, id)
}

func (s *source) Stat(_ context.Context, id backends.ID) (backends.Attr, error) {
	attr := s.entries[id-1].Attr
	attr.ID = id
	return attr, nil
}

func (s *source) List(_ context.Context, dir backends.ID) (entries []backends.Entry, _ error) {
	for i, path := range s.paths[1:] {
		if parent, name := tree.Split(path); parent == s.paths[dir-1] && s.entries[i+1].Exists() {
			entries = append(entries, backends.Entry{Name: name, Ino: s.entries[i+1].Ino, Type: s.entries[i+1].Mode.Type()})
		}
	}
	return entries, nil
}

func (s *source) Readlink(ctx context.Context, id backends.ID) (string, error) {
	e := s.entries[id-1]
	return e.Backend.Readlink(ctx, e.ID)
}

func (s *source) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	e := s.entries[id-1]
	if e.data == nil {
		return e.Backend.ReadAt(ctx, e.ID, p, off)
	}
	return copy(p, e.data[min(off, e.Size):]), nil
}

func (s *source) NextData(ctx context.Context, id backends.ID, off int64) (start, end int64, err error) {
	switch e := s.entries[id-1]; {
	case e.data == nil:
		return tree.NextData(ctx, e.Backend, e.ID, off)
	case off < e.Size:
		return off, e.Size, nil
	}
	return 0, 0, syscall.ENXIO
}

func (s *source) Xattrs(ctx context.Context, id backends.ID) (map[string]string, error) {
	if n := s.entries[id-1].xattrsOf; n.Exists() {
		return n.Xattrs(ctx)
	}
	return nil, nil
}
