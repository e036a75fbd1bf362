package tools

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/format/gitignore"
	"github.com/deepmount/deepmount/internal/format/text"
	"github.com/deepmount/deepmount/internal/tree"
)

const maxContext = 1000

// GrepArgs are the arguments of grep.
type GrepArgs struct {
	Pattern      string  `json:"pattern" jsonschema:"The text to find within a line. It is literal unless regex is set."`
	Path         string  `json:"path,omitzero" jsonschema:"The directory or file to search; / by default."`
	Glob         string  `json:"glob,omitzero" jsonschema:"Search only the files that this glob matches, such as *.py or results/**/*.md."`
	Regex        bool    `json:"regex,omitzero" jsonschema:"Take the pattern as a regular expression in RE2 syntax."`
	IgnoreCase   bool    `json:"ignore_case,omitzero" jsonschema:"Match upper and lower case alike."`
	ContextLines int     `json:"context_lines,omitzero" jsonschema:"How many lines to add before and after each match; at most 1000."`
	MaxCount     *int    `json:"max_count,omitzero" jsonschema:"The most matches to return over all files; 100,000 by default and at most."`
	Hidden       bool    `json:"hidden,omitzero" jsonschema:"Let the glob's wildcards match names that start with a dot. Without a glob, all files are searched."`
	Encoding     string  `json:"encoding,omitzero" jsonschema:"The files' encoding if it is not UTF-8, such as latin-1, gbk or shift_jis."`
	Dialect      Dialect `json:"dialect,omitzero" jsonschema:"With js, only LF ends a line, wildcards match dotfiles, and files with a binary extension are skipped."`
}

// GrepMatch is a matching line.
type GrepMatch struct {
	Path          string        `json:"path"`
	Line          int           `json:"line" jsonschema:"From 1, as read_file counts."`
	Text          string        `json:"text"`
	Truncated     bool          `json:"truncated,omitzero" jsonschema:"The line is over 16 KiB, and text is the part around the match."`
	ContextBefore []ContextLine `json:"context_before,omitzero" jsonschema:"The nearby lines that do not match themselves."`
	ContextAfter  []ContextLine `json:"context_after,omitzero"`
}

// ContextLine is a line near a match.
type ContextLine struct {
	Line int    `json:"line"`
	Text string `json:"text"`
}

// GrepResult is the result of grep.
type GrepResult struct {
	Matches          []GrepMatch `json:"matches,omitzero" jsonschema:"Sorted by path and line. After a limit was reached, what git ignores comes last."`
	Truncated        bool        `json:"truncated" jsonschema:"There may be more matches."`
	TruncationReason Truncation  `json:"truncation_reason,omitzero"`
}

// Grep finds lines in text files, across routes. Like grep -r, it does not follow
// the symlinks that it meets on its way. If a route fails, it returns the others'
// matches together with an error that names it.
func (t *Toolbox) Grep(ctx context.Context, args GrepArgs) (GrepResult, error) {
	in := invocation{tool: "grep", args: args, paths: []string{cmp.Or(args.Path, "/")}, readOnly: true, dialect: args.Dialect}
	return invoke(ctx, t, in, func(ctx context.Context, paths []string, _ Step) (GrepResult, error) {
		g, err := t.newGrep(args, paths[0])
		if err != nil {
			return GrepResult{}, err
		}
		tr, err := t.searchRoot(ctx, paths[0])
		if tr == nil {
			return GrepResult{Matches: []GrepMatch{}}, err
		}
		g.named = !tr.last().Mode.IsDir()
		reason, err := g.run(ctx, tr, paths[0])
		matches, reason := g.found.finish(reason)
		return GrepResult{Matches: matches, Truncated: reason != "", TruncationReason: reason}, g.explainEmpty(len(matches), err)
	})
}

type grep struct {
	walker
	args     GrepArgs
	matcher  *text.Matcher
	found    *results[GrepMatch]
	encoding text.Encoding // if args name one
	named    bool          // path is a file, which is searched whatever it holds
}

