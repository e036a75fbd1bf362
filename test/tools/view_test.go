package tools

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/tools"
)

func TestMountShowsEachCallAtOnce(t *testing.T) {
	onEachRoute(t, func(t *testing.T, w *harness.Workspace, a agent, dir string) {
		exists := func(path string) bool { _, err := os.Stat(w.Path(path)); return err == nil }
		for i := range 20 {
			sub := fmt.Sprintf("%s/%d", dir, i)
			equal(t, exists(sub) || exists(sub+"-moved"), false) // which the kernel now remembers
			a.write(sub+"/a", "one")
			equal(t, w.Read(sub+"/a"), "one")
			a.edit(w.Path(sub, "a"), "one", "two")
			equal(t, w.Read(sub+"/a"), "two")
			call[struct{}](a, "append", tools.AppendArgs{FilePath: sub + "/a", Content: "+"})
			equal(t, w.Read(sub+"/a"), "two+")
			call[struct{}](a, "move", tools.MoveArgs{Source: sub, Destination: sub + "-moved"})
			equal(t, exists(sub), false)
			equal(t, w.Read(sub+"-moved/a"), "two+")
			call[struct{}](a, "delete", tools.DeleteArgs{FilePath: sub + "-moved"})
			entries, err := os.ReadDir(w.Path(dir))
			harness.Check(t, err)
			equal(t, len(entries) > 0 || exists(sub+"-moved/a"), false)
		}
	})
}

func TestOpenDescriptorsShareTheView(t *testing.T) {
	onEachRoute(t, func(t *testing.T, w *harness.Workspace, a agent, dir string) {
		file, err := os.Create(w.Path(dir, "a"))
		harness.Check(t, err)
		defer file.Close()
		for _, text := range []string{"first", "later", strings.Repeat("long\n", 1000), "x"} {
			a.write(dir+"/a", text)
			got, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<20))
			harness.Check(t, err)
			equal(t, string(got), text)
			_, err = file.WriteAt([]byte("#"), 0)
			harness.Check(t, err)
			equal(t, a.read(dir+"/a").FileData.Content, "#"+text[1:])
		}
	})
}

func TestAnEarlierMappedWriteDoesNotUndoATools(t *testing.T) {
	onEachRoute(t, func(t *testing.T, w *harness.Workspace, a agent, dir string) {
		w.Write(dir+"/a", "one two")
		file, err := os.OpenFile(w.Path(dir, "a"), os.O_RDWR, 0)
		harness.Check(t, err)
		defer file.Close()
		mapped, err := syscall.Mmap(int(file.Fd()), 0, 7, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
		harness.Check(t, err)
		defer func() { harness.Check(t, syscall.Munmap(mapped)) }()
		copy(mapped, "ONE")
		a.edit(dir+"/a", "two", "TWO")
		equal(t, w.Read(dir+"/a"), "ONE TWO")
		copy(mapped, "one")
		a.write(dir+"/a", "written")
		equal(t, w.Read(dir+"/a"), "written")
	})
}

// output collects what a running command prints.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

// await waits for the words, and forgets all that came up to them.
func (o *output) await(t *testing.T, words string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("the watcher prints %q", words), func() bool {
		o.mu.Lock()
		defer o.mu.Unlock()
		i := bytes.Index(o.text.Bytes(), []byte(words))
		if i >= 0 {
			o.text.Next(i + len(words))
		}
		return i >= 0
	})
}

func watch(t *testing.T, name string, args ...string) *output {
	out, cmd := new(output), exec.Command(name, args...)
	cmd.Stdout, cmd.Stderr = out, out
	harness.Check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	return out
}

func TestWatchersHearOfChanges(t *testing.T) {
	onEachRoute(t, func(t *testing.T, w *harness.Workspace, a agent, dir string) {
		w.Write(dir+"/old", "one\n")
		events := watch(t, "inotifywait", "-m", "--format", "%e %f", w.Path(dir))
		events.await(t, "Watches established")
		tail := watch(t, "tail", "-f", "-s", "0.05", w.Path(dir, "old"))
		tail.await(t, "one")
		a.write(dir+"/new", "x")
		events.await(t, "CREATE new")
		a.edit(dir+"/old", "one", "one\ntwo")
		events.await(t, "MODIFY old")
		tail.await(t, "two")
		call[struct{}](a, "append", tools.AppendArgs{FilePath: dir + "/old", Content: "three\n"})
		tail.await(t, "three")
		call[struct{}](a, "delete", tools.DeleteArgs{FilePath: dir + "/new"})
		events.await(t, "DELETE new")
		if dir == "/disk" {
			harness.Check(t, os.WriteFile(filepath.Join(w.Base, "disk", "behind"), []byte("y"), 0o644))
			events.await(t, " behind")
			equal(t, a.read("/disk/behind").FileData.Content, "y")
		}
	})
}

