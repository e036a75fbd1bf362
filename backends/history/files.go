package history

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"math"
	"path"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// lineOf yields the changes to a path and all below it, then the move that
// brought it there, the changes under the name that it had before, and so on.
func lineOf(v *journal.View, p string) iter.Seq[journal.Change] {
	return func(yield func(journal.Change) bool) {
		for p, before := p, uint64(math.MaxUint64); ; {
			for change := range v.ChangesWithin(p) {
				if change.Seq < before && !yield(change) {
					return
				}
			}
			arrival, at := lastArrival(v, p, before)
			if !arrival.IsMove() || at != p && !yield(arrival) {
				return
			}
			from := arrival.Path
			if at == from {
				from = arrival.Dest
			}
			p, before = from+p[len(at):], arrival.Seq
		}
	}
}

// lastArrival returns the last change before a point that put something at a
// path or an ancestor, and which of these it names.
func lastArrival(v *journal.View, target string, before uint64) (last journal.Change, at string) {
	for p := target; p != "/"; p = path.Dir(p) {
		for c := range v.ChangesOf(p, last.Seq) {
			if c.Seq >= before {
				break
			} else if c.Op == journal.Create || c.Op == journal.Exchange || c.Op == journal.Move && c.Dest == p {
				last, at = c, p
			}
		}
	}
	return last, at
}

// Version is a step that changed a file. The file as that left it is at the
// point of the step, under the change's To if it has one, else its Path.
type Version struct {
	Step   Step   `json:"step"`
	Change Change `json:"change"`
}

// Versions returns the steps that [History.Steps] gives for changes to q.Path.
func (h *History) Versions(q Query) (versions []Version, more bool, err error) {
	q.Path, err = h.core.readablePath(q.Path)
	if err != nil {
		return nil, false, err
	}
	q.Changed = true
	steps, more, err := h.Steps(q)
	versions = []Version{}
	for _, s := range steps {
		if len(s.Changes) > 0 {
			versions = append(versions, Version{s, s.Changes[len(s.Changes)-1]})
		}
	}
	return versions, more, err
}

func (c *core) readablePath(p string) (string, error) {
	p, err := cleanPath(p)
	if err == nil && !c.readable(p) {
		err = errUnreadable(p)
	}
	return p, err
}

// find returns a path that existed at a point, which is now if empty.
func (c *core) find(ctx context.Context, p, name string) (state, error) {
	name = cmp.Or(name, Now)
	at, err := c.point(name)
	if err != nil {
		return state{}, err
	} else if at != present && c.excluded(p) {
		return state{}, backends.Errorf(syscall.ENOENT, "%s is excluded from the history", p)
	}
	s, err := c.stateAt(ctx, p, at, nil)
	switch {
	case err != nil:
	case s.lost != "":
		err = lostError(p, s.lost)
	case !s.exists():
		err = backends.Errorf(syscall.ENOENT, "there is no %s at %s", p, name)
	}
	return s, err
}

// Content returns a file's bytes, or a symlink's target, at a point.
func (h *History) Content(ctx context.Context, path, point string) (*io.SectionReader, error) {
	if err := h.gate.enter(); err != nil {
		return nil, err
	}
	defer h.gate.leave()
	path, err := h.core.readablePath(path)
	if err != nil {
		return nil, err
	}
	s, err := h.core.find(ctx, path, point)
	switch {
	case err != nil:
		return nil, err
	case s.Mode.IsSymlink():
		return io.NewSectionReader(strings.NewReader(s.target), 0, int64(len(s.target))), nil
	case !s.Mode.IsFile():
		return nil, fmt.Errorf("%s is not a file: %w", path, tree.CheckFile(s.Mode))
	}
	file := h.core.reader(ctx, &s)
	return io.NewSectionReader(readerAtFunc(func(p []byte, off int64) (int, error) {
		if err := h.gate.enter(); err != nil {
			return 0, err
		}
		defer h.gate.leave()
		return file.ReadAt(p, off)
	}), 0, s.Size), nil
}

// Entry is a name in a directory at some point.
type Entry struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// Mode holds the permission bits.
	Mode uint32 `json:"mode"`
	Size int64  `json:"size"`
	// Route is the route that held it at that point.
	Route string `json:"route,omitempty"`
	// Lost says why its content at that point is not known.
	Lost string `json:"lost,omitempty"`
}

// Tree lists a directory at a point, in order, without what the policy denies reading.
func (h *History) Tree(ctx context.Context, path, point string) ([]Entry, error) {
	ctx, leave, err := h.gate.enterWith(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	c := h.core
	path, err = cleanPath(path)
	if err != nil {
		return nil, err
	}
	var states []state
	dir, err := c.find(ctx, path, point)
	if err == nil && !dir.Mode.IsDir() {
		err = backends.Errorf(syscall.ENOTDIR, "%s is not a directory", path)
	} else if err == nil {
		states, err = c.entriesOf(ctx, &dir)
	}
	entries := []Entry{}
	for i := range states {
		// Under a policy that denies by default, a directory may only lead to what is allowed.
		if s := &states[i]; c.readable(s.path) || s.Mode.IsDir() && !c.readable(path) && c.leads(ctx, s) {
			entries = append(entries, Entry{
				Name: s.name(), Type: typeName(s.Mode), Mode: uint32(s.Mode.Perm()), Size: s.Size, Route: c.routeThen(s).Match, Lost: s.lost,
			})
		}
	}
	if len(entries) == 0 && path != "/" && !c.readable(path) {
		return nil, errUnreadable(path)
	}
	return entries, err
}

// leads reports whether anything below a directory may be read.
func (c *core) leads(ctx context.Context, dir *state) bool {
	states, _ := c.knownEntriesOf(ctx, dir) // what fails leads nowhere
	for i := range states {
		if s := &states[i]; c.readable(s.path) || s.Mode.IsDir() && c.leads(ctx, s) {
			return true
		}
	}
	return false
}

// routeThen returns the route that held a state's node, which may have left it since.
func (c *core) routeThen(s *state) *route {
	if s.live == s.path {
		return s.route
	}
	return c.routeAt(s.path, s.Mode.IsDir())
}
