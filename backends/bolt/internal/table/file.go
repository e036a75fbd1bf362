// Package table keeps checksummed records, ordered by key, in a bbolt file.
//
// bbolt writes the file, and this package reads it. bbolt trusts its pages: one
// flipped bit can make it skip a key, return a stale value or overflow the
// stack. The reader here checks every step and answers [ErrDamaged] instead. It
// also needs no transaction, so readers share no lock with a commit.
package table

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
)

const (
	// The one bucket is named by bucketPrefix and the format, sealed as a key is.
	bucketPrefix = "deepmount/"
	format       = 1

	// lockWait lets a process that was just killed, or is unmounting, let go.
	lockWait = 2 * time.Second
	minMap   = 1 << 30
)

var bucketName = sealKey(nil, []byte(bucketPrefix+strconv.Itoa(format)))

// File is an open table. Of its methods, Size, Room, DiskFree, Deleted and
// IsAt may be called at any time, and the others one at a time.
type File struct {
	file *os.File
	size atomic.Int64
	// maps holds every mapping made, since older snapshots use the older ones.
	maps [][]byte
	snap *Snapshot

	db *bbolt.DB
	// wedged is true if bbolt panicked, and so may hold its locks for good.
	wedged bool
	// unwritable is why there can be no more commits, if so.
	unwritable error
	committed  bool
}

// Open locks the table at path. A file that is missing or empty becomes a table
// with the given records. A file that is refused is left as it was.
func Open(path string, initial []Change) (*File, error) {
	file, err := lock(path)
	if err != nil {
		return nil, err
	}
	f := &File{file: file}
	if err := f.start(initial); err != nil {
		return nil, errors.Join(err, f.release())
	}
	return f, nil
}

func lock(path string) (*os.File, error) {
	for deadline := time.Now().Add(lockWait); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return nil, backends.Errorf(syscall.EINVAL, "it is not a regular file; name a file, such as %s", filepath.Join(filepath.Dir(path), "store.db"))
		}
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return nil, err
		}
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		// A compaction may have put another file at the path meanwhile.
		if err == nil && isAt(file, path) {
			return file, nil
		}
		_ = file.Close()
		if err != nil && !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, fmt.Errorf("it cannot be locked: %w; keep it on a local filesystem", err)
		}
	}
	return nil, backends.Errorf(syscall.EBUSY, "it is in use by another mount, route or command; unmount that first (`deepmount status` lists the mounts), or name another file")
}

// Deleted reports whether the file has no name left.
func (f *File) Deleted() bool {
	info, err := f.file.Stat()
	return err == nil && info.Sys().(*syscall.Stat_t).Nlink == 0
}

// IsAt reports whether path leads to the file.
func (f *File) IsAt(path string) bool { return isAt(f.file, path) }

func isAt(file *os.File, path string) bool {
	opened, err1 := file.Stat()
	named, err2 := os.Stat(path)
	return err1 == nil && err2 == nil && os.SameFile(opened, named)
}

var (
	errForeign = backends.Errorf(syscall.EINVAL, "it is not a deepmount store; name a store, or a new file")
	errBlank   = errors.New("the file holds nothing")
)

func (f *File) start(initial []Change) error {
	err := f.load()
	switch {
	case errors.Is(err, errBlank):
		err = f.create(initial)
		if err != nil {
			err = errors.Join(err, f.file.Truncate(0))
		}
		return err
	case errors.Is(err, ErrDamaged):
		return fmt.Errorf("%w; restore it from a backup", err)
	case err != nil || f.unwritable != nil:
		return err
	}
	return f.openWriter()
}

func (f *File) create(initial []Change) error {
	if err := f.openWriter(); err != nil {
		return err
	}
	if _, err := f.Commit(initial); err != nil {
		return err
	}
	return SyncDir(f.file.Name())
}

