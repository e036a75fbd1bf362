package api

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/format/globs"
)

// A search looks only at steps as the history gives them out, so it tells nothing
// of a path or a command that the policy withholds.

const (
	searchBatch  = 1000
	defaultFound = 100
	maxWords     = 16
)

func searchSteps(c *call, h *history.History) (any, error) {
	c.query.require("q")
	q, err := c.query.steps()
	if err != nil {
		return nil, err
	}
	fields := strings.Fields(format.UnescapePath(c.query.Get("q")))
	if len(fields) > maxWords {
		return nil, invalid("the search has %d words: give at most %d", len(fields), maxWords)
	}
	var words []word
	for _, field := range fields {
		words = append(words, newWord(field))
	}
	page, limit := StepPage{Steps: []history.Step{}}, cmp.Or(q.Limit, defaultFound)
	q.Oldest, q.Limit = false, searchBatch
	for more := true; more && c.ctx.Err() == nil; {
		var steps []history.Step
		steps, more, err = h.Steps(q)
		if err != nil {
			return nil, err
		}
		for _, step := range steps {
			q.Before = step.ID
			if !hasWords(h, &step, words) {
				continue
			}
			if len(page.Steps) == limit {
				return StepPage{page.Steps, true}, nil
			}
			escapeStep(&step)
			page.Steps = append(page.Steps, step)
		}
	}
	return page, c.ctx.Err()
}

// hasWords reports whether each word is in a step. If one is in a change, that
// becomes the step's only listed change.
func hasWords(h *history.History, step *history.Step, words []word) bool {
	label, named, changes := labelOf(step), slices.Clone(step.Paths), step.Changes
	for _, denial := range step.Denied {
		named = append(named, denial.Path)
	}
	isWhole := uint64(len(changes)) >= step.ChangeCount
	for _, w := range words {
		if strings.Contains(label, w.text) || w.text == fmt.Sprint(step.ID) || slices.ContainsFunc(named, w.isIn) {
			continue
		}
		if !isWhole {
			whole, _ := h.Step(step.ID, 0, math.MaxInt) // one that has been dropped meanwhile has no changes
			changes, isWhole = whole.Changes, true
		}
		i := slices.IndexFunc(changes, func(c history.Change) bool { return w.isIn(c.Path) || c.To != "" && w.isIn(c.To) })
		if i < 0 {
			return false
		}
		step.Changes = changes[i : i+1]
	}
	return true
}

// labelOf returns, in lower case, the words that a list of steps has for one.
func labelOf(s *history.Step) string {
	parts := []string{s.Tool, s.Name, s.Thread, s.CallID, s.Command}
	add := func(holds bool, text string) {
		if holds {
			parts = append(parts, text)
		}
	}
	if s.Process != nil {
		parts = append(parts, s.Process.Name)
	}
	if s.ExitCode != nil && *s.ExitCode != 0 {
		parts = append(parts, fmt.Sprint("failed exit ", *s.ExitCode))
	}
	add(s.Tool == "" && s.Process == nil, s.Kind)
	add(s.Kind == history.KindExternal, "behind the mount")
	add(s.Undoes != 0, fmt.Sprint("step ", s.Undoes))
	add(s.UndoneBy != 0, "undone")
	add(len(s.Denied) > 0, "denied")
	add(s.Failed, "failed")
	add(s.Running, "running")
	return strings.ToLower(strings.Join(parts, "\n"))
}

// word is one word of a search, in lower case.
type word struct {
	text string
	// part is the text as a part of a path, and glob as a pattern, if it is one.
	part string
	glob *globs.Pattern
}

// relativeStart tells only where a path was typed, which is not known here.
var relativeStart = regexp.MustCompile(`^(\.\.?/)+`)

func newWord(text string) word {
	w := word{text: strings.ToLower(text)}
	w.part = relativeStart.ReplaceAllString(w.text, "")
	if path.IsAbs(w.part) && !strings.HasSuffix(w.part, "/") {
		w.part = path.Clean(w.part)
	}
	pattern := w.part
	if !path.IsAbs(pattern) {
		pattern = "**/" + pattern
	}
	// What is no valid pattern is still text.
	if glob, err := globs.Compile(pattern); err == nil && strings.ContainsAny(w.part, "*?[{") {
		w.glob = glob.Tree()
	}
	return w
}

// isIn reports whether a path holds the word. An absolute one must be at its start.
func (w word) isIn(p string) bool {
	p = strings.ToLower(p)
	switch {
	case w.glob != nil && w.glob.Match(p):
		return true
	case path.IsAbs(w.part):
		return strings.HasPrefix(p+"/", w.part)
	}
	return strings.Contains(p+"/", w.part)
}
