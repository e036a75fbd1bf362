package mount

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/policy"
	"github.com/deepmount/deepmount/backends/shell"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/project"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
)

// directRoute is a disk route that the sandbox shows as the directory itself.
type directRoute struct {
	match    string
	top, dir string // in the workspace, and on the host
	readOnly bool
	// binds make the rules and the nested routes hold in it, outer ones first.
	binds []shell.Bind
	// ruled is true if a rule protects something in it.
	ruled bool
}

func (d *directRoute) hostPath(at string) string {
	return path.Join(d.dir, strings.TrimPrefix(at, d.top))
}

// asksForDirect returns a route's SPEC, if that has the option.
func asksForDirect(r Route) (s spec.Spec, asks bool) {
	k, s, err := parseSpec(r.Spec, "/")
	if err != nil || k.name != "disk" {
		return s, false
	}
	asks, _ = s.Bool("direct") // opening the route refuses a bad value
	return s, asks
}

// checkDirect refuses, before anything is opened, a direct route that could not be kept to the settings.
func (w *Workspace) checkDirect() error {
	_, err := w.directRoutes()
	return err
}

func (w *Workspace) directRoutes() ([]*directRoute, error) {
	var all []*directRoute
	for _, r := range w.config.Routes {
		s, asks := asksForDirect(r)
		if !asks || w.config.Exec.Mode == "" { // as in the review of a run, where no command starts
			continue
		}
		d, err := w.newDirectRoute(r.Match, s)
		if err != nil {
			return nil, fmt.Errorf("route %s cannot be direct, since %w, or drop %s", r.Match, err, w.config.Exec.Project.DirectOption())
		}
		all = append(all, d)
	}
	return all, nil
}

func (w *Workspace) newDirectRoute(match string, s spec.Spec) (*directRoute, error) {
	m, err := spec.ParseMatch(match)
	switch {
	case err != nil:
		return nil, err
	case w.config.Exec.Mode != modeSandbox:
		return nil, errors.New("only the sandbox can show the directory in its place: mount with --exec sandbox")
	case m.IsRule():
		return nil, errors.New("a glob is no one directory: give it a prefix such as /project/")
	case m.IsRoot() && w.config.Exec.Project == nil:
		return nil, errors.New("the sandbox would have to make /usr, /etc and more in your directory: give it a prefix such as /project/")
	case w.config.PerThread && w.parent == nil && !strings.Contains(s.Target, "{thread}"):
		return nil, errors.New("threads would share it, and one's history would take in another's commands: put {thread} in its path")
	}
	d := &directRoute{match: match, top: path.Clean(match), readOnly: w.config.ReadOnly}
	if ro, _ := s.Bool("ro"); ro {
		d.readOnly = true
	}
	d.dir, err = state.Canonical(s.Target)
	if err != nil {
		return nil, err
	}
	if err := w.checkApart(d); err != nil {
		return nil, err
	}
	nested, err := w.nestedIn(d)
	if err != nil {
		return nil, err
	}
	subtrees, err := w.policy.Subtrees(d.top)
	if err != nil {
		return nil, fmt.Errorf("%w, as a mount needs: write it like %s", err, tree.Join(d.top, "secrets/**"))
	}
	return d, d.plan(subtrees, nested, w.config.Dir)
}

// checkApart refuses a directory that has a second way in, or leads to what commands must not reach.
func (w *Workspace) checkApart(d *directRoute) error {
	if tree.Within(w.config.State, d.dir) {
		return fmt.Errorf("the state directory %s is in it: move that with --state", w.config.State)
	}
	for _, other := range w.config.Routes {
		k, s, err := parseSpec(other.Spec, "/")
		if err != nil || other.Match == d.match {
			continue
		}
		for _, given := range k.paths(s) {
			if store, err := state.Canonical(given); err == nil && (tree.Within(store, d.dir) || tree.Within(d.dir, store)) {
				return fmt.Errorf("route %s has some of the same files, at %s: keep the two apart", other.Match, given)
			}
		}
	}
	return nil
}

// nestedIn returns the tops of the routes that lie in d, and not in one another.
func (w *Workspace) nestedIn(d *directRoute) (tops []string, err error) {
	for _, other := range w.config.Routes {
		m, err := spec.ParseMatch(other.Match)
		switch top := path.Clean(other.Match); {
		case err != nil:
			return nil, err
		case w.config.Exec.Project != nil && top == project.GitRoute: // which shows at its own path
		case m.IsRule() && (m.MayTakeBelow(d.top) || m.Takes(d.top, true)):
			return nil, fmt.Errorf("the route %s takes files in it by a glob, which no mount can show: give that route a prefix", other.Match)
		case !m.IsRule() && top != d.top && tree.Within(top, d.top):
			tops = append(tops, top)
		}
	}
	isInner := func(top string) bool {
		return slices.ContainsFunc(tops, func(other string) bool { return other != top && tree.Within(top, other) })
	}
	return slices.DeleteFunc(slices.Clone(tops), isInner), nil
}