// SyncDir makes the name of the file at path durable.
func SyncDir(path string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (f *File) openWriter() (err error) {
	defer guard(&err, debug.SetPanicOnFault(true))
	f.db, err = bbolt.Open(f.file.Name(), 0, &bbolt.Options{
		PageSize: PageSize, InitialMmapSize: minMap, NoGrowSync: true, NoStatistics: true,
		// First fit keeps long runs of pages whole, and the end of the file spare.
		FreelistType: bbolt.FreelistArrayType,
		// A duplicate shares the lock.
		OpenFile: func(name string, _ int, _ os.FileMode) (*os.File, error) {
			fd, err := unix.FcntlInt(f.file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
			if err != nil {
				return nil, err
			}
			return os.NewFile(uintptr(fd), name), nil
		},
	})
	return err
}

// readMeta returns the newer of the valid meta pages, as bbolt chooses it.
func (f *File) readMeta() (meta, error) {
	info, err := f.file.Stat()
	if err != nil {
		return meta{}, err
	}
	f.size.Store(info.Size())
	var head [PageSize + 128]byte
	if _, err := f.file.ReadAt(head[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return meta{}, err
	}
	m, ok := parseMeta(head[:])
	if other, otherOK := parseMeta(head[PageSize:]); otherOK && (!ok || other.txid > m.txid) {
		m, ok = other, true
	}
	switch {
	case info.Sys().(*syscall.Stat_t).Nlink == 0:
		return m, syscall.ENOENT
	case info.Size() == 0:
		return m, errBlank
	case !ok || m.pageSize != PageSize:
		return m, errForeign
	case m.pages > uint64(info.Size())/PageSize:
		return m, backends.Errorf(syscall.EIO, "it is truncated: %d bytes of %d are there; copy it again, or restore it from a backup", info.Size(), m.pages*PageSize)
	case m.txid < 2: // bbolt has set it up, and nothing was ever committed
		return m, errBlank
	}
	return m, nil
}

// load makes a snapshot of the last commit.
func (f *File) load() (err error) {
	m, err := f.readMeta()
	if err != nil {
		return err
	}
	size := int(m.pages) * PageSize
	if len(f.maps) == 0 || len(f.maps[len(f.maps)-1]) < size {
		data, err := unix.Mmap(int(f.file.Fd()), 0, max(minMap, 2*size), unix.PROT_READ, unix.MAP_SHARED)
		if err != nil {
			return fmt.Errorf("mapping it: %w", err)
		}
		f.maps = append(f.maps, data)
	}
	s := &Snapshot{file: f.file, data: f.maps[len(f.maps)-1][:size:size], meta: m}
	if err := s.findRoot(); err != nil {
		return err
	}
	f.snap, f.unwritable = s, s.loadFreelist()
	return nil
}

func (s *Snapshot) loadFreelist() (err error) {
	defer guard(&err, debug.SetPanicOnFault(true))
	s.free = parseFreelist(s.rawPage(s.meta.freelist), s.meta.pages)
	return nil
}

func (s *Snapshot) findRoot() (err error) {
	defer guard(&err, debug.SetPanicOnFault(true))
	top := s.page(s.meta.root)
	if !top.isLeaf() || top.count() != 1 || !bytes.HasPrefix(top.key(0), []byte(bucketPrefix)) {
		return errForeign
	}
	top.checkLayout()
	if name := top.key(0); !keyIntact(name) || !top.isBucket(0) {
		return Damaged("its format cannot be read")
	} else if !bytes.Equal(name, bucketName) {
		return backends.Errorf(syscall.ENOTSUP, "it has format %s, and this deepmount reads up to format %d; upgrade deepmount",
			name[len(bucketPrefix):len(name)-keySumSize], format)
	}
	bucket := top.value(0)
	if id := native.Uint64(bucket); id != 0 {
		s.root = s.page(id)
		return nil
	}
	s.root = page(bucket[bucketSize:len(bucket):len(bucket)]) // a small bucket lies inline
	s.root.checkCount()
	return nil
}

// Snapshot returns the last commit.
func (f *File) Snapshot() *Snapshot { return f.snap }

// Unwritable returns why no commit can succeed any more, or nil.
func (f *File) Unwritable() error { return f.unwritable }

// Seal commits nothing, so that both meta pages name the same records. Damage
// to the newer one would otherwise undo the last commit unnoticed.
func (f *File) Seal() error {
	if !f.committed || f.unwritable != nil {
		return nil
	}
	_, err := f.Commit(nil)
	f.committed = false
	return err
}

// Close seals the file, if there is room to, and unlocks it.
func (f *File) Close() error {
	err := f.Seal()
	if IsFull(err) {
		err = nil
	}
	return errors.Join(err, f.release())
}

func (f *File) release() error {
	var errs []error
	for _, data := range f.maps {
		errs = append(errs, unix.Munmap(data))
	}
	if f.wedged {
		errs = append(errs, unix.Flock(int(f.file.Fd()), unix.LOCK_UN))
	} else if f.db != nil {
		errs = append(errs, f.db.Close())
	}
	return errors.Join(append(errs, f.file.Close())...)
}
