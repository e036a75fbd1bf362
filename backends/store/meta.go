package store

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/wholefile"
)

// metaFormat is the version of [meta] that is written, and the newest read.
const metaFormat = 1

const (
	defaultFile = backends.TypeFile | 0o644
	defaultDir  = backends.TypeDir | 0o755
)

// meta holds what a stock value has no room for: directories, symlinks, special
// files, and the attributes of a file that is not a plain 0644 one.
type meta struct {
	Format int               `json:"deepmount"`
	Mode   octal             `json:"mode"`
	Target string            `json:"target,omitempty"`
	Rdev   uint32            `json:"rdev,omitempty"`
	Owner  *owner            `json:"owner,omitempty"`
	Mtime  *instant          `json:"mtime,omitempty"`
	Atime  *instant          `json:"atime,omitempty"`
	Xattrs map[string][]byte `json:"xattrs,omitempty"`
	// A stock writer leaves this item alone. So it counts only for the file with
	// this created_at, and its Mtime only while the file has this modified_at.
	Created  string `json:"file_created,omitempty"`
	Modified string `json:"file_modified,omitempty"`
}

type owner struct {
	UID uint32 `json:"uid"`
	GID uint32 `json:"gid"`
}

// octal is a mode that is written as ls and git write it.
type octal backends.Mode

func (o octal) MarshalText() ([]byte, error) { return strconv.AppendUint(nil, uint64(o), 8), nil }

func (o *octal) UnmarshalText(text []byte) error {
	mode, err := strconv.ParseUint(string(text), 8, 16)
	*o = octal(mode)
	return err
}

// instant is seconds and nanoseconds since 1970.
type instant [2]int64

func newInstant(t time.Time) *instant {
	if t.IsZero() {
		return nil
	}
	return &instant{t.Unix(), int64(t.Nanosecond())}
}

func (i *instant) time() time.Time {
	if i == nil {
		return time.Time{}
	}
	return time.Unix(i[0], i[1])
}

// decodeMeta returns the head of a metadata item.
func decodeMeta(a address, value []byte) (*head, error) {
	var m meta
	var version struct {
		Format int `json:"deepmount"`
	}
	if json.Unmarshal(value, &version) == nil && version.Format > metaFormat {
		return nil, fmt.Errorf("the item %q in namespace %s has format %d, and this deepmount reads up to %d; upgrade deepmount",
			a.key, a.namespace, version.Format, metaFormat)
	}
	if json.Unmarshal(value, &m) == nil && m.Format > 0 && m.mode().Type() != 0 {
		return &head{meta: &m}, nil
	}
	return &head{foreign: true}, nil
}

func (m *meta) mode() backends.Mode { return backends.Mode(m.Mode) }

// newMeta returns the metadata for an entry, or nil for a file that needs none.
// file is that file's head.
func newMeta(e wholefile.Entry, file *head) *meta {
	m := &meta{
		Format: metaFormat, Mode: octal(e.Mode), Target: escape(e.Target), Rdev: e.Rdev, Owner: (*owner)(e.Owner),
		Mtime: newInstant(e.Mtime), Atime: newInstant(e.Atime), Xattrs: map[string][]byte{},
	}
	for name, value := range e.Xattrs {
		m.Xattrs[escape(name)] = []byte(value)
	}
	if e.Mode.IsFile() {
		if e.Mode == defaultFile && e.Owner == nil && e.Atime.IsZero() && len(e.Xattrs) == 0 && e.Mtime.Equal(file.mtime) {
			return nil
		}
		m.Created, m.Modified = file.created, file.modified
	}
	return m
}

func (m *meta) entry(path string) wholefile.Entry {
	e := wholefile.Entry{
		Path: path, Mode: m.mode(), Target: unescape(m.Target), Rdev: m.Rdev, Owner: (*wholefile.Owner)(m.Owner),
		Mtime: m.Mtime.time(), Atime: m.Atime.time(), Version: nodeVersion(m.mode(), m.Target),
	}
	if len(m.Xattrs) > 0 {
		e.Xattrs = map[string]string{}
		for name, value := range m.Xattrs {
			e.Xattrs[unescape(name)] = string(value)
		}
	}
	return e
}

// nodeVersion is the version of what is not a regular file.
func nodeVersion(mode backends.Mode, target string) string {
	return strconv.Itoa(int(mode.Type())) + ":" + target
}

// pair is what the store has for one path. Either item may be nil.
type pair struct{ file, meta *item }

// described returns the metadata, if it is valid.
func (p pair) described() *meta {
	if p.meta == nil {
		return nil
	}
	return p.meta.meta
}

func (p pair) isDir() bool { return p.described() != nil && p.described().mode().IsDir() }

// exists reports whether the pair by itself puts a node at its path.
func (p pair) exists() bool {
	return p.file.isFile() || p.described() != nil && !p.described().mode().IsFile()
}

// entry returns the node at path. A directory hides a file, and a file any other
// type. parent says that there are nodes below. A file's head must be at hand.
func (p pair) entry(path string, parent bool) (e wholefile.Entry, ok bool) {
	m := p.described()
	switch {
	case p.isDir():
		return m.entry(path), true
	case parent:
		return wholefile.Entry{Path: path, Mode: defaultDir, Version: nodeVersion(defaultDir, ""), Implicit: path != "/"}, true
	case !p.exists():
		return e, false
	case !p.file.isFile():
		return m.entry(path), true
	}
	e = wholefile.Entry{Path: path, Mode: defaultFile, Mtime: p.file.mtime}
	if m != nil && m.mode().IsFile() && m.Created == p.file.created {
		e = m.entry(path)
		if m.Modified != p.file.modified {
			e.Mtime = p.file.mtime
		}
	}
	e.Size, e.Version = p.file.size, p.file.version
	return e, true
}
