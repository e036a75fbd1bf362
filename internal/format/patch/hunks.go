package patch

import (
	"bytes"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"
)

const contextLines = 3

func hunks(out *bytes.Buffer, before, after string) {
	a, b := slices.Collect(strings.Lines(before)), slices.Collect(strings.Lines(after))
	for rest := edits(a, b); len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].Start-rest[n-1].End <= 2*contextLines {
			n++
		}
		first, last := rest[0], rest[n-1]
		lead, trail := min(contextLines, first.Start), min(contextLines, len(a)-last.End)
		fmt.Fprintf(out, "@@ -%s +%s @@\n", span(first.Start-lead, last.End+trail), span(first.ReplStart-lead, last.ReplEnd+trail))
		at := first.Start - lead
		for _, e := range rest[:n] {
			writeLines(out, ' ', a[at:e.Start])
			writeLines(out, '-', a[e.Start:e.End])
			writeLines(out, '+', b[e.ReplStart:e.ReplEnd])
			at = e.End
		}
		writeLines(out, ' ', a[at:at+trail])
		rest = rest[n:]
	}
}

func span(start, end int) string {
	switch end - start {
	case 0:
		return fmt.Sprintf("%d,0", start)
	case 1:
		return fmt.Sprint(end)
	}
	return fmt.Sprintf("%d,%d", start+1, end-start)
}

func writeLines(out *bytes.Buffer, sign byte, lines []string) {
	for _, line := range lines {
		out.WriteByte(sign)
		out.WriteString(line)
		if !strings.HasSuffix(line, "\n") {
			out.WriteString("\n\\ No newline at end of file\n")
		}
	}
}

// edits compares the stretches between anchors one by one. Left to itself, lcs
// gives up after a hundred differences and replaces all that lies between.
func edits(a, b []string) []lcs.Diff {
	var all []lcs.Diff
	i, j := 0, 0
	for _, next := range append(anchors(a, b), pair{len(a), len(b)}) {
		if !slices.Equal(a[i:next.a], b[j:next.b]) {
			for _, e := range lcs.DiffLines(a[i:next.a], b[j:next.b]) {
				all = append(all, lcs.Diff{Start: i + e.Start, End: i + e.End, ReplStart: j + e.ReplStart, ReplEnd: j + e.ReplEnd})
			}
		}
		i, j = next.a+1, next.b+1
	}
	return all
}

// pair is a line's place on each side.
type pair struct{ a, b int }

// anchors returns the longest run, in order on both sides, of the lines that
// each side holds once.
func anchors(a, b []string) []pair {
	inA, inB := unique(a), unique(b)
	var pairs []pair
	var previous, tails []int // indexes into pairs; tails[n] ends the best run of n+1
	for i, line := range a {
		j, ok := inB[line]
		if !ok || j < 0 || inA[line] < 0 {
			continue
		}
		n := sort.Search(len(tails), func(n int) bool { return pairs[tails[n]].b > j })
		if n == len(tails) {
			tails = append(tails, 0)
		}
		tails[n] = len(pairs)
		pairs, previous = append(pairs, pair{i, j}), append(previous, tails[max(0, n-1)])
	}
	run := make([]pair, len(tails))
	if len(run) > 0 {
		for n, at := len(run)-1, tails[len(run)-1]; n >= 0; n, at = n-1, previous[at] {
			run[n] = pairs[at]
		}
	}
	return run
}

// unique maps each line to its place, or to -1 if it has several.
func unique(lines []string) map[string]int {
	places := make(map[string]int, len(lines))
	for i, line := range lines {
		if _, seen := places[line]; seen {
			i = -1
		}
		places[line] = i
	}
	return places
}
