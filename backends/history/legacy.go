package history

import (
	"context"
	"fmt"
	"time"

	"github.com/deepmount/deepmount/backends/history/internal/journal"
)

// Format 1 recorded no stamps, and its checkpoints have no copies. Its records
// are checked by times alone.

// legacySlack allows for a change landing a little after its step's recorded end.
const legacySlack = int64(100 * time.Millisecond)

// writtenAfter reports whether a time lies after the end of a step.
func writtenAfter(v *journal.View, step uint64, mtime int64) bool {
	s, _ := v.Step(step)
	return s.Done && mtime > s.Time+s.Duration+legacySlack
}

// isLastLegacy reports whether what follows a layer of format 1 is not vouched
// for: on an exclusive route, the next layer of that format is.
func (c *core) isLastLegacy(t *trail, i int) bool {
	return c.routeAt(t.layers[i].Path, false).shared || i+1 == len(t.layers) || !c.isLegacy(t.layers[i+1].Seq)
}

// migratePins gives each checkpoint of format 1 a copy of as much as is still
// right of it. One that fails stays as it is, to be tried at the next mount.
func (h *History) migratePins() {
	for _, old := range h.core.pins.all() {
		if !old.Legacy {
			continue
		}
		pin, missing, err := h.migratePin(old)
		switch {
		case err != nil:
			h.notes = append(h.notes, fmt.Sprintf("checkpoint %s has no copy of its own yet: %v", old.Name, err))
		case len(missing) > 0:
			h.notes = append(h.notes, fmt.Sprintf("checkpoint %s lacks %d paths that were changed behind the mount, first %s; `deepmount diff %[1]s` names them all",
				pin.Name, len(missing), missing[0].Path))
		}
	}
}

func (h *History) migratePin(old *journal.Checkpoint) (*journal.Checkpoint, []Problem, error) {
	c := h.core
	defer c.journal.Hold()()
	pin := *old
	s := c.newScanner(pointOfPin(old), "/", nil)
	if err := s.copyInto(context.Background(), &pin); err != nil {
		return nil, nil, err
	}
	pin.Legacy = false
	return &pin, s.missing, c.storePin(&pin)
}
