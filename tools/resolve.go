package tools

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

const maxSymlinks = 40

// node is a referenced node and the path that led to it.
type node = tree.Node

// trail is where a path leads: the nodes from the root down, free of symlinks,
// and then the names that do not exist.
type trail struct {
	t       *Toolbox
	nodes   []node
	missing []string
}

func (tr *trail) exists() bool { return len(tr.missing) == 0 }
func (tr *trail) last() node   { return tr.nodes[len(tr.nodes)-1] }
func (tr *trail) parent() node { return tr.nodes[len(tr.nodes)-2] }
func (tr *trail) release()     { tr.cut(1) }

// cut keeps the first n nodes.
func (tr *trail) cut(n int) {
	for _, gone := range slices.Backward(tr.nodes[n:]) {
		gone.Release()
	}
	tr.nodes = tr.nodes[:n]
}

func (tr *trail) passes(id backends.ID) bool {
	return slices.ContainsFunc(tr.nodes, func(n node) bool { return n.ID == id })
}

// Whether resolve follows a symlink at the end of the path.
const (
	follow   = true
	noFollow = false
)

// resolve walks a workspace path as far as it exists. The caller releases the trail.
func (t *Toolbox) resolve(ctx context.Context, path string, followLast bool) (*trail, error) {
	tr, err := t.trace(ctx, path, followLast)
	if err != nil || !wantsPlainPaths(ctx) {
		return tr, err
	}
	if err := t.checkDirect(tr, path); err != nil {
		tr.release()
		return nil, err
	}
	return tr, nil
}

// trace is resolve for a path that is no caller's way to a file.
func (t *Toolbox) trace(ctx context.Context, path string, followLast bool) (*trail, error) {
	root, err := t.b.Stat(ctx, backends.Root)
	if err != nil {
		return nil, err
	}
	tr := &trail{t: t, nodes: []node{{Attr: root, Backend: t.b, Path: "/"}}}
	links := 0
	if err := tr.walk(ctx, split(path), followLast, &links); err != nil {
		tr.release()
		return nil, err
	}
	return tr, nil
}

// find is resolve for a path that has to exist.
func (t *Toolbox) find(ctx context.Context, path string, followLast bool) (*trail, error) {
	tr, err := t.resolve(ctx, path, followLast)
	if err == nil && !tr.exists() {
		tr.release()
		return nil, syscall.ENOENT
	}
	return tr, err
}

func (tr *trail) walk(ctx context.Context, names []string, followLast bool, links *int) error {
	for i, name := range names {
		if !tr.exists() {
			if name == ".." {
				return syscall.ENOENT
			}
			tr.missing = append(tr.missing, name)
			continue
		}
		if err := tr.step(ctx, name); err != nil {
			return err
		}
		if tr.exists() && tr.last().Mode.IsSymlink() && (followLast || i < len(names)-1) {
			if err := tr.followLink(ctx, links); err != nil {
				return err
			}
		}
	}
	return nil
}

var errAboveRoot = errors.New("above the root")

func (tr *trail) step(ctx context.Context, name string) error {
	t, dir := tr.t, tr.last()
	if !dir.Mode.IsDir() {
		return failAs(syscall.ENOTDIR, "%s: not a directory (not_a_directory), so nothing can be inside it", t.show(dir.Path))
	}
	if err := t.checkMode(dir, mayEnter); err != nil {
		return err
	}
	if name == ".." {
		if len(tr.nodes) == 1 {
			return errAboveRoot
		}
		tr.cut(len(tr.nodes) - 1)
		return nil
	}
	child, err := t.lookup(ctx, dir, name)
	switch {
	case err == nil:
		tr.nodes = append(tr.nodes, child)
	case backends.Errno(err) == syscall.ENOENT:
		tr.missing = []string{name}
	default:
		return err
	}
	return nil
}

// followLink replaces the symlink at the end of the trail by what it leads to.
func (tr *trail) followLink(ctx context.Context, links *int) error {
	t, link := tr.t, tr.last()
	*links++
	if *links > maxSymlinks {
		return fail(CodeInvalidPath, "%s: too many levels of symbolic links, which may form a loop", t.show(link.Path))
	}
	target, err := t.b.Readlink(ctx, link.ID)
	if err != nil {
		return err
	}
	// A sandboxed command sees the workspace as /, so an absolute target that is
	// not under the mountpoint counts as inside if the workspace has it.
	mustExist := false
	if strings.HasPrefix(target, "/") {
		var underMount bool
		target, underMount = t.cutMountpoint(target)
		mustExist = !underMount
		tr.cut(1)
	} else {
		tr.cut(len(tr.nodes) - 1)
	}
	err = tr.walk(ctx, split(target), follow, links)
	if errors.Is(err, errAboveRoot) || err == nil && mustExist && !tr.exists() {
		return fail(CodeInvalidPath, "%s: this symlink leads outside the workspace, where tools do not go", t.show(link.Path))
	}
	return err
}

// lookup references an entry of dir.
func (t *Toolbox) lookup(ctx context.Context, dir node, name string) (node, error) {
	attr, err := t.b.Lookup(ctx, dir.ID, name)
	return entryOf(dir, name, attr), err
}

func entryOf(dir node, name string, attr backends.Attr) node {
	return node{Attr: attr, Backend: dir.Backend, Path: tree.Join(dir.Path, name), Parent: dir.ID}
}

// The owner's permission bits.
const (
	mayRead  backends.Mode = 0o400
	mayWrite backends.Mode = 0o200
	mayEnter backends.Mode = 0o100
)

func (t *Toolbox) modeAllows(mode, want backends.Mode) bool { return t.uid == 0 || mode&want == want }

// checkMode applies the permission bits as they would bind the node's owner.
func (t *Toolbox) checkMode(n node, want backends.Mode) error {
	if t.modeAllows(n.Mode, want) {
		return nil
	}
	return failAs(syscall.EACCES, "%s: permission denied by its mode, %04o; chmod can change that", t.show(n.Path), n.Mode.Perm())
}

// checkRules asks the permission rules about reading or writing a node.
func (t *Toolbox) checkRules(ctx context.Context, n node, want backends.Mode) error {
	if t.guard == nil {
		return nil
	}
	return t.guard.Access(ctx, n.ID, want&mayRead != 0, want&mayWrite != 0)
}

// checkFile refuses a node that is not a regular file with that access.
func (t *Toolbox) checkFile(ctx context.Context, n node, want backends.Mode) error {
	if err := t.checkRules(ctx, n, want); err != nil {
		return err
	}
	switch {
	case n.Mode.IsDir():
		return syscall.EISDIR
	case !n.Mode.IsFile():
		return fail(CodeInvalidPath, "%s: is a pipe, socket or device, which has no content to read or write", t.show(n.Path))
	}
	return t.checkMode(n, want)
}
