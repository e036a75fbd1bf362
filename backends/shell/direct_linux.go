package shell

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/internal/tree"
)

// guardPeriod is how often a running sandbox's mount points are looked at. The
// kernel takes a mount away when someone outside replaces what it is mounted on.
const guardPeriod = 5 * time.Millisecond

// ShowDirectly has commands see directories of the host in place of parts of the
// workspace. Outer binds come first. It fails if they could not be made now.
func (s *sandbox) ShowDirectly(binds []Bind) error {
	for _, b := range binds {
		for _, p := range s.view.points() {
			if s.opts.Project == nil && tree.Within(p.path, b.Path) {
				return fmt.Errorf("the sandbox shows the host's %s within the direct route at %s: put the route under a prefix of its own, such as /project/", p.path, b.Path)
			}
		}
	}
	s.binds = binds
	d, err := s.openDirect()
	d.close()
	return err
}

// directView is the direct routes as one sandbox has them.
type directView struct {
	args, lastArgs []string
	// held keeps what the mounts are made of or on, so that no other file gets its number.
	held []heldFile
}

type heldFile struct {
	*os.File
	info os.FileInfo
	bind Bind
}

// openDirect returns a view to close, also with an error.
func (s *sandbox) openDirect() (*directView, error) {
	d := new(directView)
	if len(s.binds) == 0 {
		return d, nil
	}
	workspaces, err := mounts.Workspaces()
	if err != nil {
		return d, err
	}
	secrets, top := slices.Concat(workspaces, s.view.hide()), "/"
	if s.opts.Project != nil {
		top = s.opts.Project.Dir
	}
	for _, b := range s.binds {
		isInside := func(secret string) bool {
			return !b.InMount && b.Source != "" && secret != b.Source && tree.Within(secret, b.Source)
		}
		if i := slices.IndexFunc(secrets, isInside); i >= 0 {
			return d, backends.Errorf(syscall.EPERM, "%s holds %s, which is a workspace's own and no command may see: move it, or drop %s", b.Source, secrets[i], s.opts.Project.DirectOption())
		}
		if err := d.add(b, path.Join(top, b.Path)); err != nil {
			return d, fmt.Errorf("%w; make it so, or drop %s", err, s.opts.Project.DirectOption())
		}
	}
	return d, nil
}

func (d *directView) add(b Bind, at string) error {
	isDir := true
	for _, hostPath := range slices.Compact([]string{b.Covers, b.Source}) {
		if hostPath == "" || b.InMount && hostPath == b.Source {
			continue
		}
		info, err := d.hold(hostPath, b)
		if err != nil {
			return fmt.Errorf("%s needs a mount in a direct route, and so needs %s to be there, with no symlink on the way: %w", b.Cause, hostPath, err)
		}
		isDir = info.IsDir()
	}
	switch {
	case b.Source == "" && isDir:
		// Later binds may need mount points in it.
		d.args, d.lastArgs = append(d.args, "--tmpfs", at), append(d.lastArgs, "--remount-ro", at)
	case b.Source == "":
		d.args = append(d.args, "--ro-bind", "/dev/null", at) // bound without devices, it cannot be opened
	case b.ReadOnly:
		d.args = append(d.args, "--ro-bind", b.Source, at)
	default:
		d.args = append(d.args, "--bind", b.Source, at)
	}
	return nil
}

func (d *directView) hold(hostPath string, b Bind) (os.FileInfo, error) {
	real, err := filepath.EvalSymlinks(hostPath)
	if err != nil {
		return nil, backends.Errno(err)
	} else if real != hostPath {
		return nil, errors.New("it leads to " + real)
	}
	f, err := os.OpenFile(hostPath, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, backends.Errno(err)
	}
	info, err := f.Stat()
	d.held = append(d.held, heldFile{f, info, b})
	return info, err
}

func (d *directView) options() []string { return slices.Concat(d.args, d.lastArgs) }

// check fails once a mount may be gone, or shows what is no longer at its path.
func (d *directView) check() error {
	for _, h := range d.held {
		if now, err := os.Lstat(h.Name()); err != nil || !os.SameFile(now, h.info) {
			return overLimit(fmt.Sprintf("the sandbox was ended, since %s was moved or replaced from outside, and %s depends on it", h.Name(), h.bind.Cause))
		}
	}
	return nil
}

// guard calls end if check fails before ctx is over. A route's top alone protects nothing, and needs none.
func (d *directView) guard(ctx context.Context, end func(error)) {
	if !slices.ContainsFunc(d.held, func(h heldFile) bool { return h.bind.Covers != "" }) {
		return
	}
	go func() {
		for ctx.Err() == nil {
			if err := d.check(); err != nil {
				end(err)
				return
			}
			time.Sleep(guardPeriod)
		}
	}()
}

func (d *directView) close() {
	for _, h := range d.held {
		_ = h.Close() // nothing was written
	}
}
