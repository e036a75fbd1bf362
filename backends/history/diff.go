package history

import (
	"cmp"
	"context"
	"io"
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
	c := h.core
	scope, err := cleanPath(q.Path)
	if err != nil {
		return err
	}
	from, to, err := c.diffPoints(q)
	if err != nil {
		return err
	}
	m, err := c.compare(ctx, from, to, scope, q.Step)
	if err != nil {
		return err
	}
	anyReadable := scope == "/" || c.readable(scope)
	err = m.each(ctx, func(p *pair) error {
		if !c.readable(p.path) {
			return nil
		}
		anyReadable = true
		return c.writeDiff(ctx, out, p, patch.Options{BriefBinary: q.BriefBinary})
	})
	if err == nil && !anyReadable {
		return errUnreadable(scope)
	}
	for _, gap := range m.gaps {
		if err == nil {
			err = patch.Note(out, scope, gap)
		}
	}
	return err
}

func (c *core) diffPoints(q DiffQuery) (from, to uint64, err error) {
	switch {
	case q.Step != 0 && (q.From != "" || q.To != ""):
		return 0, 0, backends.Errorf(syscall.EINVAL, "give either a step or points to compare, not both")
	case q.Step != 0:
		s, err := c.step(q.Step)
		return s.First, s.End, err
	case q.From != "":
		from, err = c.point(q.From)
	default:
		err = c.journal.View(func(v *journal.View) {
			from, _ = v.Bounds()
			if all := v.Checkpoints(); len(all) > 0 {
				from = all[len(all)-1].Seq
			}
		})
	}
	if err == nil {
		to, err = c.point(cmp.Or(q.To, Now))
	}
	return from, to, err
}

func (c *core) writeDiff(ctx context.Context, w io.Writer, p *pair, opts patch.Options) error {
	if lost := cmp.Or(p.a.lost, p.b.lost); lost != "" {
		return patch.Note(w, p.path, "cannot be compared: "+lost)
	}
	var sides [2]patch.File
	same, err := false, p.err
	if err == nil {
		same, err = c.sameContent(ctx, &p.a, &p.b)
	}
	for i, s := range []*state{&p.a, &p.b} {
		sides[i] = patch.File{Mode: s.mode, Data: []byte(s.target)}
		if err != nil || same || !s.mode.IsFile() {
			continue
		} else if s.size > patch.MaxSize {
			return patch.Note(w, p.path, "changed, and is too large to show")
		}
		sides[i].Data = make([]byte, s.size)
		_, err = io.ReadFull(c.reader(ctx, s), sides[i].Data)
	}
	if err != nil {
		return patch.Note(w, p.path, "cannot be compared: "+err.Error())
	}
	return patch.Write(w, p.path, sides[0], sides[1], opts)
}
