package patch

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// sourceLines are like a program's: a third of them are blank or a brace.
func sourceLines(random *rand.Rand, count int) (lines []string) {
	for range count {
		lines = append(lines, []string{"\n", "}\n", fmt.Sprintln(random.Int())}[min(2, random.IntN(6))])
	}
	return lines
}

func edited(random *rand.Rand, lines []string) []string {
	lines = slices.Clone(lines)
	for range 1 + random.IntN(3) {
		at := random.IntN(len(lines) + 1)
		lines = slices.Replace(lines, at, min(len(lines), at+random.IntN(3)), sourceLines(random, random.IntN(4))...)
	}
	return lines
}

func TestACleanMergeIsGits(t *testing.T) {
	dir := t.TempDir()
	clean, onlyForGit := 0, 0
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 3))
		base := sourceLines(random, 40)
		texts := map[string][]byte{}
		for i, lines := range [][]string{base, edited(random, base), edited(random, base)} {
			name := []string{"base", "ours", "theirs"}[i]
			texts[name] = []byte(strings.Join(lines, ""))
			if err := os.WriteFile(filepath.Join(dir, name), texts[name], 0o644); err != nil {
				t.Fatal(err)
			}
		}
		git := exec.Command("git", "merge-file", "-p", "ours", "base", "theirs")
		git.Dir = dir
		want, gitErr := git.Output()
		merged, _ := Merge(texts["base"], texts["ours"], texts["theirs"])
		switch {
		case merged.Conflicts() > 0 && gitErr == nil:
			onlyForGit++
		case merged.Conflicts() > 0:
		case gitErr != nil || !bytes.Equal(merged.Ours(), want):
			t.Errorf("seed %d: %q gives %q; git gives %q, %v", seed, texts, merged.Ours(), want, gitErr)
		default:
			clean++
		}
	}
	if clean == 0 || onlyForGit > clean/10 {
		t.Errorf("%d merges are clean, and %d more are for git", clean, onlyForGit)
	}
}

func TestMergeKeepsLineEndingsAndEncoding(t *testing.T) {
	utf16 := func(text string) string { return "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00" }
	for name, c := range map[string]struct{ base, ours, theirs, want string }{
		"CRLF":          {"a\r\nb\r\nc", "A\r\nb\r\nc", "a\r\nb\r\nC", "A\r\nb\r\nC"},
		"Latin-1":       {"\xe9\nb\nc\n", "\xe8\nb\nc\n", "\xe9\nb\n\xe7\n", "\xe8\nb\n\xe7\n"},
		"UTF-16":        {utf16("a\nb\nc\n"), utf16("A\nb\nc\n"), utf16("a\nb\nC\n"), utf16("A\nb\nC\n")},
		"a conflict":    {"a\r\nb", "a\r\nx", "a\r\ny", "a\r\n<<<<<<< us\r\nx\r\n=======\r\ny\r\n>>>>>>> them\r\n"},
		"two encodings": {"a\nb\nc\n", "é\nb\nc\n", "a\nb\n\xe9\n", ""},
		"binary":        {"a\n\x00\nc\n", "A\n\x00\nc\n", "a\n\x00\nC\n", ""},
	} {
		merged, isText := Merge([]byte(c.base), []byte(c.ours), []byte(c.theirs))
		if got := string(merged.Marked("us", "them")); got != c.want || isText != (c.want != "") {
			t.Errorf("%s: got %q, %v", name, got, isText)
		}
	}
}
