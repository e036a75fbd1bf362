package tools

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/gitignore"
	"github.com/deepmount/deepmount/internal/tree"
)

const (
	remoteWorkers = 32 // for each route whose calls wait for a network
	batchSize     = 16 // local files that are worth a goroutine
)

// walker searches a tree in parallel. Each route has workers of its own, so that
// a slow one holds up no other. That, a [backends.Finder]'s answers, and the order
// of whole paths, in which a search with a cap can stop early, are why it is no
// [tree.Walker]. Like one, it passes over an entry that vanishes.
type walker struct {
	t      *Toolbox
	ctx    context.Context
	filter filter
	query  backends.Query
	// links and dirs ask for more than regular files.
	links, dirs bool
	// past reports that nothing at or after a path is wanted any more.
	past func(path string, in *gitignore.Dir) bool
	// visit is given each entry that the filter and the rules let through.
	visit func(n node, in *gitignore.Dir) error

	base  int // where a path's part below the starting directory begins
	tasks sync.WaitGroup
	// spelled says that an entry was passed over only because its brackets were taken for a set.
	spelled atomic.Bool

	mu         sync.Mutex
	routes     map[string]*route
	unreadable bool
	unapproved error // the first refusal that a person could lift
}

// route is a walker's state for one route.
type route struct {
	name    string
	remote  bool
	workers chan struct{}
	active  atomic.Int32

	// The rest is under walker.mu.
	failure   *Error // the first
	postponed []postponed
}

// folder is a referenced directory that several tasks share.
type folder struct {
	node
	route  *route
	users  atomic.Int32
	ignore *gitignore.Dir
	// found holds a Finder's answer for this subtree, by directory.
	found map[string][]entry
}

func (f *folder) leave() {
	users := f.users.Add(-1)
	if users == 0 {
		f.Release()
	}
}

type entry struct {
	name string
	key  string // the name, with a slash for a directory, which sorts as paths do
	mode backends.Mode
}

func newEntry(name string, mode backends.Mode) entry {
	if mode.IsDir() {
		return entry{name, name + "/", mode}
	}
	return entry{name, name, mode}
}

// run searches below the end of a trail, which it releases, and names what it
// finds as if that were at path. It returns by the deadline even if a backend
// does not, and says why the search is incomplete, if it is.
func (w *walker) run(ctx context.Context, tr *trail, path string) (Truncation, error) {
	var cancel context.CancelFunc
	w.ctx, cancel = context.WithTimeout(ctx, w.t.opts.SearchTimeout)
	defer cancel()
	w.routes = map[string]*route{}
	start := tr.last()
	start.Path = path
	r := w.routeOf(start)
	done := make(chan struct{})
	w.t.running.Go(func() {
		defer close(done)
		defer tr.release()
		r.active.Add(1)
		if start.Mode.IsDir() {
			w.base = len(strings.TrimSuffix(path, "/")) + 1
			top := &folder{node: start, route: r, ignore: w.ignoreAt(tr)}
			top.users.Store(1) // the trail's, so that no task forgets it
			w.walk(top, true)
		} else {
			w.note(r, path, w.visit(start, new(gitignore.Dir)))
		}
		w.endTask(r)
		w.tasks.Wait()
	})
	select {
	case <-done:
	case <-w.ctx.Done():
	}
	if ctx.Err() != nil {
		return TruncatedByBudget, ctx.Err()
	}
	return w.outcome()
}

func (w *walker) outcome() (reason Truncation, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	late := w.ctx.Err() != nil
	var failures []string
	for _, name := range slices.Sorted(maps.Keys(w.routes)) {
		if r := w.routes[name]; r.failure != nil {
			failures = append(failures, "route "+name+" failed at "+r.failure.Message)
		} else if late && r.remote && r.active.Load() > 0 {
			failures = append(failures, "route "+name+" did not finish within "+w.t.opts.SearchTimeout.String())
		}
	}
	switch {
	case w.unapproved != nil:
		return "", w.unapproved
	case failures != nil:
		return TruncatedByFailure, fail(CodeIO, "the results are incomplete: %s", strings.Join(failures, "; "))
	case late:
		return TruncatedByBudget, nil
	case w.unreadable:
		return TruncatedByMode, nil
	}
	return "", nil
}

