package text

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

var marks = []string{"", utf8BOM, "\xFF\xFE", "\xFE\xFF"}

// saved returns text as a file with that byte order mark.
func saved(bom, text string) []byte {
	return must(of([]byte(bom)).EncodeFile([]byte(text)))
}

var of = Encoding{}.Of

func parse(file []byte) (*Document, error) { return of(file).Parse(file) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func random(rng *rand.Rand, most int, parts ...string) string {
	var b strings.Builder
	for range rng.IntN(most + 1) {
		b.WriteString(parts[rng.IntN(len(parts))])
	}
	return b.String()
}

var toLF = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func TestReaderGivesTheSameTextByteByByte(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for i := range 2000 {
		text := random(rng, 12, "a", "é", "😀", "\r", "\n", "\r\n")
		file := saved(marks[i%len(marks)], text)
		got, err := io.ReadAll(of(file).NewReader(iotest.OneByteReader(bytes.NewReader(file)), false))
		if err != nil || string(got) != toLF.Replace(text) {
			t.Fatalf("%q reads as %q, %v", file, got, err)
		}
	}
}

func TestSniff(t *testing.T) {
	for _, bom := range marks {
		for pad := range 4 {
			if file := saved(bom, strings.Repeat("a", pad)+strings.Repeat("😀", SniffSize)); of(file).Sniff(file) > 0 {
				t.Errorf("mark %q, shifted by %d: a character on the edge was taken for binary", bom, pad)
			}
		}
	}
	for _, file := range []string{"caf\xe9", "a\xc3", "\xFF\xFEa", "\xFF\xFE\x00\xD8a\x00", "\xFF\xFE\x00\x00a\x00\x00\x00"} {
		if _, err := parse([]byte(file)); err == nil || of([]byte(file)).Sniff([]byte(file)) == 0 {
			t.Errorf("%q passed for text", file)
		}
	}
}

func TestPagesAgreeWithSplitting(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	for range 20_000 {
		text := random(rng, 12, "a", "b", "\n")
		lines := slices.Collect(strings.Lines(text))
		w := Window{Offset: rng.IntN(6), Limit: rng.IntN(5), MaxBytes: 100, Count: rng.IntN(2) == 0}
		page, err := ReadPage(strings.NewReader(text), make([]byte, 1+rng.IntN(5)), w)
		want := lines[min(w.Offset, len(lines)):min(w.Offset+w.Limit, len(lines))]
		if err != nil || string(page.Text) != strings.Join(want, "") || page.Lines != len(want) ||
			page.More != (w.Offset+w.Limit < len(lines)) || (w.Count || !page.More) && page.Total != len(lines) {
			t.Fatalf("%q, %+v: got %+v, %v", text, w, page, err)
		}
	}
}

func TestPageIsCutAfterALineOrACharacter(t *testing.T) {
	for text, want := range map[string]string{"ab\ncdefg\nh": "ab\n", "abcdé\nx": "abcd"} {
		page, err := ReadPage(strings.NewReader(text), make([]byte, 3), Window{Limit: 9, MaxBytes: 5, Count: true})
		if err != nil || string(page.Text) != want || page.Lines != 1 || !page.Cut || !page.More {
			t.Errorf("%q: got %+v, %v", text, page, err)
		}
	}
}

func TestEditKeepsLineEndings(t *testing.T) {
	for _, c := range []struct{ file, from, to, want string }{
		{"a\r\nb\r\nc", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc"},
		{"a\r\nb", "b", "b\nc", "a\r\nb\r\nc"},
		{"a\rb\r", "a", "x\ny", "x\ry\rb\r"},
		{"a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "a\nb\nX\nd\n", "a\r\nb\nX\r\nd\n"},
		{"a\r\nb\nc\r\n", "a\nb\nc", "A\nB\nC", "A\r\nB\nC\r\n"},
		{"a\r\nb\n", "\nb", "", "a\n"},
		{"1%\r2%\ndone\n", "1%", "x\ny", "x\ny\r2%\ndone\n"},
		{"a\r\nb\r\n", "a\r\nb", "a\nb", "a\nb\r\n"},
		{"a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n"},
		{"a\r\n", "a", "x\r\ny", "x\r\ny\r\n"},
		{"k\r\nk\n", "k", "1\n2", "1\r\n2\r\n1\n2\n"},
	} {
		for _, bom := range marks {
			doc, _ := parse(saved(bom, c.file))
			if got := must(doc.Find(c.from, c.to, false).Apply()); !bytes.Equal(got, saved(bom, c.want)) {
				t.Errorf("mark %q, %+q: got %q", bom, c, got)
			}
		}
	}
}

func TestWhatIsReadCanBeEdited(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	for i := range 10_000 {
		bom := marks[i%len(marks)]
		parts := []string{"a", "é", "😀", "x\r-", "\n", "\r\n"}
		before, old, after := random(rng, 5, parts...), "<"+random(rng, 5, parts...)+">", random(rng, 5, parts...)
		to := "(" + random(rng, 5, "a", "\n-") + ")"
		doc, _ := parse(saved(bom, before+old+after))
		edit := doc.Find(toLF.Replace(old), to, false)
		got := must(edit.Apply())
		edited, _ := parse(got)
		if edit.Count != 1 || !bytes.HasPrefix(got, saved(bom, before)) || !bytes.HasSuffix(got, saved(bom, after)[len(bom):]) ||
			string(edited.shown) != toLF.Replace(before+to+after) {
			t.Fatalf("%q %q %q to %q: got %q", before, old, after, to, got)
		}
	}
}

func searchAll(t *testing.T, m *Matcher, text string, bufSize, context int) (lines []Line) {
	t.Helper()
	err := m.Search(strings.NewReader(text), make([]byte, bufSize), context, func() bool { return false }, func(l Line) bool {
		lines = append(lines, l)
		return true
	})
	if err != nil {
		t.Fatal(err)
	}
	return lines
}

func TestSearchAgreesWithRegexp(t *testing.T) {
	rng := rand.New(rand.NewPCG(4, 4))
	for i := range 10_000 {
		regex, fold, context := i&1 > 0, i&2 > 0, rng.IntN(3)
		pattern := random(rng, 3, "a", "B", "é", "z", ".")
		source := regexp.QuoteMeta(pattern)
		if regex {
			pattern = random(rng, 3, "a", "B", "É", "z+", ".", "^", "$", "|", "(az)?")
			source = pattern
		}
		re := regexp.MustCompile(map[bool]string{true: "(?i)"}[fold] + source)
		text := random(rng, 60, "a", "A", "b", "B", "é", "É", "z", "z", ".", "\n", "\n")
		all := slices.Collect(strings.Lines(text))
		hit := func(line string) bool { return re.MatchString(strings.TrimSuffix(line, "\n")) }
		var want []Line
		for n, line := range all {
			if slices.ContainsFunc(all[max(n-context, 0):min(n+context+1, len(all))], hit) {
				want = append(want, Line{Number: n + 1, Text: strings.TrimSuffix(line, "\n"), Match: hit(line)})
			}
		}
		m, err := NewMatcher(pattern, regex, fold)
		if err != nil {
			t.Fatal(err)
		}
		if got := searchAll(t, m, text, 1+rng.IntN(80), context); !reflect.DeepEqual(got, want) || want != nil && m.RulesOut([]byte(text)) {
			t.Fatalf("%q (regex %v, fold %v, context %d) in %q:\ngot  %v\nwant %v", pattern, regex, fold, context, text, got, want)
		}
	}
}

func TestSearchOfAnOverlongLine(t *testing.T) {
	m, _ := NewMatcher("needle", false, false)
	filler := strings.Repeat("é", maxLine/2-2)
	var got []string
	for _, l := range searchAll(t, m, filler+"needle"+filler+filler+"needle\nneedle", 1<<16, 1) {
		got = append(got, fmt.Sprint(l.Number, l.Cut, strings.Contains(l.Text, "needle"), FirstInvalidLine([]byte(l.Text))))
	}
	if want := []string{"1 true true 0", "2 false true 0"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
