package project

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/deepmount/deepmount/internal/tree"
)

// View is what a run's sandbox has beside the system's directories.
type View struct {
	Run
	Home string
	// Program is the name of the agent.
	Program string
	// ReadOnly and Writable are host paths that show as they are.
	ReadOnly, Writable []string
	// Caches are host directories that show through the workspace at [CacheMountpoint],
	// which has an overlay on each, at [CacheRoute].
	Caches    []string
	Env       []string
	GitConfig string
}

// View looks at this machine and this process's environment, for a program to run.
func (r Run) View(program string, writable []string) (*View, error) {
	v := &View{Run: r, Home: home(), Program: filepath.Base(program), GitConfig: gitSettings(r.Dir)}
	agent := agentOf(program)
	for _, path := range agent.settings {
		if strings.HasSuffix(path, "/") {
			_ = os.MkdirAll(from(v.Home, path), 0o700) // else they stay in the run's own home
		}
	}
	for _, path := range writable {
		real, err := filepath.EvalSymlinks(path)
		switch {
		case err != nil:
			return nil, fmt.Errorf("--writable: %w: make it first", err)
		case tree.Within(real, r.Dir):
			return nil, fmt.Errorf("--writable %s is in the project, whose changes are staged: to write them through, use --in-place", path)
		case real == "/" || tree.Within(real, "/etc") || tree.Within(real, "/proc") || tree.Within(real, "/dev"):
			return nil, fmt.Errorf("--writable %s: the sandbox has its own; name just the directories that the agent needs", path)
		}
	}
	v.Writable = outermost(slices.Concat(places(agent.settings), writable))
	// Whatever the environment says, nothing that holds the home or the project shows.
	unfit := func(path string) bool {
		real, err := filepath.EvalSymlinks(path)
		return err != nil || tree.Within(v.Home+"/.local", real) || tree.Within(r.Dir, real) || tree.Within(path, r.Dir) || real == "/tmp" || real == "/etc" ||
			slices.ContainsFunc(v.Writable, func(dir string) bool { return tree.Within(path, dir) })
	}
	shown := slices.Concat(places(toolchainPlaces), harmlessSettings(), programPlaces())
	if filepath.IsAbs(program) {
		shown = append(append(shown, program), linkedPlaces(program)...)
	}
	v.ReadOnly = outermost(slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(shown))), unfit))
	v.Caches = outermost(slices.DeleteFunc(places(cachePlaces), func(path string) bool { return unfit(path) || !isDir(path) }))
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		if agent.takes(name) || toolchainVariable.MatchString(name) && !credential.MatchString(pair) {
			v.Env = append(v.Env, pair)
		}
	}
	return v, nil
}

// outermost sorts paths, and drops those that lie within another.
func outermost(paths []string) (kept []string) {
	for _, path := range slices.Sorted(slices.Values(paths)) {
		if !slices.ContainsFunc(kept, func(dir string) bool { return tree.Within(path, dir) }) {
			kept = append(kept, path)
		}
	}
	return kept
}

// CacheMountpoint is where the workspace of the caches is mounted.
func CacheMountpoint(runMountpoint string) string { return runMountpoint + ",caches" }

// CacheState is that workspace's state directory.
func (v *View) CacheState() string { return filepath.Join(v.State(), "caches") }

// CacheRoute returns the route of the cache at an index.
func CacheRoute(i int) string { return "/" + strconv.Itoa(i) + "/" }

// Mount is a directory of the run's own, and where it shows in the sandbox.
type Mount struct{ Source, Path string }

// Mounts returns the run's own directories, all writable.
func (v *View) Mounts() []Mount {
	mounts := []Mount{{v.State() + "/tmp", "/tmp"}, {v.State() + "/home", v.Home}, {v.Mountpoint(), v.Dir}}
	if v.GitDir != "" {
		mounts = append(mounts, Mount{v.Mountpoint() + GitRoute, v.GitDir})
	}
	for i, cache := range v.Caches {
		mounts = append(mounts, Mount{filepath.Join(CacheMountpoint(v.Mountpoint()), CacheRoute(i)), cache})
	}
	return mounts
}

// Prepare empties the run's /tmp, and clears the way to each of the paths in its
// home. An earlier agent may have left a symlink there, which bubblewrap would
// follow on the host.
func (v *View) Prepare(paths []string) error {
	err := errors.Join(removeAll(v.State()+"/tmp"), os.MkdirAll(v.State()+"/tmp", 0o700), os.MkdirAll(v.State()+"/home", 0o700))
	for _, path := range paths {
		rest, inHome := strings.CutPrefix(path, v.Home+"/")
		at := v.State() + "/home"
		for name := range strings.SplitSeq(rest, "/") {
			at += "/" + name
			if info, absent := os.Lstat(at); inHome && absent == nil && info.Mode().Type() == os.ModeSymlink {
				err = errors.Join(err, os.Remove(at))
			}
		}
	}
	return err
}

// removeAll also removes directories that their owner may not write to, as Go's module cache has.
func removeAll(top string) error {
	_ = filepath.WalkDir(top, func(path string, e os.DirEntry, _ error) error {
		if e != nil && e.IsDir() {
			_ = os.Chmod(path, 0o700) // the removal says what is wrong
		}
		return nil
	})
	return os.RemoveAll(top)
}
