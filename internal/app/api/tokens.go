package api

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/mount"
)

// grant is what a caller may reach. The zero grant, which the socket has too,
// reaches every thread.
type grant struct {
	thread string
	// labels are those that a thread must have. anyValue stands for every value.
	labels map[string]string
}

const anyValue = "*"

func (g grant) limited() bool { return g.thread != "" || len(g.labels) > 0 }

func (g grant) covers(t mount.Thread) bool {
	for name, value := range g.labels {
		if t.Labels[name] == "" || value != anyValue && t.Labels[name] != value {
			return false
		}
	}
	return g.thread == "" || g.thread == t.ID
}

// grants is keyed by each token's digest, so that the time of a search tells
// nothing about a token.
type grants map[[sha256.Size]byte]grant

func (all grants) find(token string) (grant, bool) {
	g, found := all[sha256.Sum256([]byte(token))]
	return g, found
}

// tokenLine is a line of a token file: TOKEN [thread=ID] [NAME=VALUE]...
type tokenLine struct {
	number int
	token  string
	grant  grant
}

// tokenSyntax is a bearer token of RFC 6750.
var tokenSyntax = regexp.MustCompile(`^[\w.~+/-]+=*$`)

// readTokenFile returns at least one line. Its errors never quote the file, since
// any word in it may be a token.
func readTokenFile(path string) ([]tokenLine, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the token file: %w", err)
	}
	var lines []tokenLine
	for i, line := range strings.Split(string(text), "\n") {
		line = spec.Trim(line)
		if line == "" || line[0] == '#' {
			continue
		}
		token, g, err := parseTokenLine(line)
		if err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", path, i+1, err)
		}
		lines = append(lines, tokenLine{i + 1, token, g})
	}
	if len(lines) == 0 {
		return nil, fmt.Errorf("%s holds no token: make one with `openssl rand -hex 32 > %[1]s`", path)
	}
	return lines, nil
}

func parseTokenLine(line string) (string, grant, error) {
	for i, r := range []rune(line) {
		if what := spec.DescribeOdd(r); what != "" && r != '\t' {
			return "", grant{}, fmt.Errorf("character %d is %s: remove or retype it", i+1, what)
		}
	}
	words := strings.Fields(line)
	if !tokenSyntax.MatchString(words[0]) {
		return "", grant{}, errors.New("a line starts with its token, which is letters, digits and -._~+/ with no quotes")
	}
	limits, err := parseLabels(strings.Join(words[1:], ","))
	if err != nil {
		return "", grant{}, errors.New("after the token come only thread=ID and NAME=VALUE, each name once, with values percent-encoded")
	}
	g := grant{thread: limits["thread"], labels: limits}
	delete(g.labels, "thread")
	return words[0], g, nil
}

// ReadToken returns the first token of a token file.
func ReadToken(path string) (string, error) {
	lines, err := readTokenFile(path)
	if err != nil {
		return "", err
	}
	return lines[0].token, nil
}
