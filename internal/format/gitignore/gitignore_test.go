package gitignore

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestAgreesWithGit(t *testing.T) {
	files := strings.Fields("a.go a.log keep.log build/x src/a.go src/a.log src/build/x src/gen/a.go doc/build doc/a/b/c.tmp #x")
	for _, patterns := range [][2]string{
		{"\uFEFF*.log\r\n!keep.log\r\n#x\r\n\r\nbuild/\r\n", ""},
		{"/build\ndoc/**/*.tmp  \n\\#x", "gen/\n"},
		{"*.log\n!src\n", ""},
		{"*.log\n", "!a.log\n/a.go\n"},
		{"*.log\n/*\n!/src\n", ""},
		{"*\n!*/\n!*.go\n", ""},
		{"src/\n!src/a.go\n", "!a.go\n"},
		{"**/build\nsrc/*.go\n", ""},
	} {
		top := t.TempDir()
		content := map[string]string{File: patterns[0], "src/" + File: patterns[1]}
		for _, name := range append([]string{File, "src/" + File}, files...) {
			path := filepath.Join(top, name)
			if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(path, []byte(content[name]), 0o666); err != nil {
				t.Fatal(err)
			}
		}
		git := exec.Command("sh", "-ec", "git init -q; git ls-files --others --exclude-per-directory="+File)
		git.Dir = top
		out, err := git.Output()
		if err != nil {
			t.Fatal(err)
		}
		for _, file := range files {
			dir, names := new(Dir), strings.Split(file, "/")
			dir.Add([]byte(patterns[0]))
			for i, name := range names[:len(names)-1] {
				dir = dir.Enter(name)
				dir.Add([]byte(content[strings.Join(names[:i+1], "/")+"/"+File]))
			}
			want := !slices.Contains(strings.Fields(string(out)), file)
			if got := dir.Ignores(names[len(names)-1], false); got != want {
				t.Errorf("%q: %s is ignored: %v, and by git: %v", patterns, file, got, want)
			}
		}
	}
}
