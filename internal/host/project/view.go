package project

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
)

// View is what a run's sandbox has beside the system's directories.
type View struct {
	Run
	Home string
	// KnownAgent is true if the program is a coding agent that is known by name.
	KnownAgent bool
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
	gitConfig, gitFiles := gitSettings(r.Dir)
	v := &View{Run: r, Home: home(), GitConfig: gitConfig, Env: []string{"DEEPMOUNT_PROJECT=" + r.mountInSandbox()}}
	agent, known := agents[filepath.Base(program)]
	v.KnownAgent = known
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
		case tree.Within(canonical(v.Home), real) || real == "/tmp" || tree.Within(real, "/etc") || tree.Within(real, "/proc") || tree.Within(real, "/dev"):
			return nil, fmt.Errorf("--writable %s: the sandbox has its own; name just the directories that the agent needs", path)
		}
	}
	v.Writable = tree.Outermost(slices.Concat(places(agent.settings), writable))
	private := privatePlaces()
	// Whatever the environment says, nothing that holds the home or the project shows.
	unfit := func(path string) bool {
		real, err := filepath.EvalSymlinks(path)
		return err != nil || private.within(real) || tree.Within(r.Dir, real) || tree.Within(path, r.Dir) || real == "/tmp" || real == "/etc" ||
			slices.ContainsFunc(v.Writable, func(dir string) bool { return tree.Within(path, dir) })
	}
	shown := slices.Concat(places(toolchainPlaces), harmlessSettings(), programPlaces(private), gitFiles)
	if filepath.IsAbs(program) {
		shown = append(append(shown, program), linkedPlaces(program, private)...)
	}
	v.ReadOnly = tree.Outermost(slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(shown))), unfit))
	v.Caches = tree.Outermost(slices.DeleteFunc(places(cachePlaces), func(path string) bool { return unfit(path) || !isDir(path) }))
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		if agent.takes(name) || toolchainVariable.MatchString(name) && !secretName.MatchString(name) && !secretSetting.MatchString(pair) {
			v.Env = append(v.Env, pair)
		}
	}
	return v, nil
}

// mountInSandbox is where commands find the run's workspace, and so its .deepmount.
func (r Run) mountInSandbox() string {
	if r.Direct {
		return "/run/deepmount"
	}
	return r.Dir
}

// DirectOption names what makes a route direct, for an error's advice. Outside a run, v is nil.
func (v *View) DirectOption() string {
	if v == nil {
		return "?direct"
	}
	return "--direct"
}

// CacheMountpoint is where the workspace of the caches is mounted.
func CacheMountpoint(runMountpoint string) string { return runMountpoint + ",caches" }

// CacheState is that workspace's state directory.
func (v *View) CacheState() string { return filepath.Join(v.State(), "caches") }

// CacheRoute returns the route of the cache at an index.
func CacheRoute(i int) string { return "/" + strconv.Itoa(i) + "/" }

// Mount is a directory of the run's own, and where it shows in the sandbox.
type Mount struct{ Source, Path string }

// Mounts returns the run's own directories, all writable. The first two are /tmp and the home.
func (v *View) Mounts() []Mount {
	mounts := []Mount{{v.State() + "/tmp", "/tmp"}, {v.State() + "/home", v.Home}, {v.Mountpoint(), v.mountInSandbox()}}
	if v.GitDir != "" {
		mounts = append(mounts, Mount{v.Mountpoint() + GitRoute, v.GitDir})
	}
	for i, cache := range v.Caches {
		mounts = append(mounts, Mount{filepath.Join(CacheMountpoint(v.Mountpoint()), CacheRoute(i)), cache})
	}
	return mounts
}

// Prepare makes the run's home, and an empty /tmp.
func (v *View) Prepare() error {
	return errors.Join(state.Discard(v.State()+"/tmp"), os.MkdirAll(v.State()+"/tmp", 0o700), os.MkdirAll(v.State()+"/home", 0o700))
}

// ClearWay removes what an agent has left in its home or /tmp that keeps something
// from being mounted at a path. Bubblewrap would follow a symlink on the host.
func (v *View) ClearWay(path string, isDir bool) error {
	for _, own := range v.Mounts()[:2] {
		rest, below := strings.CutPrefix(path, own.Path+"/")
		if !below {
			continue
		}
		at, names := own.Source, strings.Split(rest, "/")
		for i, name := range names {
			at += "/" + name
			info, absent := os.Lstat(at)
			if absent != nil {
				break
			}
			if wantDir := isDir || i < len(names)-1; wantDir && info.IsDir() || !wantDir && info.Mode().IsRegular() {
				continue
			}
			if err := state.Discard(at); err != nil {
				return err
			}
		}
	}
	return nil
}