func (w *walker) routeOf(n node) *route {
	place := w.t.place(n.ID)
	w.mu.Lock()
	defer w.mu.Unlock()
	r := w.routes[place.Route]
	if r == nil {
		workers := 2 * runtime.GOMAXPROCS(0)
		if place.Info.Remote {
			workers = max(workers, remoteWorkers)
		}
		r = &route{name: place.Route, remote: place.Info.Remote, workers: make(chan struct{}, workers)}
		w.routes[place.Route] = r
	}
	return r
}

// note records what went wrong at a path, if anything did.
func (w *walker) note(r *route, path string, err error) {
	asks := errors.Is(err, tree.ErrNeedsApproval) && tree.CallerOf(w.ctx).CanAsk()
	if err == nil || isAbsent(err) && !asks || w.ctx.Err() != nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if asks {
		w.unapproved = cmp.Or(w.unapproved, err)
		return
	}
	r.failure = cmp.Or(r.failure, explain(err, w.t.show(path)))
}

// wanted reports whether the search still has a use for a path in a directory.
func (w *walker) wanted(path string, in *gitignore.Dir) bool {
	return w.ctx.Err() == nil && !w.past(path, in)
}

func (w *walker) endTask(r *route) {
	active := r.active.Add(-1)
	if active == 0 {
		w.resume(r)
	}
}

// allows reports whether a node's mode lets it be searched, and records if not.
func (w *walker) allows(n node, want backends.Mode) bool {
	if w.t.modeAllows(n.Mode, want) {
		return true
	}
	if w.t.checkRules(w.ctx, n, mayRead) == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.unreadable = true
	}
	return false
}

// spawn runs a task on f: by a free worker of its route, or else in the caller.
// A caller from another route is never the one.
func (w *walker) spawn(f *folder, foreign bool, task func()) {
	r := f.route
	f.users.Add(1)
	r.active.Add(1)
	run := func() {
		task()
		f.leave()
		w.endTask(r)
	}
	if foreign {
		w.tasks.Go(func() { r.workers <- struct{}{}; run(); <-r.workers })
		return
	}
	select {
	case r.workers <- struct{}{}:
		w.tasks.Go(func() { run(); <-r.workers })
	default:
		run()
	}
}

// walk searches a directory in the order of its paths, so that a search with a
// cap can soon stop.
func (w *walker) walk(f *folder, newRoute bool) {
	if w.ctx.Err() != nil || !w.allows(f.node, mayRead|mayEnter) {
		return
	}
	entries, err := w.list(f, newRoute)
	w.note(f.route, f.Path, err)
	if f.found != nil || slices.ContainsFunc(entries, func(e entry) bool { return e.name == gitignore.File }) {
		w.readIgnoreFile(f.ignore, f.node, f.Path)
	}
	entries = slices.DeleteFunc(entries, func(e entry) bool { return w.ctx.Err() != nil || !w.wants(f, e) })
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.key, b.key) })
	for len(entries) > 0 && w.wanted(tree.Join(f.Path, entries[0].key), f.ignore) {
		if entries[0].mode.IsDir() {
			if ignore := f.ignore.Enter(entries[0].name); ignore.Ignored() && !f.ignore.Ignored() {
				w.postpone(f, entries[0], ignore)
			} else {
				w.descend(f, entries[0].name, ignore)
			}
			entries = entries[1:]
			continue
		}
		n := 1
		for !f.route.remote && n < min(batchSize, len(entries)) && !entries[n].mode.IsDir() {
			n++
		}
		batch := entries[:n]
		entries = entries[n:]
		w.spawn(f, false, func() {
			for _, e := range batch {
				w.note(f.route, tree.Join(f.Path, e.name), w.file(f, e))
			}
		})
	}
}

func (w *walker) wants(f *folder, e entry) bool {
	if !e.mode.IsDir() && !e.mode.IsFile() && (!w.links || !e.mode.IsSymlink()) {
		return false
	}
	return w.picks(f.Path[min(w.base, len(f.Path)):], e.name, e.mode.IsDir())
}

// picks applies the filter to a name in a directory below the start.
func (w *walker) picks(dir, name string, isDir bool) bool {
	passes := func(f filter) bool {
		if !isDir {
			return f.matchFile(dir, name)
		}
		rel := tree.Join(dir, name)
		return f.mayMatchBelow(rel) || w.dirs && f.match(rel)
	}
	picked := passes(w.filter)
	if !picked && w.filter.literal != nil && passes(*w.filter.literal) {
		w.spelled.Store(true)
	}
	return picked
}

