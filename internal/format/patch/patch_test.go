package patch_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/patch"
)

func file(data string) patch.File {
	return patch.File{Mode: backends.TypeFile | 0o644, Data: []byte(data)}
}

func script(data string) patch.File {
	return patch.File{Mode: backends.TypeFile | 0o755, Data: []byte(data)}
}

func link(target string) patch.File {
	return patch.File{Mode: backends.TypeSymlink | 0o777, Data: []byte(target)}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func randomText(rng *rand.Rand) patch.File {
	var text strings.Builder
	for range rng.IntN(300) {
		fmt.Fprintf(&text, "%d\n", rng.IntN(1+rng.IntN(200)))
	}
	return file(text.String()[:max(0, text.Len()-rng.IntN(2))])
}

func TestGitAppliesEveryKindOfChangeBothWays(t *testing.T) {
	cases := map[string][2]patch.File{
		"new": {{}, file("a\n")}, "gone": {file("a\n"), {}}, "new empty": {{}, file("")}, "gone empty": {file(""), {}},
		"emptied": {file("a\n"), file("")}, "no newline": {file("a\nb"), file("a\nb\nc")}, "crlf": {file("a\r\nb\r\n"), file("a\r\nc\r\n")},
		"mode only": {file("a"), script("a")}, "mode and text": {script("a\n"), file("b\n")},
		"link": {link("a"), link("b")}, "to link": {file("a\n"), link("a")}, "from link": {link("a"), file("a\n")},
		"binary": {file("\x00\x01"), file(strings.Repeat("\x00\xffabc", 999))}, "new binary": {{}, file("\x00")},
		"latin1": {file("\xe9\n"), file("\xe8\n")}, "dashes": {file("-- a\n"), file("++ b\n")},
	}
	for _, name := range []string{"tab\there", "new\nline", `q"uo\te`, "bad\xff", "é 日本", "esc\x1b[0m", " edge ", "d/e/e p"} {
		cases[name] = [2]patch.File{file("1\n"), file("2\n")}
		cases[name+".mode"] = [2]patch.File{file("1\n"), script("1\n")}
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for i := range 100 {
		cases[fmt.Sprint("random", i)] = [2]patch.File{randomText(rng), randomText(rng)}
	}
	dir := t.TempDir()
	var text bytes.Buffer
	for name, c := range cases {
		must(t, patch.Note(&text, name, "a remark\nin two lines"))
		must(t, patch.Write(&text, "/"+name, c[0], c[1], patch.Options{}))
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if c[0].Mode.IsSymlink() {
			must(t, os.Symlink(string(c[0].Data), path))
		} else if c[0].Mode.IsFile() {
			must(t, os.WriteFile(path, c[0].Data, os.FileMode(c[0].Mode.Perm())))
		}
	}
	for i, args := range [][]string{{"apply"}, {"apply", "--reverse"}} {
		git := exec.CommandContext(t.Context(), "git", args...)
		git.Dir, git.Stdin = dir, bytes.NewReader(text.Bytes())
		if out, err := git.CombinedOutput(); err != nil {
			t.Fatalf("git %v: %v\n%s", args, err, out)
		}
		for name, c := range cases {
			if i == 1 && c[0].Mode.Type() != c[1].Mode.Type() && c[0].Mode != 0 {
				continue // git does not reverse its own changes of type either
			}
			if got, want := load(filepath.Join(dir, name)), c[1-i]; got.Mode != want.Mode || !bytes.Equal(got.Data, want.Data) {
				t.Errorf("git %v left %q as %o %q, want %o %q", args, name, got.Mode, got.Data, want.Mode, want.Data)
			}
		}
	}
}

func load(path string) patch.File {
	if target, err := os.Readlink(path); err == nil {
		return link(target)
	}
	info, err := os.Stat(path)
	if err != nil {
		return patch.File{}
	}
	data, _ := os.ReadFile(path)
	if info.Mode()&0o100 != 0 {
		return script(string(data))
	}
	return file(string(data))
}

func TestManyScatteredEditsStaySmall(t *testing.T) {
	var before, after, text bytes.Buffer
	for i := range 10000 {
		fmt.Fprintln(&before, i)
		if i%20 == 0 {
			after.WriteString("changed ")
		}
		fmt.Fprintln(&after, i)
	}
	must(t, patch.Write(&text, "f", file(before.String()), file(after.String()), patch.Options{}))
	if got := strings.Count(text.String(), "\n-") - 1; got != 500 {
		t.Errorf("%d lines removed, want 500", got)
	}
}

func TestWhatGitCannotSayIsNoted(t *testing.T) {
	var text bytes.Buffer
	must(t, patch.Write(&text, "/f", file("a"), patch.File{Mode: backends.TypeFile | 0o600, Data: []byte("a")}, patch.Options{}))
	must(t, patch.Write(&text, "/p", patch.File{}, patch.File{Mode: backends.TypeFIFO}, patch.Options{}))
	must(t, patch.Write(&text, "/d", patch.File{}, patch.File{Mode: backends.TypeDir}, patch.Options{}))
	if want := "# /f: mode changed from 0644 to 0600\n# /p: a special file changed\n"; text.String() != want {
		t.Errorf("got %q, want %q", &text, want)
	}
}

func TestShowColoursLinesAndDisarmsEscapes(t *testing.T) {
	var text, shown bytes.Buffer
	must(t, patch.Write(&text, "f", file("-- a\n"), file("\x1b]0;title\a\u009b\r\n"), patch.Options{}))
	must(t, patch.Show(&shown, &text, true))
	if want := "\x1b[31m--- a\x1b[m\n\x1b[32m+\\033]0;title\\007\\302\\233\\r\x1b[m\n"; !strings.HasSuffix(shown.String(), want) {
		t.Errorf("got %q, want it to end in %q", &shown, want)
	}
}
