// Package sift is [backends.Finder] for a local store. Reading the files where
// they lie, with no lookup and no reference, takes half the time of a walk.
package sift

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/text"
	"github.com/deepmount/deepmount/internal/tree"
)

// Dir is a directory of the store.
type Dir interface {
	List() ([]backends.Entry, error)
	Enter(backends.Entry) (Dir, error)
	// Read fills buf from the start of a file, as far as the file goes.
	Read(e backends.Entry, buf []byte) (int, error)
	Stat(backends.Entry) (backends.Attr, error)
	Close()
}

// A walk can stop at a cap and return what it has by a deadline, and a Find
// cannot. So a long search, or a word that is common, is left to a walk.
const (
	patience = time.Second
	maxFound = 500
	// bufferSize bounds the files that are read; larger ones are all returned.
	bufferSize = 256 << 10
	batchSize  = 64
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

type search struct {
	ctx     context.Context
	giveUp  context.CancelFunc
	matcher *text.Matcher
	spare   chan struct{} // holds a token for each extra goroutine
	tasks   sync.WaitGroup

	mu    sync.Mutex
	found []backends.Found
}

type folder struct {
	Dir
	path  string
	users atomic.Int32
}

// Find searches below top, and closes it. It answers ENOTSUP to whatever a walk
// does better, which includes explaining errors.
func Find(ctx context.Context, top Dir, q backends.Query) ([]backends.Found, error) {
	matcher, err := text.NewMatcher(q.Literal, false, q.IgnoreCase)
	if err != nil || q.Literal == "" {
		top.Close()
		return nil, syscall.ENOTSUP
	}
	s := &search{matcher: matcher, spare: make(chan struct{}, 2*runtime.GOMAXPROCS(0))}
	s.ctx, s.giveUp = context.WithTimeout(ctx, patience)
	defer s.giveUp()
	s.spawn(&folder{Dir: top}, s.walk)
	s.tasks.Wait()
	if s.ctx.Err() != nil {
		return nil, syscall.ENOTSUP
	}
	return s.found, nil
}

// spawn runs a task in another goroutine if there is room, and closes the
// folder after its last.
func (s *search) spawn(f *folder, task func(*folder)) {
	f.users.Add(1)
	run := func() {
		task(f)
		if left := f.users.Add(-1); left == 0 {
			f.Close()
		}
	}
	select {
	case s.spare <- struct{}{}:
		s.tasks.Go(func() { run(); <-s.spare })
	default:
		run()
	}
}

func (s *search) walk(f *folder) {
	entries, err := f.List()
	var files []backends.Entry
	for _, e := range entries {
		switch {
		case err != nil || s.ctx.Err() != nil, tree.IsTemp(e.Name):
		case e.Type.IsDir():
			var dir Dir
			dir, err = f.Enter(e)
			if err == nil {
				s.spawn(&folder{Dir: dir, path: tree.Join(f.path, e.Name)}, s.walk)
			}
		case e.Type.IsFile():
			files = append(files, e)
			if len(files) == batchSize {
				batch := files
				s.spawn(f, func(f *folder) { s.read(f, batch) })
				files = nil
			}
		}
	}
	if err != nil {
		s.giveUp()
	}
	s.read(f, files)
}

func (s *search) read(f *folder, files []backends.Entry) {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	for _, e := range files {
		if s.ctx.Err() != nil {
			return
		}
		if n, err := f.Read(e, buf[:]); err == nil && n < bufferSize && s.matcher.RulesOut(buf[:n]) {
			continue
		}
		attr, err := f.Stat(e)
		attr.ID = 0
		s.mu.Lock()
		s.found = append(s.found, backends.Found{Path: tree.Join(f.path, e.Name), Attr: attr})
		if err != nil || len(s.found) > maxFound {
			s.giveUp()
		}
		s.mu.Unlock()
	}
}