func (t *Toolbox) newGrep(args GrepArgs, dir string) (g *grep, err error) {
	switch {
	case strings.Contains(args.Pattern, "\n"):
		return nil, fail(CodeInvalidArgument, "the pattern holds a newline, but grep matches within one line: search for one line, with context_lines")
	case len(args.Pattern) > text.MaxLineText:
		return nil, fail(CodeInvalidArgument, "the pattern has %d bytes, and the limit is %d", len(args.Pattern), text.MaxLineText)
	case args.ContextLines < 0 || args.ContextLines > maxContext:
		return nil, fail(CodeInvalidArgument, "context_lines is %d: use 0 to %d", args.ContextLines, maxContext)
	}
	g = &grep{walker: walker{t: t, query: backends.Query{Content: true}}, args: args}
	g.matcher, err = text.NewMatcher(args.Pattern, args.Regex, args.IgnoreCase)
	if err != nil {
		return nil, fail(CodeInvalidArgument, "%v (the syntax is RE2, which has no lookaround or backreferences; without regex the pattern is literal)", err)
	}
	if args.Glob != "" {
		g.filter, err = t.newFilter(args.Glob, dir, args.Hidden || args.Dialect == JavaScript, true)
		if err != nil {
			return nil, err
		}
	}
	g.found, err = newResults(args.MaxCount, GrepMatch.size)
	if err != nil {
		return nil, err
	}
	if args.Encoding != "" {
		g.encoding, err = t.encodingOf(args.Encoding, 0, "")
	}
	if err != nil {
		return nil, err
	}
	if !args.Regex && (g.encoding.IsUTF8() || g.encoding.IsNeutral(args.Pattern)) {
		g.query.Literal, g.query.IgnoreCase = args.Pattern, args.IgnoreCase
	}
	g.past, g.visit = g.found.past, g.search
	return g, nil
}

func (m GrepMatch) size() int {
	const overhead = 24
	size := overhead + len(m.Path) + len(m.Text)
	for _, lines := range [][]ContextLine{m.ContextBefore, m.ContextAfter} {
		for _, line := range lines {
			size += overhead + len(line.Text)
		}
	}
	return size
}

// search greps one file.
func (g *grep) search(n node, in *gitignore.Dir) error {
	js := g.args.Dialect == JavaScript
	if !n.Mode.IsFile() || js && !g.named && namedAsMedia(n.Path, JavaScript) || !g.allows(n, mayRead) {
		return nil
	}
	buf := blocks.Get().(*[blockSize]byte)
	defer blocks.Put(buf)
	encoding := g.encoding
	if g.args.Encoding == "" {
		encoding = tree.EncodingOf(g.t.b, n.ID, "")
	}
	if n.Size < blockSize && encoding.IsUTF8() {
		size, err := g.t.b.ReadAt(g.ctx, n.ID, buf[:], 0)
		if err != nil || size < blockSize && g.matcher.RulesOut(buf[:size]) {
			return err
		}
	}
	var lines []text.Line
	err := g.t.view(g.ctx, &n, func(content io.Reader) (err error) {
		lines, err = g.scan(content, encoding, buf[:], func() bool { return !g.wanted(n.Path, in) })
		return err
	})
	g.found.add(n.Path, in, g.matches(g.t.show(n.Path), lines)...)
	return err
}

// scan returns a file's matching lines and their context, up to just over the limits.
func (g *grep) scan(content io.Reader, encoding text.Encoding, buf []byte, stop func() bool) (lines []text.Line, err error) {
	br, head, done, err := buffer(content)
	defer done()
	encoding = encoding.Of(head)
	if err != nil || !g.named && encoding.LooksBinary(head) {
		return nil, err
	}
	count, size, last := 0, 0, 0
	err = g.matcher.Search(encoding.NewReader(br, g.args.Dialect == JavaScript), buf, g.args.ContextLines, stop, func(line text.Line) bool {
		if !utf8.ValidString(line.Text) {
			line.Text = format.EscapePath(line.Text)
		}
		lines, size = append(lines, line), size+len(line.Text)
		if line.Match {
			count++
		}
		if count <= g.found.limit && line.Match {
			last = line.Number
		}
		// One match too many shows that the result is cut; the others get their context.
		wanted := count <= g.found.limit || line.Number < last+g.args.ContextLines
		return wanted && size <= 2*maxResultBytes
	})
	return lines, err
}

// matches gives each matching line its context.
func (g *grep) matches(path string, lines []text.Line) []GrepMatch {
	var matches []GrepMatch
	context := []ContextLine{}
	for _, line := range lines {
		if line.Match {
			matches = append(matches, GrepMatch{Path: path, Line: line.Number, Text: line.Text, Truncated: line.Cut})
		} else {
			context = append(context, ContextLine{line.Number, line.Text})
		}
	}
	between := func(from, to int) []ContextLine {
		order := func(c ContextLine, line int) int { return c.Line - line }
		i, _ := slices.BinarySearchFunc(context, from, order)
		j, _ := slices.BinarySearchFunc(context, to+1, order)
		return context[i:j:j]
	}
	if reach := g.args.ContextLines; reach > 0 {
		for i, m := range matches {
			matches[i].ContextBefore, matches[i].ContextAfter = between(m.Line-reach, m.Line-1), between(m.Line+1, m.Line+reach)
		}
	}
	return matches
}
