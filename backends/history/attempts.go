package history

import (
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/deepmount/deepmount/backends/history/internal/journal"
)

// attempts remembers the last undo or restore until it has ended well.
type attempts struct {
	mu   sync.Mutex
	last attempt
}

// attempt is stored as JSON.
type attempt struct {
	// Words tell it from others, and Command runs it again.
	Words   string   `json:"words"`
	Command string   `json:"command"`
	Steps   []uint64 `json:"steps"`
	running bool
}

const attemptNote = "unfinished"

func (a *attempts) load(j *journal.Journal) {
	_ = json.Unmarshal([]byte(j.Notes[attemptNote]), &a.last) // there may be none
}

func (a *attempts) unfinished() (attempt, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.last, len(a.last.Steps) > 0 && !a.last.running
}

func (a *attempts) has(step uint64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Contains(a.last.Steps, step)
}

func (a *attempts) begin(j *journal.Journal, words string, force bool, step uint64) error {
	a.mu.Lock()
	if a.last.Words != words {
		a.last = attempt{Words: words}
	}
	a.last.Command, a.last.Steps, a.last.running = "deepmount "+words, append(slices.Clip(a.last.Steps), step), true
	if force {
		a.last.Command += " --force"
	}
	text, _ := json.Marshal(a.last) // It holds only numbers and strings.
	a.mu.Unlock()
	j.SetNote(attemptNote, string(text))
	if err := j.Sync(); err != nil {
		return fmt.Errorf("nothing was changed, since the history cannot be written: %w", err)
	}
	return nil
}

func (a *attempts) pause() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.last.running = false
}

func (a *attempts) end(j *journal.Journal, words string) error {
	a.mu.Lock()
	isLast := a.last.Words == words
	if isLast {
		a.last = attempt{}
	}
	a.mu.Unlock()
	if !isLast {
		return nil
	}
	j.SetNote(attemptNote, "")
	return j.Sync()
}

// Unfinished returns the undo, restore or apply that a crash or a failure cut
// short, if one did. Running it again finishes it.
func (h *History) Unfinished() (Step, bool) {
	left, ok := h.core.attempts.unfinished()
	if !ok {
		return Step{}, false
	}
	id := left.Steps[len(left.Steps)-1]
	if s, err := h.Step(id, 0, listedChanges); err == nil {
		return s, true
	}
	return Step{ID: id, Name: left.Words, Failed: true}, true
}
