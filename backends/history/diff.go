package history

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/format/patch"
)

// DiffQuery says what to compare.
type DiffQuery struct {
	// From is a point. Empty means the latest checkpoint, or else the oldest point kept.
	From string
	// To is a point. Empty means now.
	To string
	// Step, instead of the points, asks for what one step changed.
	Step uint64
	// Path limits the diff to a file or a directory.
	Path string
	// BriefBinary only says that binary files differ, which git cannot apply.
	BriefBinary bool
}

// Diff writes a patch that git apply takes. What it cannot show is named on
// lines that start with "#", and what the policy denies reading is left out.
func (h *History) Diff(ctx context.Context, w io.Writer, q DiffQuery) error {
	if err := h.gate.enter(); err != nil {
		return err
	}
	out := &outside{gate: &h.gate, w: w}
	defer out.leave()
	ctx, release := h.gate.bind(ctx)
	defer release()
	h.catchUpDirect(ctx)
	c := h.core
	scope, err := cleanPath(q.Path)
	if err != nil {
		return err
	}
	m, err := c.comparisonFor(ctx, q, scope)
	if err != nil {
		return err
	}
	plan, err := m.plan(ctx)
	if err != nil {
		return err
	}
	maps.Copy(m.unknown, m.doubtful)
	paths := slices.Collect(maps.Keys(m.unknown))
	for _, change := range plan.Changes {
		if m.pairs[change.Path].chosen {
			paths = append(paths, change.Path)
		}
	}
	slices.Sort(paths)
	paths = slices.DeleteFunc(slices.Compact(paths), func(p string) bool { return !c.readable(p) })
	if len(paths) == 0 && scope != "/" && !c.readable(scope) {
		return errUnreadable(scope)
	}
	for _, p := range paths {
		if why := m.unknown[p]; why != "" {
			err = patch.Note(out, p, "cannot be compared: "+why)
		} else {
			err = c.writeDiff(ctx, out, m.pairs[p], patch.Options{BriefBinary: q.BriefBinary})
		}
		if err != nil {
			return err
		}
	}
	for _, gap := range m.gaps {
		if err := patch.Note(out, scope, gap); err != nil {
			return err
		}
	}
	return nil
}

func (c *core) comparisonFor(ctx context.Context, q DiffQuery, scope string) (*comparison, error) {
	var from point
	var err error
	switch pins := c.pins.listed(); {
	case q.Step != 0 && (q.From != "" || q.To != ""):
		return nil, backends.Errorf(syscall.EINVAL, "give either a step or points to compare, not both")
	case q.Step != 0:
		s, err := c.step(q.Step)
		if err != nil {
			return nil, err
		}
		m := c.newComparison(c.startOf(&s), c.endOf(&s), scope)
		return m, m.findPathsOf(ctx, &s)
	case q.From != "":
		from, err = c.point(q.From)
	case len(pins) > 0:
		from = pointOfPin(pins[len(pins)-1])
	default:
		from, err = c.oldestPoint()
	}
	if err != nil {
		return nil, err
	}
	to, err := c.point(cmp.Or(q.To, Now))
	if err != nil {
		return nil, err
	}
	m := c.newComparison(from, to, scope)
	return m, m.findPaths(ctx)
}

// oldestPoint returns the start of the oldest step that is kept whole, or else the present.
func (c *core) oldestPoint() (point, error) {
	at := present
	err := c.journal.View(func(v *journal.View) {
		horizon, _ := v.Bounds()
		for s := range v.StepsAfter(0) {
			if s.First >= horizon {
				at = point{seq: horizon, time: s.Time, step: anyStep}
				break
			}
		}
	})
	return at, err
}

func (c *core) writeDiff(ctx context.Context, w io.Writer, p *pair, opts patch.Options) error {
	var sides [2]patch.File
	same, err := c.sameContent(ctx, p.a, p.b)
	for i, s := range []*state{p.a, p.b} {
		sides[i] = patch.File{Mode: s.Mode, Data: []byte(s.target)}
		if err != nil || same || !s.Mode.IsFile() {
			continue
		} else if s.Size > patch.MaxSize {
			return patch.Note(w, s.path, "changed, and is too large to show")
		}
		sides[i].Data = make([]byte, s.Size)
		_, err = io.ReadFull(c.reader(ctx, s), sides[i].Data)
	}
	if err != nil {
		return patch.Note(w, p.a.path, "cannot be compared: "+err.Error())
	}
	return patch.Write(w, p.a.path, sides[0], sides[1], opts)
}
