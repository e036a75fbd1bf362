package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const shellWord = `(?:'[^']*'|"(?:\\.|[^"\\])*"|[^\s'"|&;<>()#` + "`" + `])+`

var (
	shellWords = regexp.MustCompile(shellWord)
	shellCall  = regexp.MustCompile(`(?m)(?:^|[$|&;] |\()deepmount((?: +` + shellWord + `)+)`)
	shellBlock = regexp.MustCompile("(?ms)^```(?:sh|console)\n(.*?)^```")
)

// checkCalls parses each call of deepmount in a script, and returns the commands called.
func checkCalls(t *testing.T, where, script string) (called []string) {
	commands := allCommands()
	for _, call := range shellCall.FindAllStringSubmatch(strings.ReplaceAll(script, "\\\n", " "), -1) {
		argv := shellWords.FindAllString(call[1], -1)
		for i := range argv {
			argv[i] = strings.Trim(argv[i], `'"`)
		}
		argv = commandFirst(argv)
		i := slices.IndexFunc(commands, func(c command) bool { return c.name == argv[0] })
		if i < 0 {
			t.Errorf("%s: deepmount%s: there is no such command", where, call[1])
			continue
		}
		if _, _, err := commands[i].parse(argv[1:]); err != nil {
			t.Errorf("%s: deepmount%s: %v", where, call[1], err)
		}
		called = append(called, argv[0])
	}
	return called
}

func TestEveryCommandHasAnExample(t *testing.T) {
	checkCalls(t, "the help", firstExample)
	for _, c := range allCommands() {
		if !slices.Contains(checkCalls(t, "the help of "+c.name, c.examples), c.name) {
			t.Errorf("the help of %s has no example of it", c.name)
		}
	}
}

// This covers the commands that test/docs cannot run, too.
func TestTheManualsCommandsParse(t *testing.T) {
	pages, _ := filepath.Glob("../../../docs/*.md")
	for _, page := range append(pages, "../../../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range shellBlock.FindAllStringSubmatch(string(text), -1) {
			checkCalls(t, filepath.Base(page), block[1])
		}
	}
}
