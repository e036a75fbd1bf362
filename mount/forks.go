package mount

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree/lazy"
)

// A fork is a child workspace whose routes are layers over a pin of its parent.
// Its record is written before anything else of it and removed last, so that the
// next start finds all that a crash has left.

// ErrForkNotFound is wrapped by the error for a name that no fork has.
var ErrForkNotFound = backends.Errorf(syscall.ENOENT, "no such fork")

// Fork describes a fork of a workspace.
type Fork struct {
	Name string `json:"name"`
	// Path is where the mount shows its workspace.
	Path    string    `json:"path"`
	Created time.Time `json:"created"`
	// At is the point that it started from, unless that was the present.
	At string `json:"at,omitempty"`
	// Changes counts the paths at which it has work that is not merged, a git
	// directory as one. Bytes is the size of all that it has written.
	Changes int    `json:"changes"`
	Bytes   uint64 `json:"bytes"`
	// Merges is how often it has been merged.
	Merges int `json:"merges"`
	// Uncovered names what a new fork lacks of its parent.
	Uncovered []history.Problem `json:"uncovered,omitempty"`
	// Error says why it cannot be opened, if so.
	Error string `json:"error,omitempty"`
}

// ForkOptions describe a new fork.
type ForkOptions struct {
	// Name has up to 64 letters, digits and "_.-", and is neither "start" nor "parent".
	Name string `json:"name"`
	// At is a point to start from, as in [RestoreOptions]. Empty is the present.
	At string `json:"at,omitempty"`
}

// forks are those of one workspace.
type forks struct {
	parent  *Workspace
	records state.Forks
	// making is held to make a fork, and merging to merge or delete one.
	making, merging sync.Mutex

	mu     sync.Mutex // guards the rest
	byName map[string]*fork
}

// fork is one of them, open or not. It is its child's [furnisher].
type fork struct {
	*forks
	name   string
	record atomic.Pointer[state.Fork]
	child  *child
}

// A name also ends the name of a git branch.
var forkName = regexp.MustCompile(`^\w([\w.-]{0,62}\w)?$`)

func checkForkName(name string) error {
	if !forkName.MatchString(name) || strings.Contains(name, "..") || strings.HasSuffix(name, ".lock") || name == againstStart || name == againstParent {
		return backends.Errorf(syscall.EINVAL,
			`%.80q cannot name a fork: give up to 64 letters, digits and "_.-", with no dot or dash at either end, and neither "start" nor "parent"`, name)
	}
	return nil
}

// startPin names a fork's start in its parent's history.
func startPin(name string) string { return "fork " + name }

// load shows the forks of earlier mounts, and removes those that a crash left half made or half deleted.
func (fs *forks) load() error {
	w := fs.parent
	records, damaged, err := fs.records.Load()
	if err != nil {
		return fmt.Errorf("cannot read the forks' records: %w", err)
	}
	for _, file := range slices.Sorted(maps.Keys(damaged)) {
		w.warnings = append(w.warnings, damaged[file].Error())
	}
	for _, record := range records {
		if !record.Deleting && (fs.wasOpened(record.Name) || fs.hasStart(record.Name)) {
			fs.show(record)
		} else if err := fs.erase(record.Name); err != nil {
			w.warnings = append(w.warnings, fmt.Sprintf("what is left of the fork %s cannot be removed: %v", record.Name, err))
		}
	}
	return nil
}

func (fs *forks) hasStart(name string) bool {
	_, err := fs.parent.History().OpenPin(startPin(name), "/")
	return !errors.Is(err, syscall.ENOENT)
}

func (fs *forks) wasOpened(name string) bool {
	_, err := os.Stat(fs.records.Dir(name))
	return !errors.Is(err, os.ErrNotExist)
}

func (fs *forks) show(record state.Fork) *fork {
	w := fs.parent
	f := &fork{forks: fs, name: record.Name}
	f.record.Store(&record)
	f.child = w.children.add(f.name, fs.records.Dir(f.name), f, w.retained.fork(f.name), record.Created)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.byName[f.name] = f
	return f
}

func (f *fork) save(record state.Fork) error {
	if err := f.records.Save(record); err != nil {
		return err
	}
	f.record.Store(&record)
	return nil
}

// erase removes all that is stored of a fork that is not shown.
func (fs *forks) erase(name string) error {
	fs.parent.retained.dropFork(name)
	if err := unpin(fs.parent.History(), startPin(name)); err != nil {
		return err
	}
	return fs.records.Remove(name)
}

// unpin deletes a hidden pin, if it is there.
func unpin(h *history.History, name string) error {
	if err := h.Unpin(name); !errors.Is(err, syscall.ENOENT) {
		return err
	}
	return nil
}

func (fs *forks) all() []*fork {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return slices.SortedFunc(maps.Values(fs.byName), func(a, b *fork) int { return strings.Compare(a.name, b.name) })
}