// plan makes the binds. A nested route comes from the mount, where the rules hold by themselves.
func (d *directRoute) plan(subtrees []policy.Subtree, nested []string, mountpoint string) error {
	if len(subtrees) == 1 && subtrees[0].Allowed == 0 {
		return nil // the mount refuses all of it
	}
	for _, s := range subtrees {
		if slices.ContainsFunc(nested, func(top string) bool { return tree.Within(s.Path, top) }) {
			continue
		}
		b := shell.Bind{Path: s.Path, Cause: "route " + d.match, ReadOnly: d.readOnly || s.Allowed != policy.Read|policy.Write}
		if s.Allowed == policy.Write {
			return fmt.Errorf("%s lets %s be written and not read, which no mount can do: deny read,write", s.Rule, s.Path)
		} else if s.Allowed != 0 {
			b.Source = d.hostPath(s.Path)
		}
		if s.Path != d.top {
			b.Covers, b.Cause, d.ruled = d.hostPath(s.Path), s.Rule, true
		}
		d.add(b)
	}
	for _, top := range nested {
		if around := d.around(top); around.Source == "" {
			return fmt.Errorf("the route %s/ lies in %s, which the rules hide: move that route", top, around.Path)
		}
		d.add(shell.Bind{Path: top, Source: path.Join(mountpoint, top), InMount: true, Covers: d.hostPath(top), Cause: "route " + top + "/"})
	}
	return nil
}

// around returns the innermost bind that holds a path.
func (d *directRoute) around(at string) (inner shell.Bind) {
	for _, b := range d.binds {
		if tree.Within(at, b.Path) && len(b.Path) > len(inner.Path) {
			inner = b
		}
	}
	return inner
}

// add also makes a mount point of each directory on the way. A command could
// otherwise rename one, and the next would find what it holds unprotected.
func (d *directRoute) add(b shell.Bind) {
	if around := d.around(b.Path); around.Source != "" && !around.ReadOnly {
		for _, dir := range slices.Backward(slices.Collect(tree.Above(b.Path))) {
			if len(dir) > len(around.Path) {
				d.binds = append(d.binds, shell.Bind{Path: dir, Source: d.hostPath(dir), Covers: d.hostPath(dir), Cause: b.Cause})
			}
		}
	}
	d.binds = append(d.binds, b)
}

// directStore returns the store of a route that is direct. A fork's is not, whatever its parent's is.
func (w *Workspace) directStore(match string) (tree.Direct, bool) {
	for i, r := range w.config.Routes {
		if _, asks := asksForDirect(r); asks && r.Match == match {
			return backends.As[tree.Direct](w.routes[i].store)
		}
	}
	return nil, false
}

// showDirect gives the sandbox the direct routes, if there are any.
func (w *Workspace) showDirect() error {
	hasStore := func(r route) bool { _, ok := w.directStore(r.match); return ok }
	if !slices.ContainsFunc(w.routes, hasStore) {
		return nil
	}
	routes, err := w.directRoutes()
	if err != nil {
		return err
	}
	e := &directExecutor{Executor: w.exec.local, w: w}
	var binds []shell.Bind
	for _, d := range routes {
		store, ok := w.directStore(d.match)
		if !ok {
			continue
		}
		if err := d.prepare(store); err != nil {
			return fmt.Errorf("route %s: %w", d.match, err)
		}
		e.stores, binds = append(e.stores, store), append(binds, d.binds...)
	}
	// Sorted, each is mounted after the one that it lies in, and a nested direct route over its place in the mount.
	slices.SortStableFunc(binds, func(a, b shell.Bind) int {
		if a.Path == b.Path && b.InMount {
			return 1
		} else if a.Path == b.Path && a.InMount {
			return -1
		}
		return strings.Compare(a.Path, b.Path)
	})
	w.exec.executor = e
	return w.exec.local.(interface{ ShowDirectly([]shell.Bind) error }).ShowDirectly(binds)
}

// prepare makes the nested routes' mount points. Under rules it also hides the
// store's own directory, where a command could leave a journal that rewrites any file.
func (d *directRoute) prepare(store tree.Direct) error {
	root, err := os.OpenRoot(d.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, b := range d.binds {
		if b.InMount && !d.readOnly {
			if err := root.MkdirAll(strings.TrimPrefix(b.Path[len(d.top):], "/"), 0o777); err != nil {
				return fmt.Errorf("%s needs a directory to be mounted on: %w", b.Cause, err)
			}
		}
	}
	if !d.ruled || d.binds[0].ReadOnly {
		return nil
	}
	name, err := store.Reserve()
	at := tree.Join(d.top, name)
	d.add(shell.Bind{Path: at, Covers: d.hostPath(at), Cause: "the policy"})
	return err
}

// directExecutor has the stores and the history catch up with each command.
type directExecutor struct {
	backends.Executor
	w      *Workspace
	stores []tree.Direct
	begun  atomic.Uint64
}

func (e *directExecutor) Execute(ctx context.Context, c backends.Command) (int, error) {
	e.yield()
	if h := e.w.history.wrapper; h != nil {
		// In a kept sandbox, a command that began meanwhile may have left a job.
		kept, isKept := e.w.exec.local.(keptSandbox)
		wasBusy, number := isKept && kept.Busy(), e.begun.Add(1)
		end, err := h.BeginDirect(ctx, func() bool { return wasBusy || isKept && e.begun.Load() != number })
		if err != nil {
			return 0, err
		}
		defer end()
	}
	defer e.yield()
	return e.Executor.Execute(ctx, c)
}

func (e *directExecutor) yield() {
	for _, store := range e.stores {
		store.Yield()
	}
}
