package history

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// scanner compares the shared routes with an earlier copy, and makes a new one.
// Like git's index, it reads only the files whose stamps have changed.
type scanner struct {
	*core
	// from is the present, or an earlier point whose past is to be copied.
	from   point
	source backends.Backend
	scope  string
	left   leftOut
	// base returns the copy of a route to compare with, which may be nil.
	base func(*route) *journal.Checkpoint
	// copies chooses among the routes that can be copied.
	copies func(*route) bool
	// onlyCompares is true if no copy follows, so that a new directory need not be entered.
	onlyCompares bool
	direct       *directScan // nil unless it keeps up the copy of a direct route

	workers                        chan struct{}
	files, bytes                   atomic.Int64 // done so far
	totalFiles, totalBytes         atomic.Int64
	addedOnDisk, addedInRAM        atomic.Int64
	neededOnDisk, neededInRAM      int64
	roomOnDisk, roomInRAM, roomNow int64

	mu      sync.Mutex
	drafts  []*draft // each after those below it
	missing []Problem
}

// draft is a directory of the new copy that differs from the old.
type draft struct {
	path         string
	self         *journal.Entry // in the draft above
	old, entries []journal.Entry
	// stale holds the entries whose content is still to be read.
	stale []staleEntry
}

type staleEntry struct {
	entry *journal.Entry
	route *route
	used  int64
}

func (c *core) newScanner(from point, scope string, left leftOut) *scanner {
	s := &scanner{core: c, from: from, source: c.inner, scope: scope, left: left, workers: make(chan struct{}, runtime.GOMAXPROCS(0))}
	s.base = func(rt *route) *journal.Checkpoint { return c.lastCopy(rt, present) }
	s.copies = func(rt *route) bool { return rt.shared && rt.covered && !slices.Contains(left, rt.Match) }
	if from != present {
		s.source, s.base = c.newPlainTree(from), func(*route) *journal.Checkpoint { return nil }
	}
	return s
}

// each runs f for 0 to n-1, on other goroutines while there are processors to spare.
func (s *scanner) each(n int, f func(i int) error) error {
	errs := make([]error, n)
	var running sync.WaitGroup
	for i := range n {
		select {
		case s.workers <- struct{}{}:
			running.Go(func() {
				errs[i] = f(i)
				<-s.workers
			})
		default:
			errs[i] = f(i)
		}
	}
	running.Wait()
	return cmp.Or(append(errs, nil)...)
}

// survey finds what has changed, and reads no file. It returns the top of the new copy.
func (s *scanner) survey(ctx context.Context) (*journal.Entry, error) {
	s.drafts, s.missing = nil, nil
	root := new(journal.Entry)
	if !s.leadsTo("/", s.copies) {
		return root, nil
	}
	top, err := tree.Open(ctx, s.source, "/")
	if past, ok := s.source.(*pastTree); ok {
		top, err = past.open(ctx)
	}
	if err != nil {
		return nil, err
	}
	rt := s.routeAt("/", true)
	*root = journal.Entry{Stamp: rt.stampOf(&top.Attr), Passage: !s.copies(rt)}
	var old *journal.Entry
	if i := slices.IndexFunc(s.routes, func(rt *route) bool { return s.copies(rt) && (rt.match.IsRule() || rt.match.IsRoot()) }); i >= 0 {
		old = s.baseAt(s.routes[i], "/")
	}
	return root, s.surveyDir(ctx, top, root, old)
}

func (s *scanner) baseAt(rt *route, path string) *journal.Entry {
	pin := s.base(rt)
	if pin == nil {
		return nil
	}
	if e, exact, _ := s.journal.EntryAt(&pin.Root, path); exact {
		return e
	}
	return nil // a damaged copy is made anew
}

// found is a node in a live directory.
type found struct {
	name  string
	attr  backends.Attr
	route *route
}

// list returns a directory's entries in order, or of a passage, those that may matter.
func (s *scanner) list(ctx context.Context, dir tree.Node, isPassage bool) ([]found, error) {
	var all []found
	defer func() { slices.SortFunc(all, func(a, b found) int { return strings.Compare(a.name, b.name) }) }()
	if lister, ok := backends.As[tree.AttrLister](s.source); ok && !isPassage {
		entries, err := lister.ListAttrs(ctx, dir.ID)
		if !errors.Is(err, syscall.ENOTSUP) {
			all = make([]found, len(entries))
			rt := s.routeAt(dir.Path, true)
			for i := range entries {
				all[i] = found{entries[i].Path, entries[i].Attr, rt}
			}
			return all, err
		}
	}
	names, err := s.namesToScan(ctx, dir, isPassage)
	for _, name := range names {
		n, err := dir.Child(ctx, name)
		if err != nil {
			return nil, err
		} else if !n.Exists() {
			continue
		}
		rt := s.routeAt(n.Path, n.Mode.IsDir())
		if s.from == present && s.anyRule && !n.Mode.IsDir() {
			rt = s.routeOf(s.locator.Locate(n.ID))
		}
		all = append(all, found{name, n.Attr, rt})
		n.Release()
	}
	return all, err
}

