package mount

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/fusefs"
	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
)

// checkPlaces refuses stores that would have the daemon use its own mount, or
// each other. It returns the paths that the workspace keeps things in.
func (w *Workspace) checkPlaces() ([]string, error) {
	dir := w.config.Dir
	if w.mounted && tree.Within(w.config.State, dir) {
		return nil, fmt.Errorf("the state directory %s is under the mountpoint %s: name one outside it with --state", w.config.State, dir)
	}
	var places, owners []string
	var stores []int // the places that are bbolt files
	for _, route := range w.config.Routes {
		if route.Backend != nil {
			continue
		}
		k, s, err := parseSpec(route.Spec, "/")
		if err != nil {
			return nil, err
		}
		for _, given := range k.paths(s) {
			path, err := state.Canonical(given)
			if err != nil {
				return nil, fmt.Errorf("route %s: %w", route.Match, err)
			}
			if err := w.checkSecrets(path); err != nil {
				return nil, fmt.Errorf("route %s: %w", route.Match, err)
			}
			switch earlier := slices.Index(places, path); {
			case w.mounted && tree.Within(path, dir):
				return nil, fmt.Errorf("route %s: its store %s is under the mountpoint %s, which would cover it: keep the store outside the mountpoint", route.Match, given, dir)
			case w.mounted && tree.Within(dir, path):
				return nil, fmt.Errorf("route %s: the mountpoint %s is inside its directory %s, so the workspace would contain itself: mount somewhere outside that directory", route.Match, dir, given)
			case earlier >= 0 && k.name == "bolt":
				return nil, fmt.Errorf("routes %s and %s both use %s: give each a file of its own", owners[earlier], route.Match, given)
			case tree.Within(w.config.State, path):
				w.warnings = append(w.warnings, fmt.Sprintf("route %s shows this workspace's state directory, history included: move it with --state", route.Match))
			}
			if k.name == "disk" || k.name == "overlay" {
				w.warnOfWorktree(route.Match, path)
			}
			if k.name == "bolt" {
				stores = append(stores, len(places))
			}
			places, owners = append(places, path), append(owners, route.Match)
		}
	}
	for _, store := range stores {
		for i, place := range places {
			if i != store && tree.Within(places[store], place) && !tree.Within(w.config.State, place) {
				w.warnings = append(w.warnings, fmt.Sprintf("route %s shows %s, the store of route %s, as a file that can be read or deleted: keep it outside that directory",
					owners[i], places[store], owners[store]))
			}
		}
	}
	return places, nil
}

// checkSecrets refuses a store through which the agent could read or replace a secret.
func (w *Workspace) checkSecrets(store string) error {
	for _, secret := range w.config.Secrets {
		target, _ := state.Canonical(secret)
		dir, _ := state.Canonical(filepath.Dir(secret)) // where a symlink to it lies
		if tree.Within(target, store) || tree.Within(dir, store) {
			return fmt.Errorf("it would show the agent %s: keep that file outside %s", secret, store)
		}
	}
	return nil
}

// checkMountpoint clears a dead mount, and refuses a directory that is in use.
func (w *Workspace) checkMountpoint() error {
	dir := w.config.Dir
	here := func(mountpoint string) bool { return mountpoint == dir }
	for _, running := range state.List(here) {
		if err := running.Suspended(); err != nil {
			return err
		}
	}
	if _, err := fusefs.ClearStale(dir); err != nil {
		return fmt.Errorf("%s is left over from a daemon that died, and could not be cleared: %w", dir, err)
	}
	if m, ok := mounts.At(dir); ok && m.Type == mounts.Type {
		return fmt.Errorf("%s is already mounted: use it as it is, or run `deepmount unmount %[1]s` first", dir)
	} else if ok && w.mounted {
		return fmt.Errorf("%s is already mounted, as %s: unmount it, or choose another directory", dir, m.Type)
	}
	if len(state.List(here)) > 0 {
		return fmt.Errorf("%s is already being served: use it as it is, or run `deepmount unmount %[1]s` first", dir)
	}
	if !w.mounted {
		return nil
	}
	if err := fusefs.Available(); err != nil {
		return withServeHint(err)
	}
	return checkEmpty(dir)
}

func withServeHint(err error) error {
	if errors.Is(err, fusefs.ErrUnavailable) {
		return fmt.Errorf("%w. Without FUSE, `deepmount serve` runs the same workspace for the tools alone", err)
	}
	return err
}

func checkEmpty(dir string) error {
	f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	switch {
	case errors.Is(err, syscall.ENOENT):
		return nil
	case errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("the mountpoint %s is not a directory: choose an empty directory, or a new name", dir)
	case err != nil:
		return fmt.Errorf("cannot use the mountpoint: %w", err)
	}
	defer f.Close()
	names, err := f.Readdirnames(1)
	if errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot use the mountpoint: %w", err)
	}
	return fmt.Errorf("the mountpoint %s is not empty (it holds %q), and a mount would hide what is there: "+
		"choose an empty directory, and to work on these files, add the route /=disk:%[1]s", dir, names[0])
}

// missing returns those of the paths and their parents that do not exist, the
// deepest first. They are what a failed start has to take away again.
func missing(paths ...string) []string {
	var absent []string
	for _, path := range paths {
		for ; !slices.Contains(absent, path); path = filepath.Dir(path) {
			if _, err := os.Lstat(path); !os.IsNotExist(err) {
				break
			}
			absent = append(absent, path)
		}
	}
	slices.SortFunc(absent, func(a, b string) int { return len(b) - len(a) })
	return absent
}
