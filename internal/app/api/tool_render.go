package api

import (
	"fmt"
	"iter"

	"github.com/deepmount/deepmount/tools"
)

// GrepLines yields matches as grep -n prints them: path:line:text, with dashes
// for lines of context and "--" between groups of those.
func GrepLines(matches []tools.GrepMatch) iter.Seq[string] {
	return func(yield func(string) bool) {
		path, last, more := "", 0, true
		emit := func(m tools.GrepMatch, mark string, line int, text string) {
			if m.Path == path && line <= last {
				return
			}
			if m.ContextBefore != nil && path != "" && (m.Path != path || line > last+1) {
				more = more && yield("--")
			}
			path, last = m.Path, line
			more = more && yield(fmt.Sprintf("%s%s%d%[2]s%[4]s", m.Path, mark, line, text))
		}
		for i, m := range matches {
			for _, c := range m.ContextBefore {
				emit(m, "-", c.Line, c.Text)
			}
			emit(m, ":", m.Line, m.Text)
			for _, c := range m.ContextAfter {
				if i+1 == len(matches) || matches[i+1].Path != m.Path || c.Line < matches[i+1].Line {
					emit(m, "-", c.Line, c.Text)
				}
			}
		}
	}
}

// TruncationNote says why a search is incomplete, unless its error does.
func TruncationNote(reason tools.Truncation) string {
	switch reason {
	case tools.TruncatedByBudget:
		return "there may be more matches: the search stopped at its count, size or time limit"
	case tools.TruncatedByMode:
		return "there may be more matches: the mode of some file or directory forbids reading it"
	default:
		return ""
	}
}

// PageNote says which lines a page holds, if it is not the whole file.
func PageNote(r *tools.ReadResult) string {
	if r.StartLine <= 1 && r.NextOffset == 0 && !r.Truncated {
		return ""
	}
	note := fmt.Sprintf("lines %d-%d", r.StartLine, r.EndLine)
	if r.TotalLines > 0 {
		note += fmt.Sprintf(" of %d", r.TotalLines)
	}
	if r.Truncated {
		note += ", cut at the size limit"
	}
	if r.NextByteOffset > 0 {
		note += fmt.Sprintf("; the line goes on at offset %d with byte_offset %d", r.StartLine-1, r.NextByteOffset)
	}
	if r.NextOffset > 0 {
		note += fmt.Sprintf("; the next page is at offset %d", r.NextOffset)
	}
	return note
}
