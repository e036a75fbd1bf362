package shell

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/internal/tree"
)

// systemPaths returns what is shown if the host has it. What lies in /etc is too large to copy.
func systemPaths(network bool) []string {
	paths := []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc/alternatives"}
	if network {
		paths = append(paths, "/etc/ssl/certs")
	}
	return paths
}

// view is the part of the host that a sandbox sees.
type view struct {
	binds []point
	links []point // such as /bin, where it is a symlink into /usr
	hide  func() []string
	path  string // the value of PATH
}

// point is a path in the sandbox that is not the workspace's.
type point struct {
	path   string
	typ    backends.Mode
	target string // the host's real path, or what a symlink holds
	access access
}

// access is what a sandbox may do with a path that it is shown.
type access int

const (
	readOnly access = iota
	writable
	own // a writable directory of the run's, in which nothing is hidden
)

func newView(opts SandboxOptions) (*view, error) {
	v := &view{hide: opts.Hide}
	if v.hide == nil {
		v.hide = func() []string { return nil }
	}
	for _, p := range systemPaths(opts.Network || len(opts.AllowHosts) > 0) {
		if target, err := os.Readlink(p); err == nil && filepath.Dir(p) == "/" && tree.Within(filepath.Join("/", target), "/usr") {
			v.links = append(v.links, point{path: p, typ: backends.TypeSymlink, target: target})
		} else if err := v.show(p, readOnly); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	// Sorted, a directory comes before what it already shows.
	for _, p := range slices.Sorted(slices.Values(opts.Paths)) {
		if err := v.add(filepath.Clean(p), opts.Mountpoint); err != nil {
			return nil, fmt.Errorf("the host path %s cannot be shown: %w", p, err)
		}
	}
	if opts.Project != nil {
		if err := v.addProject(opts.Project); err != nil {
			return nil, err
		}
	}
	v.path = v.searchPath(opts.Paths)
	return v, nil
}

func (v *view) add(p, mountpoint string) error {
	if !filepath.IsAbs(p) {
		return errors.New("give an absolute path")
	}
	real, err := filepath.EvalSymlinks(p)
	switch {
	case tree.Within(p, mountpoint) || tree.Within(real, mountpoint):
		return errors.New("it is in the workspace, which commands see already")
	case err != nil:
		return err
	case real == "/" || real == "/etc" || tree.Within(real, "/proc") || tree.Within(real, "/dev"):
		return errors.New("the sandbox has its own; name just the files or directories that commands need")
	case slices.Contains(v.hide(), real):
		return errors.New("it holds a workspace's own data")
	case v.shows(p):
		return nil
	}
	return v.show(p, readOnly)
}

func (v *view) show(p string, access access) error {
	real, err := filepath.EvalSymlinks(p)
	if err != nil {
		return err
	}
	info, err := os.Stat(real)
	if err != nil {
		return err
	}
	typ := backends.TypeFile
	if info.IsDir() {
		typ = backends.TypeDir
	}
	v.binds = append(v.binds, point{p, typ, real, access})
	return nil
}

func (v *view) shows(path string) bool {
	return slices.ContainsFunc(slices.Concat(v.binds, v.links), func(p point) bool { return tree.Within(path, p.path) })
}

// searchPath puts the added directories' programs first, and then keeps of our
// own PATH what the sandbox can see.
func (v *view) searchPath(added []string) string {
	var dirs, found []string
	for _, p := range added {
		dirs = append(dirs, filepath.Join(p, "bin"))
	}
	for _, dir := range slices.Concat(dirs, filepath.SplitList(os.Getenv("PATH")), filepath.SplitList(systemPath)) {
		dir = filepath.Clean(dir)
		if v.shows(dir) && !slices.Contains(found, dir) {
			if _, err := os.Stat(dir); err == nil {
				found = append(found, dir)
			}
		}
	}
	return strings.Join(found, ":")
}

// points returns what has to exist in the workspace for the view to be mounted.
func (v *view) points() []point {
	points := []point{{path: "/etc", typ: backends.TypeDir}, {path: "/proc", typ: backends.TypeDir}, {path: "/dev", typ: backends.TypeDir}}
	for _, p := range v.binds {
		if !tree.Within(p.path, "/etc") {
			points = append(points, p)
		}
	}
	for _, link := range v.links {
		// With its target there, a write through the link is refused for the right reason.
		points = append(points, link, point{path: filepath.Join("/", link.target), typ: backends.TypeDir})
	}
	return points
}

// inEtc returns what has to exist in the sandbox's /etc.
func (v *view) inEtc() []point {
	return slices.DeleteFunc(slices.Clone(v.binds), func(p point) bool { return !tree.Within(p.path, "/etc") })
}

// options returns the mounts for bubblewrap, as of now: workspaces come and go.
func (v *view) options() ([]string, error) {
	workspaces, err := mounts.Workspaces()
	if err != nil {
		return nil, err
	}
	secrets := slices.Sorted(slices.Values(slices.Concat(workspaces, v.hide())))
	var args []string
	for _, p := range v.binds {
		bind := "--bind"
		if p.access == readOnly {
			bind = "--ro-bind"
		}
		args = append(args, bind, p.target, p.path)
		covered := ""
		for _, secret := range secrets {
			if p.access == own || !tree.Within(secret, p.target) || covered != "" && tree.Within(secret, covered) {
				continue
			}
			at := p.path + strings.TrimPrefix(secret, p.target)
			if slices.Contains(workspaces, secret) || isDir(secret) {
				args, covered = append(args, "--tmpfs", at, "--remount-ro", at), secret
			} else if _, err := os.Lstat(secret); err == nil {
				args = append(args, "--ro-bind", "/dev/null", at) // bound without devices, it cannot be opened
			}
		}
	}
	return args, nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