func (fs *forks) errNoFork(name string) error {
	if w := fs.parent; w.fork != "" {
		return fmt.Errorf("%w: the fork %s has none called %.80q; a fork is merged and deleted in its parent, with -C %s", ErrForkNotFound, w.fork, name, w.parent.config.Dir)
	}
	return fmt.Errorf("%w: %.80q; `deepmount fork` lists them", ErrForkNotFound, name)
}

func (w *Workspace) findFork(name string) (*fork, error) {
	if w.forks == nil {
		return nil, ErrNoHistory
	}
	w.forks.mu.Lock()
	defer w.forks.mu.Unlock()
	if f := w.forks.byName[name]; f != nil {
		return f, nil
	}
	return nil, w.forks.errNoFork(name)
}

// checkForkable refuses a workspace of which no whole and separate copy can be made.
func (w *Workspace) checkForkable() error {
	switch {
	case w.forks == nil:
		return ErrNoHistory
	case w.config.ReadOnly:
		return backends.Errorf(syscall.EINVAL, "the mount is read-only: mount it for writing to fork it")
	case w.config.Exec.Project != nil:
		return backends.Errorf(syscall.EINVAL, "a run's workspace cannot be forked: start separate work with `deepmount run --fork NAME`")
	}
	for _, r := range w.routes {
		if _, runsCommands := backends.As[backends.Executor](r.store); runsCommands && r.store.Info().Remote {
			return backends.Errorf(syscall.EINVAL, "route %s cannot be forked, since it is a remote sandbox, whose commands change it unseen: mount without it to use forks", r.match)
		}
	}
	return nil
}

// checkForksKeepTheirStart refuses settings of the history under which the workspace's
// changes would show in its forks, or take files from them.
func (w *Workspace) checkForksKeepTheirStart() error {
	records, _, err := state.ForksIn(w.config.State).Load()
	if err != nil {
		return fmt.Errorf("cannot read the forks' records: %w", err)
	}
	c := w.config.History
	for _, record := range records {
		switch {
		case record.Deleting, c.Off && w.config.ReadOnly:
		case c.Off:
			return backends.Errorf(syscall.EBUSY, "the fork %s rests on the history: mount with the history on, and delete the forks before you turn it off", record.Name)
		case !slices.Equal(slices.Sorted(slices.Values(c.Exclude)), slices.Sorted(slices.Values(record.Excluded))):
			return backends.Errorf(syscall.EBUSY, "the fork %s rests on a history that excludes %s: mount with that, and delete the forks before you change --history-exclude",
				record.Name, cmp.Or(strings.Join(record.Excluded, " and "), "nothing"))
		}
	}
	return nil
}

// Fork makes a whole workspace that starts as this one is, and from then on is
// apart from it. It costs what a checkpoint does, and is durable when it returns.
func (w *Workspace) Fork(ctx context.Context, opts ForkOptions) (made Fork, err error) {
	if err := checkForkName(opts.Name); err != nil {
		return Fork{}, err
	}
	if err := w.checkForkable(); err != nil {
		return Fork{}, err
	}
	err = w.whileOpen(func() error {
		made, err = w.forks.create(ctx, opts)
		return err
	})
	return made, err
}

func (fs *forks) create(ctx context.Context, opts ForkOptions) (Fork, error) {
	fs.making.Lock()
	defer fs.making.Unlock()
	w := fs.parent
	if _, err := os.Lstat(fs.records.File(opts.Name)); err == nil {
		return Fork{}, backends.Errorf(syscall.EEXIST, "fork %s exists: choose another name, or delete it first", opts.Name)
	}
	if fs.wasOpened(opts.Name) || fs.hasStart(opts.Name) { // and its record was removed by hand
		if err := fs.erase(opts.Name); err != nil {
			return Fork{}, err
		}
	}
	record := state.Fork{Name: opts.Name, Created: time.Now().UTC().Round(0), At: opts.At, Excluded: w.config.History.Exclude}
	for _, r := range w.routes {
		record.Routes = append(record.Routes, state.ForkRoute{Match: r.match, Store: storeID(r.spec)})
	}
	if err := fs.records.Save(record); err != nil {
		return Fork{}, fmt.Errorf("the fork's record cannot be stored: %w", err)
	}
	pinned, err := w.History().Pin(ctx, history.PinOptions{Name: startPin(opts.Name), Hidden: true, At: opts.At})
	if err != nil {
		return Fork{}, errors.Join(fmt.Errorf("cannot make the checkpoint that the fork starts from: %w", err), fs.erase(opts.Name))
	}
	w.retained.fork(opts.Name).notePin(startPin(opts.Name))
	f := fs.show(record)
	f.child.announce(backends.Created)
	made := f.outline()
	made.Uncovered = pinned.Uncovered
	return made, nil
}