func TestAWatcherOfAFileHearsOfItsEnd(t *testing.T) {
	onEachRoute(t, func(t *testing.T, w *harness.Workspace, _ agent, dir string) {
		endings := []string{`"$DEEPMOUNT" delete a`, `echo new >b; "$DEEPMOUNT" move --overwrite b a`}
		if dir == "/disk" {
			endings = append(endings, "rm ../../disk/a", "sed -i s/old/new/ ../../disk/a")
		}
		for _, ending := range endings {
			w.Sh("cd ." + dir + `; "$DEEPMOUNT" write a old`)
			events := watch(t, "inotifywait", "-m", w.Path(dir, "a"))
			events.await(t, "Watches established")
			w.Sh("cd ." + dir + "; " + ending)
			events.await(t, "a DELETE_SELF")
		}
	})
}

func TestFiftyParallelEditsLand(t *testing.T) {
	onEachRoute(t, func(t *testing.T, w *harness.Workspace, a agent, dir string) {
		var text, want string
		for i := range 50 {
			text, want = text+fmt.Sprintf("<%d>\r\n", i), want+fmt.Sprintf("[%d]\r\n", i)
		}
		w.Write(dir+"/a", text)
		w.Sh("cd ." + dir + "; chmod 750 a; ln a link")
		var wg sync.WaitGroup
		for i := range 50 {
			wg.Go(func() { a.edit(dir+"/a", fmt.Sprintf("<%d>\n", i), fmt.Sprintf("[%d]\n", i)) })
		}
		wg.Wait()
		equal(t, w.Read(dir+"/link"), want)
		equal(t, w.Sh("stat -c '%a %h' ."+dir+"/a"), "750 2\n")
	})
}

func TestReadersOfTheMountSeeWholeWrites(t *testing.T) {
	onEachRoute(t, func(t *testing.T, w *harness.Workspace, a agent, dir string) {
		texts := []string{strings.Repeat("a", 300_000), strings.Repeat("b", 200_000)}
		a.write(dir+"/a", texts[0])
		done := make(chan struct{})
		go func() {
			defer close(done)
			for i := range 30 {
				a.write(dir+"/a", texts[i%2])
			}
		}()
		for writing := true; writing; {
			select {
			case <-done:
				writing = false
			default:
			}
			if got := w.Read(dir + "/a"); got != texts[0] && got != texts[1] {
				t.Errorf("read %d of a and %d of b", strings.Count(got, "a"), strings.Count(got, "b"))
			}
		}
	})
}

func TestAPersonsSaveMakesAVersionStale(t *testing.T) {
	onEachRoute(t, func(t *testing.T, w *harness.Workspace, a agent, dir string) {
		for _, save := range []string{"printf new >a", "sed -i s/old/new/ a"} {
			a.write(dir+"/a", "old")
			version := a.read(dir + "/a").Version
			w.Sh("cd ." + dir + "; " + save)
			fails(t, a.try("write_file", tools.WriteArgs{FilePath: dir + "/a", Version: version}), tools.CodeStaleVersion, "changed")
			equal(t, w.Read(dir+"/a"), "new")
		}
	})
}

func TestCallsSurviveAKill(t *testing.T) {
	w := harness.Mount(t, harness.LocalRoutes...)
	a := connect(t, w)
	for _, dir := range []string{"/disk", "/bolt"} {
		a.write(dir+"/d/e/a", "one")
		a.write("/memory/tree/b", "moved")
		a.write(dir+"/gone/c", "")
		a.edit(dir+"/d/e/a", "one", "two")
		call[struct{}](a, "move", tools.MoveArgs{Source: "/memory/tree", Destination: dir + "/tree"})
		call[struct{}](a, "delete", tools.DeleteArgs{FilePath: dir + "/gone"})
	}
	w.Kill()
	w.Start()
	equal(t, w.Sh("grep -r '' disk bolt | sort; ls -m disk; ls -m bolt"),
		"bolt/d/e/a:two\nbolt/tree/b:moved\ndisk/d/e/a:two\ndisk/tree/b:moved\nd, tree\nd, tree\n")
}

func TestTextAsPeopleSaveIt(t *testing.T) {
	onEachRoute(t, func(t *testing.T, w *harness.Workspace, a agent, dir string) {
		for before, after := range map[string]string{
			"\xef\xbb\xbfa\r\nb\nc": "\xef\xbb\xbfa\r\nB\nc",
			"a\rb\rc":               "a\rB\rc",
			"\xff\xfea\x00\r\x00\n\x00b\x00\r\x00\n\x00c\x00": "\xff\xfea\x00\r\x00\n\x00B\x00\r\x00\n\x00c\x00",
		} {
			w.Write(dir+"/a", before)
			shown := a.read(dir + "/a").FileData.Content
			equal(t, shown, "a\nb\nc")
			equal(t, w.Run("grep", "b", dir).OK(t), dir+"/a:2:b\n")
			a.edit(dir+"/a", shown, "a\nB\nc")
			equal(t, w.Read(dir+"/a"), after)
		}
	})
}
