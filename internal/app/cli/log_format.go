package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/format/patch"
)

// What an agent wrote reaches the terminal only through showPath, oneLine,
// patch.Printable and printSafeJSON.

const stepIndent = "       "

func showPath(escaped string) string { return patch.Quote(format.UnescapePath(escaped)) }

func oneLine(text string) string {
	const width = 160
	runes := []rune(strings.ReplaceAll(patch.Printable(strings.TrimSpace(text)), "\n", `\n`))
	if len(runes) > width {
		return string(runes[:width]) + "..."
	}
	return string(runes)
}

// printSafeJSON also escapes the control characters that JSON lets through.
func printSafeJSON(w io.Writer, value any) error {
	var plain, safe bytes.Buffer
	if err := printJSON(&plain, value); err != nil {
		return err
	}
	for _, r := range plain.String() {
		if r != '\n' && unicode.IsControl(r) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	_, err := safe.WriteTo(w)
	return err
}

// formatStep says how many changes it leaves out only if asked to.
func formatStep(s *history.Step, countRest bool) string {
	var out strings.Builder
	when, layout := s.Time.Local(), time.DateTime
	if when.Format(time.DateOnly) == time.Now().Format(time.DateOnly) {
		layout = time.TimeOnly
	}
	fmt.Fprintf(&out, "%5d  %s  %s", s.ID, when.Format(layout), headline(s))
	if facts := stepFacts(s); len(facts) > 0 {
		fmt.Fprintf(&out, "  (%s)", strings.Join(facts, ", "))
	}
	out.WriteByte('\n')
	if s.Error != "" {
		fmt.Fprintf(&out, "%serror: %s\n", stepIndent, oneLine(s.Error))
	}
	if s.Shared != "" {
		fmt.Fprintf(&out, "%sits changes may be shared: %s\n", stepIndent, s.Shared)
	}
	for _, d := range s.Denied {
		fmt.Fprintf(&out, "%sdenied %s %s\n", stepIndent, d.Op, showPath(d.Path))
	}
	for _, c := range s.Changes {
		out.WriteString(stepIndent + formatChange(c) + "\n")
	}
	if shown := uint64(len(s.Changes)); countRest && s.ChangeCount > shown {
		fmt.Fprintf(&out, "%s... %s\n", stepIndent, counted(s.ChangeCount-shown, "more change", "more changes"))
	}
	return out.String()
}

func headline(s *history.Step) string {
	switch s.Kind {
	case history.KindProcess:
		return "process " + oneLine(cmp.Or(s.Command, s.Process.Name))
	case history.KindExternal:
		return "behind the mount"
	case history.KindUndo:
		return fmt.Sprint("undo ", s.Undoes)
	case history.KindGap:
		return "gap: " + oneLine(s.Name)
	case history.KindTool:
		if s.Command != "" {
			return s.Tool + " " + oneLine(s.Command)
		}
	}
	line := s.Tool
	if line == "" {
		line = s.Kind + " " + oneLine(s.Name)
	}
	for _, path := range s.Paths {
		line += " " + showPath(path)
	}
	return line
}

func stepFacts(s *history.Step) []string {
	var facts []string
	if p := s.Process; p != nil {
		facts = append(facts, fmt.Sprint("pid ", p.PID), oneLine(p.User))
	}
	switch {
	case s.Running:
		facts = append(facts, "running")
	case s.ExitCode != nil:
		facts = append(facts, fmt.Sprint("exit ", *s.ExitCode))
	case s.Failed && s.Error == "":
		facts = append(facts, "failed")
	}
	if s.DurationMS >= 100 {
		facts = append(facts, fmt.Sprintf("%.1fs", s.DurationMS/1000))
	}
	if s.Direct {
		facts = append(facts, "direct")
	}
	if s.UndoneBy != 0 {
		facts = append(facts, fmt.Sprint("undone by ", s.UndoneBy))
	}
	if s.Thread != "" {
		facts = append(facts, "thread "+oneLine(s.Thread))
	}
	return facts
}

func formatChange(c history.Change) string {
	line := fmt.Sprintf("%-8s %s", c.Op, showPath(c.Path))
	if c.To != "" {
		line += " -> " + showPath(c.To)
	} else if c.Type == "dir" && c.Path != "/" {
		line += "/"
	}
	if c.Lost != "" {
		line += "  (cannot be undone: " + c.Lost + ")"
	}
	return line
}

func formatDetails(s *history.Step) string {
	indented := func(value json.RawMessage) string {
		var out bytes.Buffer
		_ = json.Indent(&out, value, "", "  ") // an empty value stays empty
		return out.String()
	}
	arguments := indented(s.Arguments)
	if s.Command != "" {
		arguments = ""
	}
	var direct string
	if s.Direct {
		direct = "Its changes were found by comparing, so they may be shared with anyone who wrote in the route's directory meanwhile."
	}
	var out strings.Builder
	for _, part := range [][2]string{
		{"Call", s.CallID}, {"Command", s.Command}, {"Arguments", arguments}, {"Result", indented(s.Result)},
		{"Error", s.Error}, {"Output", s.Output}, {"Not shown", s.Withheld}, {"Direct", direct},
	} {
		if text := strings.TrimRight(part[1], "\n"); text != "" {
			fmt.Fprintf(&out, "\n%s:\n  %s\n", part[0], strings.ReplaceAll(patch.Printable(text), "\n", "\n  "))
		}
	}
	return out.String()
}