// explainEmpty fails a search that has found nothing since its glob spells a name
// with brackets, such as a Next.js route.
func (w *walker) explainEmpty(count int, err error) error {
	if count > 0 || err != nil || !w.spelled.Load() {
		return err
	}
	return fail(CodeInvalidArgument, "nothing matches, since brackets in a glob stand for one character of a set; for the name that has them, escape them: %s", w.filter.literal.pattern)
}

func (w *walker) descend(parent *folder, name string, ignore *gitignore.Dir) {
	n, err := w.t.lookup(w.ctx, parent.node, name)
	if err != nil {
		w.note(parent.route, n.Path, err)
		return
	}
	f := &folder{node: n, route: w.routeOf(n), found: parent.found, ignore: ignore}
	newRoute := f.route != parent.route
	w.spawn(f, newRoute, func() {
		rel := n.Path[w.base:]
		if w.dirs && w.filter.match(rel) && w.t.checkRules(w.ctx, n, mayRead) == nil {
			w.note(f.route, n.Path, w.visit(n, parent.ignore))
		}
		if w.filter.mayMatchBelow(rel) {
			w.walk(f, newRoute)
		}
	})
}

func (w *walker) file(f *folder, e entry) error {
	path := tree.Join(f.Path, e.name)
	if !w.wanted(path, f.ignore) {
		return nil
	}
	attr, err := w.t.b.Lookup(w.ctx, f.ID, e.name)
	if err != nil {
		return err
	}
	defer w.t.b.Forget(attr.ID, 1)
	n := entryOf(f.node, e.name, attr)
	if err := w.t.checkRules(w.ctx, n, mayRead); err != nil {
		return err
	}
	return w.visit(n, f.ignore)
}

// list returns the entries of a directory that remain to be searched.
func (w *walker) list(f *folder, newRoute bool) ([]entry, error) {
	if f.found == nil {
		switch found, err := w.find(f, newRoute); {
		case err == nil && w.query.Content:
			f.found = byDirectory(f.Path, found)
		case err == nil:
			return nil, w.visitFound(f, found)
		case backends.Errno(err) != syscall.ENOTSUP:
			return nil, err
		}
	}
	if f.found != nil {
		return f.found[f.Path], nil
	}
	listed, err := w.t.b.List(w.ctx, f.ID)
	entries := make([]entry, len(listed))
	for i, e := range listed {
		entries[i] = newEntry(e.Name, e.Type)
	}
	return entries, err
}

// find asks a Finder for the files below a directory. It knows only regular
// files, so a search for names turns to it only to save a network's round trips.
// It knows no glob either, and would read local files that a walk passes over.
func (w *walker) find(f *folder, newRoute bool) ([]backends.Found, error) {
	finder, ok := backends.As[backends.Finder](w.t.b)
	if worthwhile := f.route.remote || newRoute && w.query.Content && w.filter.pattern == nil; !ok || !worthwhile || w.dirs {
		return nil, syscall.ENOTSUP
	}
	return finder.Find(w.ctx, f.ID, w.query)
}

// visitFound takes a Finder's word for names, which the rules have filtered.
func (w *walker) visitFound(f *folder, found []backends.Found) error {
	ignoreIn := w.ignoreBelow(f, found)
	for _, file := range found {
		n := node{Attr: file.Attr, Path: tree.Join(f.Path, file.Path)}
		if w.ctx.Err() != nil || !w.picks("", n.Path[w.base:], false) {
			continue
		}
		dir, _ := tree.Split(file.Path)
		if err := w.visit(n, ignoreIn(dir)); err != nil {
			return err
		}
	}
	return nil
}

func byDirectory(top string, found []backends.Found) map[string][]entry {
	dirs := map[string][]entry{top: nil}
	for i := range found {
		dir, names := top, split(found[i].Path)
		for _, name := range names[:len(names)-1] {
			sub := tree.Join(dir, name)
			if _, known := dirs[sub]; !known {
				dirs[sub], dirs[dir] = nil, append(dirs[dir], newEntry(name, backends.TypeDir))
			}
			dir = sub
		}
		dirs[dir] = append(dirs[dir], newEntry(names[len(names)-1], backends.TypeFile))
	}
	return dirs
}