func (s *scanner) namesToScan(ctx context.Context, dir tree.Node, isPassage bool) ([]string, error) {
	var names []string
	for _, rt := range s.routes {
		switch {
		case !isPassage || s.copies(rt) && rt.match.IsRule():
			return tree.AllNames(ctx, dir)
		case s.copies(rt) && rt.dir() != dir.Path && tree.Within(rt.dir(), dir.Path):
			name, _, _ := strings.Cut(strings.TrimPrefix(rt.dir()[len(dir.Path):], "/"), "/")
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (s *scanner) isSkipped(path string) bool {
	return s.excluded(path) || s.isLeftOut(path, s.left) && !s.leadsTo(path, s.copies) || !tree.Within(path, s.scope) && !tree.Within(s.scope, path)
}

// surveyDir fills in self, whose blocks wait until the draft is stored if it has changed.
func (s *scanner) surveyDir(ctx context.Context, dir tree.Node, self, old *journal.Entry) error {
	s.direct.follow(dir.Path)
	all, err := s.list(ctx, dir, self.Passage)
	if errors.Is(err, syscall.EACCES) {
		s.noteMissing(dir.Path, self, err)
		return nil
	} else if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	d := &draft{path: dir.Path, self: self, entries: make([]journal.Entry, 0, len(all))}
	d.old, _ = s.journal.ReadDir(old) // a damaged copy is made anew
	filters := s.opts.Exclude != nil || len(s.left) > 0 || !tree.Within(dir.Path, s.scope)
	self.Sum = emptySum
	var subdirs []subdir
	for _, f := range all {
		self.Sum ^= s.nameSumIn(dir.Path, f.name)
		if filters && s.isSkipped(tree.Join(dir.Path, f.name)) {
			continue
		}
		copied := s.copies(f.route)
		if f.attr.Mode.IsDir() && (copied || s.leadsTo(tree.Join(dir.Path, f.name), s.copies)) {
			d.entries = append(d.entries, journal.Entry{Name: f.name, Stamp: f.route.stampOf(&f.attr), Passage: !copied})
			subdirs = append(subdirs, subdir{f, &d.entries[len(d.entries)-1]})
		} else if copied {
			s.addFile(d, &f)
		}
	}
	s.files.Add(int64(len(all)))
	err = s.each(len(subdirs), func(i int) error { return s.surveySubdir(ctx, dir, d, &subdirs[i]) })
	if err != nil {
		return err
	}
	if old != nil && old.Mode.IsDir() && len(d.stale) == 0 && slices.EqualFunc(d.old, d.entries, isSameEntry) {
		self.Blocks = old.Blocks
		return nil
	}
	self.Racy = true // until it is stored, so that the directory above sees a change
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drafts = append(s.drafts, d)
	return nil
}

// subdir has its own entry at hand, since a search would read those that other goroutines fill in.
type subdir struct {
	found
	entry *journal.Entry
}

func (s *scanner) surveySubdir(ctx context.Context, dir tree.Node, d *draft, f *subdir) error {
	path := tree.Join(dir.Path, f.name)
	old, self := journal.FindEntry(d.old, f.name), f.entry
	if f.route.dir() == path {
		old = s.baseAt(f.route, path)
	}
	if s.onlyCompares && old == nil && !s.leadsTo(path, s.copies) {
		return nil
	}
	if s.direct.trusts(path, old, self) {
		*self = *old
		return nil
	}
	child, err := dir.Child(ctx, f.name)
	defer child.Release()
	if errors.Is(err, syscall.EACCES) {
		s.noteMissing(path, self, err)
		return nil
	} else if err != nil {
		return err
	}
	return s.surveyDir(ctx, child, self, old)
}

// addFile relies on d.entries having room for all, so that pointers into it hold.
func (s *scanner) addFile(d *draft, f *found) {
	e := journal.Entry{Name: f.name, Stamp: f.route.stampOf(&f.attr), Rdev: f.attr.Rdev}
	old := journal.FindEntry(d.old, f.name)
	if old != nil && !old.Racy && old.Loss == 0 && isUnchanged(old.Stamp, e.Stamp) && s.hasContent(f.route, old) {
		d.entries = append(d.entries, *old)
		return
	}
	used := min(f.attr.Size, max(f.attr.Used, blockSize))
	e.Loss = s.direct.leavesOut(d.path, old, used, s.opts.MaxSize)
	d.entries = append(d.entries, e)
	if e.Loss == 0 {
		d.stale = append(d.stale, staleEntry{&d.entries[len(d.entries)-1], f.route, used})
	}
}

// hasContent reports whether what an entry refers to is still kept. What was in RAM is gone after an unmount.
func (s *scanner) hasContent(rt *route, e *journal.Entry) bool {
	if s.direct != nil && s.direct.checksBase {
		return s.journal.HasIndexed(e.Blocks)
	}
	if rt.info.Persistent || len(e.Blocks) == 0 {
		return true
	}
	_, err := s.journal.Read(e.Blocks[0].Ref)
	return err == nil
}

// isUnchanged is stricter than a stamp's Matches, which overlooks a linked file's ctime.
func isUnchanged(old, now journal.Stamp) bool {
	return old.Matches(now) && (old.Version != 0 || old.Ctime == now.Ctime)
}

func isSameEntry(a, b journal.Entry) bool {
	return a.Name == b.Name && a.Stamp == b.Stamp && a.Loss == b.Loss && a.Racy == b.Racy && a.Passage == b.Passage && slices.Equal(a.Blocks, b.Blocks)
}

func (s *scanner) noteMissing(path string, e *journal.Entry, err error) {
	e.Loss, e.Blocks = journal.LossUnreadable, nil
	if errors.Is(err, ErrLost) {
		e.Loss = journal.LossUnknown
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.readable(path) {
		s.missing = append(s.missing, Problem{path, losses[e.Loss]})
	}
}
