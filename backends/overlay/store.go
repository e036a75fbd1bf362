package overlay

import (
	"context"
	"errors"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// present turns the absence of an entry into zero attributes.
func present(attr backends.Attr, err error) (backends.Attr, error) {
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR) {
		return backends.Attr{}, nil
	}
	return attr, err
}

// forget gives back one reference to each ID that is not zero.
func forget(store backends.Backend, ids ...backends.ID) {
	for _, id := range ids {
		if id != 0 {
			store.Forget(id, 1)
		}
	}
}

// list is List for a directory that may be zero.
func list(ctx context.Context, store backends.Backend, dir backends.ID) ([]backends.Entry, error) {
	if dir == 0 {
		return nil, nil
	}
	entries, err := store.List(ctx, dir)
	if errors.Is(err, syscall.ENOENT) {
		return nil, nil
	}
	return entries, err
}

// each calls visit for every entry of dir, which is referenced meanwhile.
func each(ctx context.Context, store backends.Backend, dir backends.ID, visit func(string, backends.Attr) error) error {
	entries, err := list(ctx, store, dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		attr, err := store.Lookup(ctx, dir, e.Name)
		if err != nil {
			return err
		}
		err = visit(e.Name, attr)
		if store.Forget(attr.ID, 1); err != nil {
			return err
		}
	}
	return nil
}

func remove(ctx context.Context, store backends.Backend, dir backends.ID, name string, mode backends.Mode) error {
	if mode.IsDir() {
		return store.Rmdir(ctx, dir, name)
	}
	return store.Unlink(ctx, dir, name)
}

// removeAll removes an entry, if it is there, and all below it.
func removeAll(ctx context.Context, store backends.Backend, dir backends.ID, name string) error {
	attr, err := present(store.Lookup(ctx, dir, name))
	if attr.ID == 0 {
		return err
	}
	defer store.Forget(attr.ID, 1)
	if attr.Mode.IsDir() {
		entries, err := store.List(ctx, attr.ID)
		for i := 0; err == nil && i < len(entries); i++ {
			err = removeAll(ctx, store, attr.ID, entries[i].Name)
		}
		if err != nil {
			return err
		}
	}
	return remove(ctx, store, dir, name, attr.Mode)
}

func isTemp(name string) bool { return strings.HasPrefix(name, backends.TempPrefix) }

// bare is a store whose nodes show no origin.
type bare struct{ backends.Backend }

func (s bare) Unwrap() backends.Backend { return s.Backend }

func (s bare) Xattrs(ctx context.Context, id backends.ID) (map[string]string, error) {
	xattrs, err := s.Backend.Xattrs(ctx, id)
	delete(xattrs, originXattr)
	return xattrs, err
}

// emptied is a store whose files look empty.
type emptied struct{ backends.Backend }

func (s emptied) Stat(ctx context.Context, id backends.ID) (backends.Attr, error) {
	attr, err := s.Backend.Stat(ctx, id)
	attr.Size = 0
	return attr, err
}
