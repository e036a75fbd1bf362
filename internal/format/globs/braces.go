package globs

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const maxAlternatives = 1000

var errTooMany = fmt.Errorf("its braces give over %d alternatives: use * or [...] for some", maxAlternatives)

// expand returns the patterns that the braces stand for.
func expand(pattern string) ([]string, error) {
	out := []string{""}
	for {
		open := indexBare(pattern, "{")
		if open < 0 {
			return product(out, pattern, []string{""})
		}
		choices, rest, err := expandGroup(pattern[open+1:])
		if err != nil {
			return nil, err
		}
		out, err = product(out, pattern[:open], choices)
		if err != nil {
			return nil, err
		}
		pattern = rest
	}
}

// expandGroup expands what follows a {, up to its }.
func expandGroup(text string) (choices []string, rest string, err error) {
	parts, rest, err := splitGroup(text)
	if err != nil {
		return nil, "", err
	}
	if len(parts) == 1 {
		if numbers, err := expandRange(parts[0]); numbers != nil || err != nil {
			return numbers, rest, err
		}
		// As in the shell, braces without a comma are plain characters.
		parts[0] = `\{` + parts[0] + `\}`
	}
	for _, part := range parts {
		more, err := expand(part)
		if err != nil {
			return nil, "", err
		}
		choices = append(choices, more...)
		if len(choices) > maxAlternatives {
			return nil, "", errTooMany
		}
	}
	return choices, rest, nil
}

func splitGroup(text string) (parts []string, rest string, err error) {
	for start, at, depth := 0, 0, 0; ; at++ {
		i := indexBare(text[at:], "{,}")
		if i < 0 {
			return nil, "", errors.New(`a { is not closed: add a }, or write \{ for the character itself`)
		}
		at += i
		switch {
		case text[at] == '{':
			depth++
		case text[at] == '}' && depth == 0:
			return append(parts, text[start:at]), text[at+1:], nil
		case text[at] == '}':
			depth--
		case depth == 0:
			parts, start = append(parts, text[start:at]), at+1
		}
	}
}

// expandRange returns the numbers of "1..9" or "01..12", or nil for other text.
func expandRange(text string) ([]string, error) {
	from, to, _ := strings.Cut(text, "..")
	a, okFrom := number(from)
	b, okTo := number(to)
	if !okFrom || !okTo {
		return nil, nil
	}
	if max(a, b)-min(a, b) >= maxAlternatives {
		return nil, errTooMany
	}
	width := 0
	if len(from) > 1 && from[0] == '0' || len(to) > 1 && to[0] == '0' {
		width = max(len(from), len(to))
	}
	var numbers []string
	for n := min(a, b); n <= max(a, b); n++ {
		numbers = append(numbers, fmt.Sprintf("%0*d", width, n))
	}
	return numbers, nil
}

func number(text string) (uint64, bool) {
	n, err := strconv.ParseUint(text, 10, 63)
	return n, err == nil
}

func product(heads []string, middle string, tails []string) ([]string, error) {
	if len(heads)*len(tails) > maxAlternatives {
		return nil, errTooMany
	}
	out := make([]string, 0, len(heads)*len(tails))
	for _, head := range heads {
		for _, tail := range tails {
			out = append(out, head+middle+tail)
		}
	}
	return out, nil
}

// indexBare finds the first of chars that is neither escaped nor inside a [set].
func indexBare(text, chars string) int {
	sets := true
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '[' && sets:
			_, rest, err := parseSet(text[i+1:])
			sets = err == nil
			if sets {
				i = len(text) - len(rest) - 1
			}
		case strings.IndexByte(chars, c) >= 0:
			return i
		}
	}
	return -1
}
