// Package disk is a backend that keeps ordinary files in a directory, which
// others may read and change at the same time.
//
// Every system call names one entry relative to a directory descriptor and
// follows no symlink, so nothing outside the directory can be reached.
// Attributes are not cached beyond the request at hand, since not every change
// raises an event.
package disk

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/pace"
	"github.com/deepmount/deepmount/internal/tree"
)

// Lock order: syncing, a node's mu, naming, mu.
type store struct {
	limits limits
	uid    uint32
	rootFD int // its number stays when the directory is replaced
	// hasBirthTimes is true if a file's birth time never changes, and so tells it
	// from a later file with the same inode number.
	hasBirthTimes bool
	// shared is true if other machines can change the root's filesystem.
	shared bool
	queue  *queue // nil if changes cannot be watched
	// step is told each stage of a change that has several, for tests.
	step func(stage string)

	forgotten *pace.Queue[forget]

	syncing sync.Mutex   // one Sync of everything at a time
	naming  sync.RWMutex // held exclusively while a journal relies on a path

	// mu guards the fields below and those of all nodes and handles. It is held
	// over calls on names and attributes, never while content moves or is synced.
	mu             sync.Mutex
	root           *node
	place          place
	byID           tree.IDMap[backends.ID, node]
	byIno          tree.IDMap[uint64, node]
	byWatch        index[int32]
	lastID         backends.ID
	lastGeneration uint32
	epoch          uint64            // counts the times that events were lost
	devices        map[uint64]uint64 // numbered in the order met
	files, dirs    list.List         // of nodes with a handle, latest first
	orphans        int
	toClose        []int                         // descriptors to close once mu is free
	written        []writtenFile                 // descriptors to close before mu is free
	counted        struct{ cached, orphans int } // its part of inUse
	idleTimer      *time.Timer
	latest         latest
	lastUnwatched  time.Time // when attributes last went out with a TTL
	ownChanges     []*ownChange
	listeners      []func(backends.Change)
	work           workDir
	unsynced       map[uint64]int // a descriptor on each device that was changed
	lost           error          // of a write that failed when its file was closed
	closed         bool
}

var (
	_ backends.Backend  = (*store)(nil)
	_ backends.Watcher  = (*store)(nil)
	_ backends.Sparse   = (*store)(nil)
	_ backends.Reporter = (*store)(nil)
)

// Open returns a backend on a directory that exists. It first completes any
// replacement of a file that a crash cut short.
func Open(dir string) (backends.Backend, error) {
	s, err := open(dir, defaultLimits())
	if err != nil {
		return nil, fmt.Errorf("cannot use the directory %s: %w", dir, err)
	}
	return s, nil
}

func open(dir string, l limits) (*store, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, backends.Errno(err)
	}
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	s := &store{
		limits: l, uid: uint32(os.Geteuid()), rootFD: fd, hasBirthTimes: keepsBirthTimes(fd), shared: isShared(fd), step: func(string) {},
		lastGeneration: rand.Uint32() >> 1, devices: map[uint64]uint64{}, unsynced: map[uint64]int{},
	}
	s.forgotten = pace.NewQueue[forget](forgetDelay, func() { s.later(s.applyForgets) })
	st, err := s.stat(target{fd: fd})
	if err == nil {
		err = s.recover()
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	s.root, s.place = s.newNode(st), place{path: dir, owner: st.UID}
	s.queue = newQueue()
	if s.queue != nil {
		s.watch(s.root)
		s.watchPlace()
		s.queue.start(func() {
			s.lock()
			s.unlock()
		})
	}
	return s, nil
}

// lock takes s.mu and catches up with outside changes.
func (s *store) lock() {
	s.mu.Lock()
	s.drain()
	s.checkPlace()
	if s.orphans > 0 && s.lacksOrphanRoom() {
		s.applyForgets()
	}
}

// unlock gives up s.mu. Until then, no file's descriptor is closed for room.
func (s *store) unlock() {
	s.trim(&s.files)
	for len(s.written) > 0 {
		s.closeWritten()
	}
	s.account()
	toClose := s.toClose
	s.toClose = nil
	s.mu.Unlock()
	for _, fd := range toClose {
		closeFD(fd)
	}
}

func (s *store) Info() backends.Info { return backends.Info{Kind: "disk", Persistent: true} }

func (s *store) Usage(context.Context, backends.ID) (backends.Usage, error) {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(s.rootFD, &fs); err != nil {
		return backends.Usage{}, err
	}
	block := uint64(fs.Bsize)
	return backends.Usage{
		Used: (fs.Blocks - fs.Bfree) * block, Free: fs.Bavail * block,
		Nodes: fs.Files - fs.Ffree, FreeNodes: fs.Ffree,
	}, nil
}

func (s *store) Close() error {
	if s.queue != nil {
		s.queue.stop()
	}
	s.mu.Lock()
	s.closed, s.listeners = true, nil
	if s.idleTimer != nil {
		s.idleTimer.Stop()
	}
	if s.place.timer != nil {
		s.place.timer.Stop()
	}
	for _, n := range s.byID.All() {
		s.closeHandle(n)
		s.unpark(n)
	}
	if s.work.reserved {
		s.releaseWork()
	}
	s.unlock()
	if s.queue != nil {
		s.queue.close()
	}
	return errors.Join(s.syncAll(), unix.Close(s.rootFD))
}
