// Package bolt is a backend that keeps everything in one bbolt file.
//
// A call changes records in a batch in memory, and reads through that batch and
// the one being committed to the last commit. Batches are committed whole and in
// order, so a crash leaves the state after some prefix of the calls.
package bolt

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt/internal/table"
)

// Options configure a bolt backend.
type Options struct {
	// MaxSize is how large the file may grow, in bytes and at least 1 MiB; beyond
	// it, calls fail with ENOSPC. Zero leaves the limit to the disk.
	MaxSize int64
}

const minMaxSize = 1 << 20

type store struct {
	path    string
	maxSize int64
	refs    refs
	// identity and generation are as last stored. See generation.go.
	identity, generation atomic.Uint64

	// committer is held to write to the file. It ranks above mu, and guards these.
	committer sync.Mutex
	stored    totals
	stuck     map[contentID]bool // trash that is too damaged to sweep
	commits   int
	closed    bool
	onCommit  func(take func() (from, to uint64))

	// mu is held by every call, for reading or for writing, and never while the
	// file is written or synced. It guards the rest.
	mu      sync.RWMutex
	file    *table.File
	snap    *table.Snapshot
	frozen  *batch // being committed; it does not change
	pending *batch
	timer   *time.Timer
	due     urgency
	purpose table.Purpose // ToChange while a change runs
	scratch inode         // the node of the running update, which would otherwise be garbage
	// orphans are the referenced nodes with no name. A crash ends them, so they
	// have no record, and their content is in the trash already.
	orphans map[backends.ID]*inode
	// held is the trash that may not be swept yet: of orphans, and of drafts.
	held map[contentID]int64
	// totals is as of the last call. Its trash leaves out what is held.
	totals totals
	// spare is how far the file can grow with no thought for space.
	spare int64
	// failure is why the last commit failed. If broken, none will succeed again.
	failure error
	broken  bool
}

var (
	_ backends.Backend  = (*store)(nil)
	_ backends.Sparse   = (*store)(nil)
	_ backends.Reporter = (*store)(nil)
)

// Open opens the store at path, and creates it if the file is missing or empty.
// It refuses a file that is in use, is not a store, is truncated or has a newer
// format, and leaves that file unchanged.
func Open(path string, opts Options) (backends.Backend, error) {
	s, err := open(path, opts)
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", path, err)
	}
	return s, nil
}

func open(path string, opts Options) (*store, error) {
	if opts.MaxSize != 0 && opts.MaxSize < minMaxSize {
		return nil, backends.Errorf(syscall.EINVAL, "a max-size of %d bytes is too small; give at least 1MiB", opts.MaxSize)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	root := newInode(backends.Node{Mode: backends.TypeDir | 0o755, UID: uint32(os.Getuid()), GID: uint32(os.Getgid())})
	root.target = encodeGeneration(newVersion(), newVersion())
	file, err := table.Open(path, []table.Change{
		{Key: nodeKey(nil, backends.Root), Value: root.encode(nil)},
		{Key: totalsKey(nil), Value: totals{nextID: backends.Root + 1, nodes: 1}.encode(nil)},
	})
	if err != nil {
		return nil, err
	}
	s := &store{
		path: path, maxSize: opts.MaxSize, refs: refs{counts: map[backends.ID]uint64{}},
		stuck: map[contentID]bool{}, orphans: map[backends.ID]*inode{}, held: map[contentID]int64{},
	}
	s.use(file)
	s.loadGeneration()
	return s, nil
}

// use starts on a file. One whose bookkeeping is damaged can still be read.
func (s *store) use(file *table.File) {
	s.file, s.snap = file, file.Snapshot()
	value, err := s.snap.Get(totalsKey(nil), nil, table.ToChange)
	if err == nil {
		s.stored, err = decodeTotals(value)
	}
	s.totals, s.frozen, s.pending = s.stored, noBatch, newBatch(s.stored.nextID)
	s.failure, s.broken = nil, false
	err = errors.Join(err, file.Unwritable())
	if err != nil {
		s.failure = fmt.Errorf("%s cannot be changed: %w; unmount it and run `deepmount compact bolt:%[1]s`", s.path, err)
		s.broken, s.pending = true, newBatch(backends.MaxID) // so that every ID counts as stored
	}
}

func (s *store) Info() backends.Info { return backends.Info{Kind: "bolt", Persistent: true} }

func (s *store) Report() backends.Report {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var r backends.Report
	files := map[backends.ID]bool{}
	for _, b := range s.batches() {
		for id, n := range b.nodes {
			if n != nil && n.mode.IsFile() {
				files[id] = true
			}
		}
		for _, chunks := range b.chunks {
			for _, data := range chunks {
				r.PendingBytes += int64(len(data))
			}
		}
	}
	r.PendingFiles = len(files)
	if err := cmp.Or(s.failure, s.checkPlace()); err != nil {
		r.Error = err.Error()
	}
	return r
}

func (s *store) Close() error {
	s.committer.Lock()
	defer s.committer.Unlock()
	if s.closed {
		return nil
	}
	err := s.commit()
	if err != nil {
		err = fmt.Errorf("changes to %d files are lost: %w", s.Report().PendingFiles, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.timer != nil {
		s.timer.Stop()
	}
	return errors.Join(err, s.file.Close())
}
