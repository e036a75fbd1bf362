package disk

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// A journal is the new content of a file that is being overwritten in place,
// after a line that gives the format's version and the file's path. Its name
// ends in the file's inode number. It is whole and synced before it gets that
// name, and the file is not touched before then; it goes once the file is synced.
const (
	journalPrefix  = "replace-"
	journalVersion = 1
	journalHeader  = "deepmount journal %d %q\n"

	// journalLife is how long after a journal a write to its file can be ours.
	// A later one was made after the crash, and must not be undone.
	journalLife = 10 * time.Minute
)

func journalName(st status) string { return journalPrefix + strconv.FormatUint(st.Ino, 10) }

// pathOf is where n is below the root, or empty if that is not known.
func (s *store) pathOf(n *node) string {
	path := ""
	for ; n.parent != nil; n = n.parent {
		path = "/" + n.name + path
	}
	if n != s.root {
		return ""
	}
	return strings.TrimPrefix(path, "/")
}

// overwrite copies a draft into n, whose lock is held.
func (s *store) overwrite(n *node, d *draft) error {
	s.naming.Lock()
	defer s.naming.Unlock()
	s.lock()
	path := s.pathOf(n)
	_, err := s.openFile(n, true)
	var st status
	if err == nil {
		st, err = s.status(n)
	}
	if err == nil && path != "" {
		err = s.holdWork()
	}
	if err != nil {
		s.unlock()
		return err
	}
	n.extra().last = &st
	work := s.work.fd
	s.unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.bumpVersion(n)
		n.rare.last = nil
		if path != "" {
			s.releaseWork()
		}
	}()
	return s.using(n, true, func(fd int) error {
		if !descriptor(d.fd).hasHoles(0, d.size) {
			if err := tryReserve(fd, 0, d.size); err != nil {
				return err
			}
		}
		if path == "" { // nothing would find it after a crash
			return copyOver(fd, section{descriptor(d.fd), 0, d.size})
		}
		return s.journaled(target{work, journalName(st)}, path, d, fd)
	})
}

func (s *store) journaled(journal target, path string, content *draft, fd int) error {
	d, err := newDraft(journal.fd)
	if err != nil {
		return err
	}
	defer d.discard()
	header := fmt.Appendf(nil, journalHeader, journalVersion, path)
	_, headerErr := descriptor(d.fd).WriteAt(header, 0)
	_, contentErr := descriptor(d.fd).fill(int64(len(header)), descriptor(content.fd).content(content.size))
	if err := errors.Join(headerErr, contentErr, fsync(d.fd)); err != nil {
		return err
	}
	if err := renameAt(d.at, journal, backends.RenameReplace); err != nil {
		return err
	}
	if err := errors.Join(fsync(journal.fd), fsync(s.rootFD)); err != nil {
		return errors.Join(err, unlinkAt(journal, false))
	}
	s.step("journaled")
	if err := copyOver(fd, section{descriptor(content.fd), 0, content.size}); err != nil {
		return fmt.Errorf("%s is half written, and the next mount will complete it: %w", path, err)
	}
	s.step("overwritten")
	return errors.Join(unlinkAt(journal, false), fsync(journal.fd))
}

// section is the end of an open file.
type section struct {
	descriptor
	start, end int64
}

func copyOver(fd int, from section) error {
	// Old bytes must not show through the holes.
	if from.hasHoles(from.start, from.end) {
		if err := unix.Ftruncate(fd, 0); err != nil {
			return err
		}
	}
	content := from.content(from.end)
	_, _ = content.Seek(from.start, io.SeekStart) // cannot fail
	if _, err := descriptor(fd).fill(0, content); err != nil {
		return err
	}
	return fsync(fd)
}

// replay completes a journal's replacement, unless its file has since been
// removed or changed.
func (s *store) replay(name string) error {
	journal, err := openAt(target{s.work.fd, name}, unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer closeFD(journal)
	written, err := statAt(target{fd: journal})
	if err != nil {
		return err
	}
	path, length, err := readHeader(descriptor(journal).content(written.Size))
	if err != nil {
		return fmt.Errorf("%s/%s: %w", workName, name, err)
	}
	t, err := walk(target{s.rootFD, "."}, path)
	if err == nil {
		defer closeFD(t.fd)
		var st status
		st, err = s.stat(t)
		if err == nil && journalName(st) == name && st.Mode.IsFile() && st.Mtime.Sub(written.Mtime) < journalLife {
			err = overwriteAt(t, st, section{descriptor(journal), int64(length), written.Size})
		}
	}
	if err == nil || errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP) {
		return nil
	}
	return fmt.Errorf("cannot complete the interrupted write of %s: %w", path, err)
}

func readHeader(journal io.Reader) (path string, length int, err error) {
	line, err := bufio.NewReader(journal).ReadString('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return "", 0, err
	}
	var version int
	_, err = fmt.Sscanf(line, journalHeader, &version, &path)
	switch {
	case version > journalVersion:
		return "", 0, fmt.Errorf("this journal has format %d, which is newer than this deepmount; upgrade deepmount", version)
	case err != nil:
		return "", 0, errors.New("this journal is damaged; remove it")
	}
	return path, len(line), nil
}

// walk returns the entry at a path below start, following no symlink, with a
// descriptor for the caller to close.
func walk(start target, path string) (target, error) {
	t := start
	for name := range strings.SplitSeq(path, "/") {
		fd, err := -1, tree.CheckName(name)
		if err == nil {
			fd, err = openAt(t, unix.O_DIRECTORY|searchOnly, 0)
		}
		if t != start {
			closeFD(t.fd)
		}
		if err != nil {
			return target{}, err
		}
		t = target{fd, name}
	}
	return t, nil
}

func overwriteAt(t target, st status, content section) error {
	fd, err := openAt(t, unix.O_RDWR, 0)
	if errors.Is(err, syscall.EACCES) {
		fd, err = openAsOwner(t, st)
	}
	if err != nil {
		return err
	}
	defer closeFD(fd)
	return copyOver(fd, content)
}