// OpenFork returns a fork's workspace, which may be used until release is called.
// It ends earlier only if the fork is deleted or this workspace ends.
func (w *Workspace) OpenFork(ctx context.Context, name string) (fork *Workspace, release func(), err error) {
	f, err := w.findFork(name)
	if err != nil {
		return nil, nil, err
	}
	return f.hold(ctx)
}

func (f *fork) hold(ctx context.Context) (w *Workspace, release func(), err error) {
	w, release, err = f.child.hold(ctx)
	if errors.Is(err, lazy.ErrEnded) {
		return nil, nil, f.errNoFork(f.name)
	} else if err != nil {
		return nil, nil, fmt.Errorf("the fork %s cannot be opened: %w", f.name, err)
	}
	return w, release, nil
}

// with runs work on the fork's workspace, and keeps that from ending.
func (f *fork) with(ctx context.Context, work func(*Workspace) error) error {
	w, release, err := f.hold(ctx)
	if err != nil {
		return err
	}
	defer release()
	return w.whileOpen(func() error { return work(w) })
}

// Forks describes them all, by name.
func (w *Workspace) Forks(ctx context.Context) ([]Fork, error) {
	if w.forks == nil {
		return nil, ErrNoHistory
	}
	all := []Fork{}
	err := w.whileOpen(func() error {
		for _, f := range w.forks.all() {
			all = append(all, f.describe(ctx))
		}
		return ctx.Err()
	})
	return all, err
}

// DescribeFork is [Workspace.Forks] for one of them.
func (w *Workspace) DescribeFork(ctx context.Context, name string) (described Fork, err error) {
	f, err := w.findFork(name)
	if err != nil {
		return Fork{}, err
	}
	err = w.whileOpen(func() error {
		described = f.describe(ctx)
		return ctx.Err()
	})
	return described, err
}

func (f *fork) outline() Fork {
	record := f.record.Load()
	return Fork{Name: f.name, Path: f.child.hostPath(), Created: record.Created, At: record.At, Merges: record.LastMerge()}
}

func (f *fork) describe(ctx context.Context) Fork {
	d := f.outline()
	if !f.wasOpened(f.name) {
		return d
	}
	err := f.with(ctx, func(w *Workspace) error {
		for _, r := range w.routes {
			usage, _ := r.store.Usage(ctx, backends.Root) // a layer that fails, fails below
			d.Bytes += usage.Used
		}
		bases, err := f.bases(ctx, w)
		if err != nil {
			return err
		}
		d.Changes, err = f.countUnmerged(ctx, w, bases)
		return err
	})
	if err != nil {
		d.Error = err.Error()
	}
	return d
}

// DeleteFork ends a fork's calls and commands, and frees its space. Unless forced,
// it fails with EBUSY if the fork has work that is not merged, or forks of its own.
func (w *Workspace) DeleteFork(ctx context.Context, name string, force bool) error {
	return w.changeFork(name, func(f *fork) error {
		if !force && f.wasOpened(name) {
			if err := f.with(ctx, func(w *Workspace) error { return f.checkSpent(ctx, w) }); err != nil {
				return fmt.Errorf("%w; to delete it anyway, add --force", err)
			}
		}
		doomed := *f.record.Load()
		doomed.Deleting = true
		if err := f.records.Save(doomed); err != nil {
			return fmt.Errorf("not deleted, as the fork's record cannot be changed: %w", err)
		}
		f.mu.Lock()
		delete(f.byName, name)
		f.mu.Unlock()
		_ = f.child.remove() // What it could not store was to go anyway.
		return f.erase(name)
	})
}

// changeFork runs a merge or a deletion, one at a time.
func (w *Workspace) changeFork(name string, change func(*fork) error) error {
	if w.forks == nil {
		return ErrNoHistory
	}
	w.forks.merging.Lock()
	defer w.forks.merging.Unlock()
	f, err := w.findFork(name)
	if err != nil {
		return err
	}
	return w.whileOpen(func() error { return change(f) })
}

// checkSpent fails if deleting the fork would lose work.
func (f *fork) checkSpent(ctx context.Context, w *Workspace) error {
	if nested := w.forks.all(); len(nested) > 0 {
		return backends.Errorf(syscall.EBUSY, "fork %s has a fork of its own, %s", f.name, nested[0].name)
	}
	bases, err := f.bases(ctx, w)
	if err != nil {
		return err
	}
	switch count, err := f.countUnmerged(ctx, w, bases); {
	case err != nil:
		return err
	case count > 0:
		return backends.Errorf(syscall.EBUSY, "fork %s has changes that are not merged: `deepmount merge %[1]s --dry-run` lists them", f.name)
	case len(bases.excluded) > 0:
		return backends.Errorf(syscall.EBUSY, "fork %s has %s, which the history excludes and so no merge takes", f.name, format.EscapePath(bases.excluded[0]))
	}
	return nil
}
