// Package manual follows a page of the documentation as its reader would.
// CONTRIBUTING.md says how a page marks what to run.
package manual

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/text"
)

// step is something that a page tells its reader to run.
type step struct {
	line   int
	script string
	// shown says that the page shows the output, and then script is one command.
	shown  bool
	output string
	status int
}

// scriptedModel is the `model` of a page's Python. It lists the workspace, and is done.
const scriptedModel = `
from uuid import uuid4
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

class Model(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self

def replies():
    while True:
        yield AIMessage("", tool_calls=[{"id": uuid4().hex, "name": "ls", "args": {"path": "/"}}])
        yield "Done."

model = Model(messages=replies())
`

func parse(page []byte) []step {
	var steps []step
	skip := false
	for node := goldmark.DefaultParser().Parse(text.NewReader(page)).FirstChild(); node != nil; node = node.NextSibling() {
		body := string(node.Lines().Value(page))
		if !skip && body != "" {
			line := 1 + bytes.Count(page[:node.Lines().At(0).Start], []byte("\n"))
			steps = append(steps, stepsOf(language(node, page), body, line)...)
		}
		skip = node.Kind() == ast.KindHTMLBlock && strings.HasPrefix(body, "<!-- not run: ")
	}
	return steps
}

func language(node ast.Node, page []byte) string {
	switch node := node.(type) {
	case *ast.FencedCodeBlock:
		return string(node.Language(page))
	case *ast.HTMLBlock:
		return "html"
	}
	return ""
}

func stepsOf(language, body string, line int) []step {
	setup, isSetup := strings.CutPrefix(body, "<!-- setup\n")
	switch {
	case language == "html" && isSetup:
		return []step{{line: line, script: setup}}
	case language == "sh":
		return []step{{line: line, script: body}}
	case language == "python":
		return []step{{line: line, script: "python - <<'END_OF_PYTHON'" + scriptedModel + body + "END_OF_PYTHON\n"}}
	case language == "console":
		return transcript(body, line)
	}
	return nil
}

var exitComment = regexp.MustCompile(`# exits with (\d+)\n$`)

// transcript splits a console block into its commands, each with the lines below it.
func transcript(body string, line int) []step {
	var steps []step
	for text := range strings.Lines(body) {
		command, prompted := strings.CutPrefix(text, "$ ")
		if prompted || len(steps) == 0 {
			steps = append(steps, step{line: line, shown: true})
		}
		last := &steps[len(steps)-1]
		if prompted || strings.HasSuffix(last.script, "\\\n") {
			last.script += command
		} else {
			last.output += text
		}
		if comment := exitComment.FindStringSubmatch(last.script); comment != nil {
			last.status, _ = strconv.Atoi(comment[1])
		}
		line++
	}
	return steps
}

var (
	clock = regexp.MustCompile(`(\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d`)
	// slowStep is the duration that the log adds to a slow step.
	slowStep = regexp.MustCompile(`(?m), [\d.]+s(\))$| \([\d.]+s\)$`)
)

// normalize takes out of an output what differs between two runs, or two layouts.
func normalize(output string) string {
	output = slowStep.ReplaceAllString(output, "$1")
	var lines strings.Builder
	for line := range strings.Lines(clock.ReplaceAllString(output, "TIME")) {
		if words := strings.Fields(line); len(words) > 0 {
			lines.WriteString(strings.Join(words, " ") + "\n")
		}
	}
	return lines.String()
}

// matches reports whether an output is the one that a page shows.
func matches(shown, got string) bool {
	var pattern strings.Builder
	for line := range strings.Lines(normalize(shown)) {
		if line == "...\n" {
			pattern.WriteString(`(.*\n)*`)
		} else {
			pattern.WriteString(strings.ReplaceAll(regexp.QuoteMeta(line), `\.\.\.`, ".*"))
		}
	}
	return regexp.MustCompile(`\A` + pattern.String() + `\z`).MatchString(normalize(got))
}
