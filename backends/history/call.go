package history

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/deepmount/deepmount/backends/history/internal/journal"
)

// How much of a call is kept.
const (
	maxBrief = 4 << 10
	maxText  = 128 << 10
	maxPaths = 16
	// maxListing is how many of its changes a command keeps at hand.
	maxListing = 4096
)

// Call describes a tool call.
//
// Deprecated: exported only for wiring. See [History.Begin].
type Call struct {
	Tool, Thread, CallID string
	// Command is the script, if the call runs one.
	Command string
	// Behind is the directory of a route that runs the script itself. What that
	// route reports meanwhile belongs to the call.
	Behind string
	// Paths are the workspace paths that the call names.
	Paths     []string
	Arguments json.RawMessage
}

// Result is how a call ended.
//
// Deprecated: exported only for wiring. See [History.Begin].
type Result struct {
	Value json.RawMessage
	// Output and ExitCode are a command's.
	Output   string
	ExitCode *int
	Error    string
}

// Recording is a call in progress.
//
// Deprecated: exported only for wiring. See [History.Begin].
type Recording struct {
	rec  *recorder
	step *step
	call Call
}

// Begin starts the step of a call, to which all that is done with the returned
// context belongs. The caller must call [Recording.End].
//
// Deprecated: exported only for wiring. A mount.Workspace records its tool calls.
func (h *History) Begin(ctx context.Context, c Call) (context.Context, *Recording) {
	record := journal.Step{Kind: KindTool, Tool: c.Tool, Thread: clip(c.Thread, maxBrief), CallID: clip(c.CallID, maxBrief)}
	return h.rec.begin(ctx, record, c)
}

func (r *recorder) begin(ctx context.Context, record journal.Step, c Call) (context.Context, *Recording) {
	for i, path := range c.Paths {
		record.Secret = record.Secret || !r.readable(path)
		if i < maxPaths {
			record.Paths = append(record.Paths, clip(path, maxBrief))
		}
	}
	if r.opts.Run { // which has the agent take its shell's place
		c.Command = strings.TrimPrefix(c.Command, "exec ")
	}
	texts := commandText(c.Command)
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.open(record, texts)
	if c.Command != "" {
		s.listing = map[uint64]Change{}
	}
	s.behind = c.Behind
	if s.behind != "" {
		r.remote = append(r.remote, s)
	}
	return context.WithValue(ctx, stepKey{}, s), &Recording{r, s, c}
}

// Adopt adds to the step what a process and its descendants do through the mount.
func (c *Recording) Adopt(pid int) {
	c.rec.mu.Lock()
	defer c.rec.mu.Unlock()
	if !c.step.Done {
		c.rec.commands[uint32(pid)] = c.step
	}
}

// End finishes the step. If it changed anything, it can from then on be undone
// even if the process is killed.
func (c *Recording) End(result Result) {
	r, s := c.rec, c.step
	r.mu.Lock()
	s.Done, s.Duration, s.Failed = true, int64(time.Since(s.began)), result.Error != ""
	s.Exited = result.ExitCode != nil
	if s.Exited {
		s.ExitCode = int64(*result.ExitCode)
	}
	if c.call.Command != "" || s.Exited {
		maps.DeleteFunc(r.commands, func(_ uint32, other *step) bool { return other == s })
		maps.DeleteFunc(r.threads, func(_ uint32, other *step) bool { return other == s })
	}
	if s.behind != "" {
		r.remote = slices.DeleteFunc(r.remote, func(other *step) bool { return other == s })
		r.journal.Add(new(journal.GapChange(0, "commands ran behind the mount in "+s.behind+", where only the changes to files in use are seen")))
	}
	ended := *s
	r.mu.Unlock()

	// Nobody sees what a command reads from the kernel's cache, so its output
	// may quote any route.
	private := !r.opts.AllPersistent && ended.Kind == KindTool && (ended.inRAM || !ended.onDisk || ended.Exited || c.call.Command != "")
	r.journal.UpdateStep(&ended.Step, &[journal.Texts]journal.Text{
		journal.TextError:     {Data: []byte(clip(result.Error, maxBrief)), InRAM: private},
		journal.TextArguments: {Data: clipJSON(c.call.Arguments), InRAM: private},
		journal.TextResult:    {Data: clipJSON(result.Value), InRAM: private},
		journal.TextOutput:    {Data: []byte(clip(result.Output, maxText)), InRAM: private},
	})
	if ended.changed {
		r.journal.Flush()
	}
}

// list and unlist need recorder.mu held.
func (s *step) list(c *journal.Change) {
	if s.listing == nil {
		return
	}
	shown, ok := s.rec.exportChange(c)
	if ok && len(s.listing) < maxListing {
		s.listing[c.Seq] = shown
	} else if ok {
		s.overflow++
	}
}

func (s *step) unlist(seq uint64) {
	if _, listed := s.listing[seq]; !listed && s.overflow > 0 {
		s.overflow--
	}
	delete(s.listing, seq)
}

// ChangedBy returns the first of the paths that a command has changed so far, each
// once, and how many there are. ctx is that of the command's step. What the policy
// denies reading is left out. Beyond some thousands, a path may be counted twice.
func ChangedBy(ctx context.Context, limit int) (changes []Change, total int) {
	s, ok := ctx.Value(stepKey{}).(*step)
	if !ok {
		return nil, 0
	}
	s.rec.mu.Lock()
	listing, overflow := maps.Clone(s.listing), s.overflow
	s.rec.mu.Unlock()
	places := map[string]int{}
	for _, seq := range slices.Sorted(maps.Keys(listing)) {
		c := listing[seq]
		i, known := places[c.Path]
		switch {
		case c.To != "":
			delete(places, c.Path)
			delete(places, c.To)
			changes = append(changes, c)
		case !known:
			places[c.Path], changes = len(changes), append(changes, c)
		case c.Op == OpRemoved && changes[i].Op == OpCreated:
			changes[i].Op = ""
			delete(places, c.Path)
		case c.Op == OpRemoved:
			changes[i] = c
		case changes[i].Op == OpRemoved:
			changes[i].Op, changes[i].Type = OpModified, c.Type
		}
	}
	changes = slices.DeleteFunc(changes, func(c Change) bool { return c.Op == "" })
	return changes[:min(limit, len(changes))], len(changes) + overflow
}

// clip keeps the two ends of a long text.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	head, tail := text[:limit/2], text[len(text)-limit/2:]
	return strings.ToValidUTF8(fmt.Sprintf("%s\n[%d bytes left out]\n%s", head, len(text)-len(head)-len(tail), tail), "")
}

// clipJSON turns a long value into a string that shows its ends.
func clipJSON(value json.RawMessage) []byte {
	if len(value) > maxText {
		value, _ = json.Marshal(clip(string(value), maxText)) // A string always can be.
	}
	return value
}
