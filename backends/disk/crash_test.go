package disk

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

const crashed = 42

// crashAt is a process that replaces or creates a file, and dies at a stage.
func crashAt(t *testing.T, dir, stage, name string) {
	s := mustOpen(t, dir, defaultLimits())
	s.step = func(reached string) {
		if reached == stage {
			os.Exit(crashed)
		}
	}
	content := strings.NewReader("new\n")
	attr, err := tree.Resolve(t.Context(), s, name)
	if err == nil {
		_, err = s.Replace(t.Context(), attr.ID, content, backends.AnyVersion)
	} else {
		_, err = s.Create(t.Context(), backends.Root, name, backends.Node{Mode: backends.TypeFile | 0o644, Content: content})
	}
	t.Fatalf("never reached the stage: %v", err)
}

func TestACrashLeavesOldOrNew(t *testing.T) {
	if args := strings.Split(os.Getenv("DISK_TEST_CRASH"), "\n"); len(args) == 3 {
		crashAt(t, args[0], args[1], args[2])
	}
	const old = "the old text\n"
	for _, c := range []struct{ stage, name, meanwhile, want string }{
		{"drafted", "missing", "", old + old},
		{"drafted", "single", "", old + old},
		{"drafted", "dir/linked", "", old + old},
		{"journaled", "dir/linked", "", old + "new\n"},
		{"journaled", "dir/linked", "printf ne 1<>other", old + "new\n"},
		{"overwritten", "dir/linked", "", old + "new\n"},
		{"journaled", "dir/linked", "touch -t 200101010000 " + workName + "/*; echo later >other", old + "later\n"},
		{"journaled", "dir/linked", "rm -r dir", old + old},
	} {
		r := newRig(t, defaultLimits(), "mkdir dir; echo the old text | tee single >other; ln other dir/linked")
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "DISK_TEST_CRASH="+r.path+"\n"+c.stage+"\n"+c.name)
		if output, _ := child.CombinedOutput(); child.ProcessState.ExitCode() != crashed {
			t.Fatalf("%+v: %s", c, output)
		}
		r.sh(c.meanwhile)
		check(t, mustOpen(t, r.path, defaultLimits()).Close())
		r.prints("test ! -e missing; test ! -e "+workName+"; cat single other", c.want)
	}
}

func TestJournalFormats(t *testing.T) {
	v1, err := os.ReadFile("../../test/fixtures/disk-journal/v1/journal")
	check(t, err)
	for journal, want := range map[string]string{
		string(v1): "", "deepmount journal 2 {}\n": "newer", "rubbish": "damaged", "deepmount journal 1 \"../outside\"\n": "invalid",
	} {
		r := newRig(t, defaultLimits(), "mkdir dir; echo torn >'dir/a file'")
		r.sh("mkdir " + workName)
		name := journalName(status{Attr: r.resolve("dir/a file")})
		check(t, os.WriteFile(filepath.Join(r.path, workName, name), []byte(journal), 0o600))
		b, err := Open(r.path)
		if want == "" {
			check(t, err)
			check(t, b.Close())
			r.prints("cat 'dir/a file'", "the new content\n")
		} else if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want it to say %q", journal, err, want)
		}
	}
}

func TestOpenNeedsADirectory(t *testing.T) {
	if _, err := Open(filepath.Join(t.TempDir(), "missing")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
