package disk

import (
	"context"
	"errors"
	"io"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// draft is content under a temporary name, on its way to a real one.
type draft struct {
	at   target // with a directory descriptor of its own
	fd   int
	size int64
	// published is true once the name and fd belong to a node.
	published bool
}

func newDraft(dir int) (*draft, error) {
	dir, err := dupFD(dir)
	if err != nil {
		return nil, err
	}
	d := &draft{at: target{dir, tree.TempName()}}
	d.fd, err = createAt(d.at, 0o600)
	if err != nil {
		closeFD(dir)
		return nil, err
	}
	return d, nil
}

func (d *draft) fill(content io.Reader) (err error) {
	d.size, err = descriptor(d.fd).fill(0, content)
	return err
}

func (d *draft) discard() {
	if !d.published {
		_ = unlinkAt(d.at, false) // a leftover is hidden, and swept up later
		closeFD(d.fd)
	}
	closeFD(d.at.fd)
}

// createWhole creates a file that appears with all of its content.
func (s *store) createWhole(dir backends.ID, name string, spec backends.Node) (backends.Attr, error) {
	d, err := s.draftFor(dir, name, spec)
	if err != nil {
		return backends.Attr{}, err
	}
	defer d.discard()
	if err := d.fill(spec.Content); err != nil {
		return backends.Attr{}, err
	}
	if d.size > 0 {
		if err := fsync(d.fd); err != nil {
			return backends.Attr{}, err
		}
	}
	s.step("drafted")
	s.lock()
	defer s.unlock()
	at, t, err := s.entry(dir, name)
	if err != nil {
		return backends.Attr{}, err
	}
	made := target{fd: d.fd}
	if spec.Mode&(syscall.S_ISUID|syscall.S_ISGID) != 0 { // writing has cleared them
		if _, err := s.setOwnerAndMode(made, spec); err != nil {
			return backends.Attr{}, err
		}
	}
	if err := renameAt(d.at, t, backends.RenameNoReplace); err != nil {
		return backends.Attr{}, err
	}
	st, err := s.stat(made)
	if err != nil {
		return backends.Attr{}, err
	}
	d.published = true
	attr := s.created(at, made, st)
	s.byID.Get(attr.ID).extra().renamed = true
	return attr, nil
}

// draftFor starts a new file, unless its name is taken.
func (s *store) draftFor(dir backends.ID, name string, spec backends.Node) (*draft, error) {
	s.lock()
	defer s.unlock()
	at, t, err := s.entry(dir, name)
	if err != nil {
		return nil, err
	}
	if _, err := s.find(at, t); err == nil {
		return nil, syscall.EEXIST
	}
	d, err := newDraft(t.fd)
	if err != nil {
		return nil, err
	}
	if _, err := s.setOwnerAndMode(target{fd: d.fd}, spec); err != nil {
		d.discard()
		return nil, err
	}
	return d, nil
}

// errInPlace means that another file cannot stand in for the one being replaced.
var errInPlace = errors.New("the file must be overwritten in place")

// Replace renames a new file over the old one. Where that would part it from
// its other names or its owner, it overwrites the file, under a journal.
func (s *store) Replace(_ context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	n, err := s.file(id)
	if err != nil {
		return backends.Attr{}, err
	}
	d, err := s.draftBeside(n)
	if err != nil {
		return backends.Attr{}, err
	}
	defer d.discard()
	if err := d.fill(content); err != nil {
		return backends.Attr{}, err
	}
	if err := fsync(d.fd); err != nil {
		return backends.Attr{}, err
	}
	s.step("drafted")
	n.mu.Lock()
	defer n.mu.Unlock()
	err = s.swap(n, d, version)
	if errors.Is(err, errInPlace) {
		err = s.overwrite(n, d)
	}
	if err != nil {
		return backends.Attr{}, err
	}
	s.lock()
	defer s.unlock()
	return s.attr(n)
}

// draftBeside starts a file in n's directory or, failing that, in the root. It
// has n's attributes before it is synced, so that a crash keeps those too.
func (s *store) draftBeside(n *node) (*draft, error) {
	s.lock()
	defer s.unlock()
	if t, st, err := s.named(n); err == nil {
		if d, err := newDraft(t.fd); err == nil {
			d.copyAttrs(t, st)
			return d, nil
		}
	}
	root, err := s.rootDir()
	if err != nil {
		return nil, err
	}
	return newDraft(root)
}

// copyAttrs gives the draft a file's owner, xattrs and mode, and reports whether it could.
func (d *draft) copyAttrs(t target, st status) bool {
	self := target{fd: d.fd}
	own, err := statAt(self)
	if err == nil && (own.UID != st.UID || own.GID != st.GID) {
		err = chownAt(self, int(st.UID), int(st.GID))
	}
	if err != nil {
		return false
	}
	want, wantErr := xattrsAt(t)
	have, haveErr := xattrsAt(self)
	err = errors.Join(wantErr, haveErr)
	for name := range have {
		if _, ok := want[name]; !ok {
			err = errors.Join(err, setXattrAt(self, name, nil))
		}
	}
	for name, value := range want {
		if old, ok := have[name]; !ok || old != value {
			err = errors.Join(err, setXattrAt(self, name, append([]byte{}, value...)))
		}
	}
	return err == nil && (own.Mode == st.Mode || chmodAt(self, st.Mode.Perm()) == nil)
}

// swap checks the version and puts the draft in n's place.
func (s *store) swap(n *node, d *draft, version uint64) error {
	s.lock()
	defer s.unlock()
	s.latest.node = nil // an edit must not be lost even to a change that raises no event
	named := n.parent != nil
	t, st, err := s.named(n)
	attr, attrErr := s.attr(n)
	switch {
	// Someone else has saved over the file, and the caller's edit would be lost.
	case version != backends.AnyVersion && (errors.Is(attrErr, syscall.ESTALE) || named && n.parent == nil):
		return backends.ErrChanged
	case attrErr != nil:
		return attrErr
	case version != backends.AnyVersion && version != attr.Version:
		return backends.ErrChanged
	case err != nil, n.parent == nil, st.Nlink > 1:
		return errInPlace
	}
	if copied := d.copyAttrs(t, st); !copied {
		return errInPlace
	}
	if err := renameAt(d.at, t, backends.RenameReplace); err != nil {
		return errInPlace
	}
	st, err = s.stat(target{fd: d.fd})
	if err != nil {
		return err
	}
	d.published = true
	s.byIno.Remove(n.ino, n)
	n.ino, n.born = st.Ino, st.born
	s.byIno.Put(n.ino, n)
	n.extra().renamed = true
	s.bumpVersion(n)
	s.changed(n, d.fd)
	if n.handle != nil {
		n.handle.writable = false // nothing written to it matters now
	}
	s.closeHandle(n)
	s.setHandle(n, &handle{fd: d.fd, writable: true})
	s.skipEvents(&ownChange{at: n.link, kinds: appeared})
	return nil
}
