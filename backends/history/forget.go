package history

import (
	"context"
	"math"
	"slices"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/tree"
)

// Forgotten counts what [History.Erase] removed.
type Forgotten struct {
	// Versions counts old contents of files, and Steps those that lost some of their text.
	Versions int `json:"versions"`
	Steps    int `json:"steps"`
	// Checkpoints counts those that lost a copy of the path, or were deleted.
	Checkpoints int `json:"checkpoints"`
}

// Erase removes for good the old content of a file or a directory, under every
// name that it has had, with the arguments and commands that wrote or named it.
// Any output may quote it, so every step loses that. The checkpoints stay, without
// that path. With the path "/", they are deleted. The present is not changed.
func (h *History) Erase(ctx context.Context, path string) (Forgotten, error) {
	ctx, leave, err := h.gate.enterWith(ctx)
	if err != nil {
		return Forgotten{}, err
	}
	defer leave()
	path, err = cleanPath(path)
	if err != nil {
		return Forgotten{}, err
	}
	h.catchUpDirect(ctx)
	defer h.catchUpDirect(ctx) // a running command needs a whole copy again
	h.restoring.Lock()
	defer h.restoring.Unlock()
	h.pinning.Lock()
	defer h.pinning.Unlock()
	e := eraser{core: h.core, paths: []string{path}, Erasure: journal.Erasure{Texts: map[uint64][]int{}}}
	h.rec.seal(func() {})
	if err := e.prepare(ctx); err != nil {
		return Forgotten{}, err
	}
	// The kernel may have old content in its cache.
	defer h.past.Announce(backends.Change{Op: backends.Unknown, Path: topPath, IsDir: true})
	return e.Forgotten, h.core.journal.Erase(e.Erasure)
}

type eraser struct {
	*core
	journal.Erasure
	Forgotten
	paths []string
}

func (e *eraser) covers(path string) bool {
	return slices.ContainsFunc(e.paths, func(top string) bool { return tree.Within(path, top) })
}

func (e *eraser) add(path string) {
	if !e.covers(path) {
		e.paths = append(e.paths, path)
	}
}

// prepare takes the paths out of the pins, and finds their records.
func (e *eraser) prepare(ctx context.Context) error {
	defer e.journal.Hold()()
	isAll := e.paths[0] == "/"
	live, err := e.stateAt(ctx, e.paths[0], present, nil)
	if err != nil {
		return err
	}
	if err := e.journal.View(func(v *journal.View) { e.findRecords(v, &live) }); err != nil {
		return err
	}
	if err := e.checkHiddenPins(ctx); err != nil {
		return err
	}
	for _, old := range e.pins.all() {
		pin, before := *old, e.Versions
		if isAll {
			pin = journal.Checkpoint{Name: old.Name}
		} else if err := e.strip(&pin.Root, "/"); err != nil {
			return err
		}
		if !isAll && e.Versions == before {
			continue
		}
		if err := e.storePin(&pin); err != nil {
			return err
		}
		if !old.Hidden {
			e.Checkpoints++
		}
	}
	return nil
}

// checkHiddenPins refuses to take from a hidden pin, which is a fork's present or its merge base.
func (e *eraser) checkHiddenPins(ctx context.Context) error {
	for _, pin := range e.pins.all() {
		name, isHidden := strings.CutPrefix(pin.Name, hiddenPrefix)
		if !isHidden {
			continue
		}
		for _, path := range e.paths {
			held, err := e.stateAt(ctx, path, pointOfPin(pin), nil)
			if err != nil {
				return err
			} else if held.exists() {
				return backends.Errorf(syscall.EBUSY, "a fork needs the past of %s (for %q), so nothing was forgotten: delete that fork first", format.EscapePath(path), name)
			}
		}
	}
	return nil
}

func (e *eraser) findRecords(v *journal.View, live *state) {
	changes := slices.Collect(v.Changes(0, math.MaxUint64))
	e.addOtherNames(changes, live)
	wrote := map[uint64]bool{}
	for _, c := range changes {
		if c.Op == journal.Gap || !e.covers(c.Path) {
			continue
		}
		wrote[c.Step] = true
		if len(v.Blocks(c.Seq)) > 0 || c.Keep > 0 && (c.Op == journal.Modify || c.Op == journal.Replace || c.Op == journal.Remove) {
			e.Changes = append(e.Changes, c.Seq)
			e.Versions++
		}
	}
	for s := range v.StepsAfter(0) {
		texts := []int{journal.TextError, journal.TextResult, journal.TextOutput}
		if wrote[s.ID] || e.paths[0] == "/" || slices.ContainsFunc(s.Paths, e.covers) || s.Tool == "grep" {
			texts = append(texts, journal.TextCommand, journal.TextArguments)
		}
		texts = slices.DeleteFunc(texts, func(i int) bool { return s.Texts[i].Size == 0 || s.Texts[i] == journal.Forgotten })
		if len(texts) > 0 {
			e.Texts[s.ID] = texts
			e.Steps++
		}
	}
}

// addOtherNames follows renames both ways, and hard links.
func (e *eraser) addOtherNames(changes []journal.Change, live *state) {
	inos := map[uint64]bool{live.Ino: live.Nlink > 1 && !live.Mode.IsDir()}
	for _, c := range changes {
		if c.Is(journal.Shared) && e.covers(c.Path) {
			inos[c.Ino] = true
		}
	}
	var moves []journal.Change
	for _, c := range changes {
		if c.Op != journal.Gap && c.Dest != "" {
			moves = append(moves, c)
		} else if c.Op != journal.Gap && inos[c.Ino] {
			e.add(c.Path)
		}
	}
	carry := func(from, to string) {
		for _, path := range e.paths {
			if tree.Within(path, from) {
				e.add(to + path[len(from):])
			} else if tree.Within(from, path) {
				e.add(to)
			}
		}
	}
	for _, move := range slices.Backward(moves) {
		carry(move.Dest, move.Path)
		if move.Op == journal.Exchange {
			carry(move.Path, move.Dest)
		}
	}
	for _, move := range moves {
		carry(move.Path, move.Dest)
	}
}

// strip takes the paths out of a part of a pin's copy.
func (e *eraser) strip(entry *journal.Entry, path string) error {
	if !entry.Mode.IsDir() {
		if e.covers(path) && len(entry.Blocks) > 0 {
			entry.Blocks, entry.Loss, entry.Sum = nil, journal.LossForgotten, 0
			e.Versions++
		}
		return nil
	}
	if !e.covers(path) && !slices.ContainsFunc(e.paths, func(p string) bool { return tree.Within(p, path) }) {
		return nil
	}
	entries, err := e.journal.ReadDir(entry)
	before := e.Versions
	for i := 0; i < len(entries) && err == nil; i++ {
		err = e.strip(&entries[i], tree.Join(path, entries[i].Name))
	}
	if e.Versions > before {
		entry.Blocks = e.journal.StoreDir(entries)
	}
	return err
}
