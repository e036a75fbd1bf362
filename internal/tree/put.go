package tree

import (
	"context"
	"errors"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// holeSlack is more than any store's rounding makes of a few holes.
const holeSlack = 1 << 20

// HasHoles reports whether a file takes much less space than its size.
func HasHoles(attr backends.Attr) bool { return attr.Mode.IsFile() && attr.Used+holeSlack < attr.Size }

// putByRename makes a node under the temporary name, and renames it into place.
func (a *applier) putByRename(ctx context.Context, c Change, dir, want Node) error {
	b := dir.Backend
	if err := RemoveAll(ctx, b, dir.ID, a.Temp); err != nil {
		return err
	}
	err := a.draft(ctx, c, dir, want)
	if err == nil {
		// The check comes last, since the copy took time.
		err = a.atOld(ctx, c, dir, func(Node) error {
			return b.Rename(ctx, dir.ID, a.Temp, dir.ID, want.Name(), backends.RenameReplace)
		})
	}
	if err != nil {
		return errors.Join(err, RemoveAll(context.WithoutCancel(ctx), b, dir.ID, a.Temp))
	}
	return nil
}

func (a *applier) draft(ctx context.Context, c Change, dir, want Node) error {
	if other, ok := a.placed[c.New.Ino]; ok {
		return a.link(ctx, other, dir, a.Temp)
	}
	attr, err := Copy(ctx, want.Backend, want.ID, dir.Backend, dir.ID, a.Temp)
	if err != nil {
		return err
	}
	made := Node{Attr: attr, Backend: dir.Backend}
	defer made.Release()
	// Writing has cleared setuid, which is put back only for the same owner.
	if mode := openMode(want.Mode); made.Mode != mode && !mode.IsSymlink() && (mode.IsDir() || made.UID == want.UID) {
		err = made.chmod(ctx, mode)
	}
	if err != nil || !made.Mode.IsFile() {
		return err
	}
	return made.Backend.Sync(ctx, made.ID)
}

func (a *applier) link(ctx context.Context, existing string, dir Node, name string) error {
	return a.target.At(ctx, existing, func(file Node) error {
		if !file.Exists() {
			return syscall.ENOENT
		}
		linked, err := dir.Backend.Link(ctx, file.ID, dir.ID, name)
		if err == nil {
			dir.Backend.Forget(linked.ID, 1)
		}
		return err
	})
}

// putInPlace changes the node that has a name, or if it cannot, makes a new one.
func (a *applier) putInPlace(ctx context.Context, c Change, dir, want Node) error {
	return a.atOld(ctx, c, dir, func(have Node) error {
		other, isLink := a.placed[c.New.Ino]
		same, err := SameContent(ctx, have, want)
		switch {
		case err != nil:
			return err
		case same && !c.Anew && (!isLink || have.Nlink > 1):
			return a.update(ctx, have, want)
		case have.Mode.IsFile() && want.Mode.IsFile() && !c.Anew && !isLink:
			return a.rewrite(ctx, have, want)
		case have.Exists():
			err = have.Remove(ctx)
		}
		if err != nil {
			return err
		}
		if !isLink {
			return a.create(ctx, dir, want)
		}
		err = a.link(ctx, other, dir, want.Name())
		if !errors.Is(err, syscall.EXDEV) {
			return err
		}
		if err := a.create(ctx, dir, want); err != nil {
			return err
		}
		return backends.Errorf(syscall.EXDEV, "it came back as a copy of %s, since hard links do not cross routes", other)
	})
}

func (a *applier) create(ctx context.Context, dir, want Node) (err error) {
	spec := backends.Node{Mode: openMode(want.Mode), UID: want.UID, GID: want.GID, Rdev: want.Rdev}
	switch {
	case want.Mode.IsSymlink():
		spec.Target, err = want.Backend.Readlink(ctx, want.ID)
	case want.Mode.IsFile():
		spec.Content = ContentOf(ctx, want.Backend, want.Attr)
	}
	if err != nil {
		return err
	}
	attr, err := dir.Backend.Create(ctx, dir.ID, want.Name(), spec)
	if err != nil {
		return err
	}
	made := Node{Attr: attr, Backend: dir.Backend}
	defer made.Release()
	return a.update(ctx, made, want)
}

// rewrite gives a file another's content and attributes.
func (a *applier) rewrite(ctx context.Context, have, want Node) (err error) {
	have.Attr, err = have.Backend.Replace(ctx, have.ID, ContentOf(ctx, want.Backend, want.Attr), backends.AnyVersion)
	if err != nil {
		return err
	}
	return a.update(ctx, have, want)
}

func (a *applier) updateDir(ctx context.Context, have, want Node) error {
	if !have.Mode.IsDir() {
		return ErrConflict
	}
	return a.update(ctx, have, want)
}

// update gives a node another's mode, and the aspects of the plan.
func (a *applier) update(ctx context.Context, have, want Node) error {
	if a.aspects&Xattrs != 0 {
		if err := copyXattrs(ctx, want, have); err != nil {
			return err
		}
	}
	var err error
	chown := a.aspects&Owner != 0 && (want.UID != have.UID || want.GID != have.GID)
	if chown {
		_, err = have.Backend.SetAttr(ctx, have.ID, backends.Update{UID: &want.UID, GID: &want.GID})
	}
	if a.Temp != "" && errors.Is(err, syscall.EPERM) {
		err = nil // as with a copy, an owner that cannot be set is left
	}
	// A new owner clears setuid.
	if mode := openMode(want.Mode); err == nil && !mode.IsSymlink() && (mode != have.Mode || chown) {
		err = have.chmod(ctx, mode)
	}
	return err
}

// copyXattrs makes one node's extended attributes those of another.
func copyXattrs(ctx context.Context, from, to Node) error {
	want, wantErr := from.ownXattrs(ctx)
	have, haveErr := to.ownXattrs(ctx)
	err := errors.Join(wantErr, haveErr)
	if err != nil {
		return err
	}
	for name := range have {
		if _, kept := want[name]; !kept {
			err = errors.Join(err, to.Backend.SetXattr(ctx, to.ID, name, nil))
		}
	}
	for name, value := range want {
		err = errors.Join(err, to.Backend.SetXattr(ctx, to.ID, name, append([]byte{}, value...)))
	}
	return err
}

// openMode is a mode that lets the owner fill a directory.
func openMode(mode backends.Mode) backends.Mode {
	if mode.IsDir() {
		return mode | 0o700
	}
	return mode
}

func (n Node) chmod(ctx context.Context, mode backends.Mode) error {
	_, err := n.Backend.SetAttr(ctx, n.ID, backends.Update{Perm: new(mode.Perm())})
	return err
}
