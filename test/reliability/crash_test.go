//go:build linux

package reliability_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// load is one kind of work that goes on until the daemon dies.
type load struct {
	// step does the nth piece of work. If it succeeds, that was acknowledged.
	step func(n int) error
	// verify looks at the files after the crash, given the last piece that was
	// acknowledged, and returns the last that they show.
	verify func(acknowledged int) int
	done   int
}

// version is content that shows which piece of work wrote it, and whether it is whole.
func version(n int) string { return strings.Repeat(fmt.Sprintf("%07d\n", n), 1+n*7919%20000) }

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func wholeVersion(t *testing.T, w *harness.Workspace, name string) func(int) int {
	return func(acknowledged int) int {
		if _, err := os.Stat(w.Path(name)); acknowledged == 0 && os.IsNotExist(err) {
			return 0
		}
		content := w.Read(name)
		n, _ := strconv.Atoi(content[:min(7, len(content))])
		if n < acknowledged || content != version(n) {
			t.Fatalf("%s has %d bytes of version %d, and version %d was acknowledged", name, len(content), n, acknowledged)
		}
		return n
	}
}

func saving(t *testing.T, w *harness.Workspace, route string) *load {
	path := w.Path(route, "saved")
	return &load{verify: wholeVersion(t, w, route+"/saved"), step: func(n int) error {
		if err := errors.Join(os.WriteFile(path+".new", []byte(version(n)), 0o644), syncPath(path+".new")); err != nil {
			return err
		}
		return errors.Join(os.Rename(path+".new", path), syncPath(w.Path(route)))
	}}
}

// toolWriting has a reader on the file too, so that the daemon dies while it is
// invalidating the kernel's caches.
func toolWriting(t *testing.T, w *harness.Workspace, api *http.Client, route string) *load {
	name := "/" + route + "/written"
	return &load{verify: wholeVersion(t, w, name), step: func(n int) error {
		var reader sync.WaitGroup
		defer reader.Wait()
		reader.Go(func() { _, _ = os.ReadFile(w.Path(name)) })
		return call(api, "write_file", args{"file_path": name, "content": version(n)}, nil)
	}}
}

func appending(t *testing.T, w *harness.Workspace, route string) *load {
	line := func(n int) string { return fmt.Sprintf("%07d\n", n) }
	w.Write(route+"/log", "")
	check(t, errors.Join(syncPath(w.Path(route, "log")), syncPath(w.Path(route))))
	return &load{
		step: func(n int) error {
			f, err := os.OpenFile(w.Path(route, "log"), os.O_WRONLY|os.O_APPEND, 0)
			if err != nil {
				return err
			}
			_, err = f.WriteString(line(n))
			return errors.Join(err, f.Sync(), f.Close())
		},
		verify: func(acknowledged int) (n int) {
			for got := range strings.Lines(w.Read(route + "/log")) {
				n++
				if got != line(n) {
					t.Fatalf("line %d of %s/log is %q", n, route, got)
				}
			}
			if n < acknowledged {
				t.Fatalf("%s/log has %d lines, and %d were acknowledged", route, n, acknowledged)
			}
			return n
		},
	}
}

// crossing renames a file back and forth between two routes.
func crossing(t *testing.T, w *harness.Workspace) *load {
	ends, content := [2]string{w.Path("bolt/crossing"), w.Path("disk/crossing")}, version(2)
	w.Write("bolt/crossing", content)
	check(t, syncPath(ends[0]))
	return &load{
		step: func(n int) error { return os.Rename(ends[(n+1)%2], ends[n%2]) },
		verify: func(int) int {
			at := -1
			for i, path := range ends {
				if got, err := os.ReadFile(path); string(got) == content {
					at = i
				} else if !os.IsNotExist(err) {
					t.Fatalf("%s has %d bytes of %d: %v", path, len(got), len(content), err)
				}
			}
			if at < 0 {
				t.Fatal("the file that was crossing routes is gone")
			}
			return at
		},
	}
}

// unsynced makes files and never syncs: bolt must still keep a prefix of them.
func unsynced(t *testing.T, w *harness.Workspace) *load {
	dir := w.Path("bolt/unsynced")
	return &load{
		step: func(n int) error {
			return errors.Join(os.MkdirAll(dir, 0o755), os.Symlink("x", filepath.Join(dir, fmt.Sprintf("%07d", n))))
		},
		verify: func(int) int {
			entries, _ := os.ReadDir(dir)
			for i, entry := range entries {
				if entry.Name() != fmt.Sprintf("%07d", i+1) {
					t.Fatalf("%s is there, and number %d is not", entry.Name(), i+1)
				}
			}
			check(t, errors.Join(os.RemoveAll(dir), syncPath(w.Path("bolt"))))
			return 0
		},
	}
}

// children returns the processes that the daemon has started.
func children(pid int) []string {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	var all []string
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		all = append(all, strings.Fields(string(text))...)
	}
	return all
}

func crash(t *testing.T, rounds int) {
	w := harness.Mount(t, harness.LocalRoutes...)
	api, random := w.HTTP(), rand.New(rand.NewPCG(1, 2))
	loads := []*load{crossing(t, w), unsynced(t, w)}
	for _, route := range []string{"bolt", "disk"} {
		loads = append(loads, saving(t, w, route), toolWriting(t, w, api, route), appending(t, w, route))
	}
	var steps atomic.Int64
	for round := range rounds {
		var killed atomic.Bool
		var working atomic.Int32
		for _, l := range loads {
			working.Add(1)
			go func() {
				defer working.Add(-1)
				for !killed.Load() {
					if err := l.step(l.done + 1); err != nil {
						if !killed.Load() {
							t.Errorf("round %d, before the crash: %v", round, err)
						}
						return
					}
					l.done++
					steps.Add(1)
				}
			}()
		}
		before := steps.Load()
		harness.Eventually(t, "work is under way", func() bool { return steps.Load() > before })
		time.Sleep(time.Duration(random.IntN(300_000)) * time.Microsecond)
		helpers := children(w.PID())
		killed.Store(true)
		w.Kill()
		harness.Eventually(t, "no call hangs", func() bool { return working.Load() == 0 })
		for _, pid := range helpers {
			harness.Eventually(t, "process "+pid+" has ended", func() bool {
				stat, err := os.ReadFile("/proc/" + pid + "/stat")
				return err != nil || strings.Contains(string(stat), ") Z ")
			})
		}
		api.CloseIdleConnections()
		w.Start()
		for _, l := range loads {
			l.done = l.verify(l.done)
		}
		if t.Failed() {
			return
		}
	}
	w.Run("log").OK(t)
	w.Unmount()
	harness.Run(t, w.Base, "check", "bolt:bolt.db").OK(t)
	t.Logf("%d crashes, %d pieces of work", rounds, steps.Load())
}

func TestCrashes(t *testing.T) { crash(t, 8) }
