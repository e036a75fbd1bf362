//go:build linux

package history

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/test/internal/postgres"
)

var modelKinds = []string{"memory", "bolt", "disk", "direct", "overlay", "postgres"}

// snapshot has the mode and content of each path, or [refused].
type snapshot map[string]string

const refused = "refused"

func (s snapshot) below(top string) snapshot {
	part := maps.Clone(s)
	maps.DeleteFunc(part, func(path, _ string) bool { return path != top && !strings.HasPrefix(path, top+"/") })
	return part
}

func (s snapshot) differences(other snapshot) []string {
	paths := slices.Concat(slices.Collect(maps.Keys(s)), slices.Collect(maps.Keys(other)))
	slices.Sort(paths)
	return slices.DeleteFunc(slices.Compact(paths), func(path string) bool { return s[path] == other[path] })
}

// subject is a workspace whose route /r/ is under test.
type subject struct {
	t    *testing.T
	w    *harness.Workspace
	kind string
	// behind is where a second writer reaches the route's store, if one can.
	behind string
	// flags is a directory by which a command is paused, and flagsSeen its path for the command.
	flags, flagsSeen string
	paused           bool
	trace            []string
}

// newSubject keeps the store and the history in dir.
func newSubject(t *testing.T, kind, dir string) *subject {
	s := &subject{t: t, kind: kind, flags: harness.TempDir(t)}
	s.flagsSeen = s.flags
	spec, execFlags := kind, []string{"--exec", "shell"}
	switch kind {
	case "bolt":
		spec += ":" + dir + "/store.db"
	case "disk", "overlay":
		s.behind = dir + "/files"
		harness.Check(t, os.Mkdir(s.behind, 0o755))
		spec += ":" + s.behind
	case "direct":
		s.behind, s.flagsSeen = dir+"/files", "/flags"
		harness.Check(t, os.Mkdir(s.behind, 0o755))
		spec, execFlags = "disk:"+s.behind+"?direct", []string{"--exec", "sandbox", "-r", "/flags/=disk:" + s.flags, "--history-exclude", "/flags"}
	case "postgres":
		spec = postgres.Start(t).Database(t) + "&namespace=model"
		s.behind = harness.Mount(t, "-r", "/="+spec, "--no-history").Dir
	}
	s.w = harness.New(t, "-r", "/r/="+spec, "--history-max-size", "4M", "--history-max-memory", "4M", "--history-exclude", "fence")
	s.w.State, s.w.Args = dir+"/state", append(s.w.Args, execFlags...)
	s.w.Start()
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("the last actions:\n" + strings.Join(s.trace[max(0, len(s.trace)-40):], "\n"))
		}
	})
	return s
}

func (s *subject) note(words ...any) {
	s.trace = append(s.trace, strings.TrimSpace(fmt.Sprintln(words...)))
}

func (s *subject) run(args ...string) harness.Result {
	result := s.w.Run(args...)
	s.note(args, "=>", result.Status, result.Stdout, result.Stderr)
	return result
}

// writesInMount reports whether the second writer must go through the mount. What it
// wrote in a direct route's directory during a command would be that command's.
func (s *subject) writesInMount() bool { return s.kind == "direct" && s.paused }

// writeBehind returns when the store has the script's changes.
func (s *subject) writeBehind(script string) {
	if s.behind == "" {
		return
	}
	if s.writesInMount() {
		s.note("in the mount:", script)
		harness.Sh(s.t, s.w.Path("r"), "set +e; "+script).OK(s.t)
		return
	}
	s.note("behind the mount:", script)
	harness.Sh(s.t, s.behind, "set +e; "+script).OK(s.t)
	if s.kind == "postgres" {
		harness.Sh(s.t, s.behind, "sync .; find . -type f -exec sync {} +").OK(s.t)
	}
}

// now returns a plain copy of the route. It keeps out of the mount where it can,
// since reading a directory there has it watched.
func (s *subject) now() (now snapshot) {
	switch s.kind {
	case "disk", "direct":
		return s.read(s.behind)
	case "overlay":
		// Changes are reported in order, so all earlier ones show once this does.
		fence := fmt.Sprint(len(s.trace))
		_, _ = os.ReadFile(s.w.Path("r/fence"))
		harness.Check(s.t, os.WriteFile(s.behind+"/fence", []byte(fence), 0o644))
		harness.Eventually(s.t, "the mount shows the directory's changes", func() bool {
			text, _ := os.ReadFile(s.w.Path("r/fence"))
			return string(text) == fence
		})
	case "postgres":
		harness.Eventually(s.t, "both mounts show the same", func() bool {
			now = s.read(s.behind)
			return maps.Equal(now, s.read(s.w.Path("r"))) && !slices.Contains(slices.Collect(maps.Values(now)), refused)
		})
		return now
	}
	return s.read(s.w.Path("r"))
}

func (s *subject) read(top string) snapshot {
	all := snapshot{}
	_ = filepath.WalkDir(top, func(path string, _ fs.DirEntry, err error) error {
		name, _ := filepath.Rel(top, path)
		switch {
		case err != nil:
			all[name] = refused
		case name != "." && name != "fence" && !tree.IsTemp(filepath.Base(name)): // a crash's leftover stays until the mount lists its directory
			all[name] = describe(path)
		}
		return nil
	})
	return all
}

func describe(path string) string {
	info, err := os.Lstat(path)
	if err != nil {
		return refused
	}
	var content string
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		content, err = os.Readlink(path)
	case 0:
		var data []byte
		data, err = os.ReadFile(path)
		content = fmt.Sprintf("%d bytes %.6x", len(data), sha256.Sum256(data))
	}
	if err != nil {
		return refused
	}
	return fmt.Sprint(info.Mode(), " ", content)
}

func (s *subject) expect(what string, got, want snapshot) {
	s.t.Helper()
	paths := got.differences(want)
	for _, path := range paths {
		s.t.Errorf("%s: %s is %q, want %q", what, path, got[path], want[path])
	}
	if len(paths) > 0 {
		s.t.FailNow()
	}
}
