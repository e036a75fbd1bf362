package wholefile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
)

// Close implements [backends.Backend]. It gives a store that is down one last
// try, and saves the files that it still cannot commit in [Options.RescueDir].
func (f *FS) Close() error {
	defer f.budget.leave(f)
	f.background.Stop()
	ctx := context.Background()
	if pending, err := f.hasPending(); pending && err != nil {
		_ = f.probe(ctx) // Sync tells the outcome
	}
	err := f.Sync(ctx, backends.All)
	if err != nil {
		err = f.abandon(err)
	}
	_ = f.committing.Acquire(ctx) // A commit may have outlived its caller. This ctx never ends.
	defer f.committing.Release()
	return errors.Join(err, f.driver.Close())
}

// Discard calls drop, which deletes all that the store holds, while no commit runs. If
// that succeeds, what is pending is forgotten, and further changes are refused.
func (f *FS) Discard(ctx context.Context, drop func(context.Context) error) error {
	if f.opts.Info.ReadOnly {
		return syscall.EROFS
	}
	if err := f.enter(ctx, allShares); err != nil {
		return err
	}
	defer f.leave(allShares)
	if err := f.committing.Acquire(ctx); err != nil {
		return err
	}
	defer f.committing.Release()
	if err := drop(ctx); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	clear(f.dirty)
	clear(f.tombstones)
	f.dropped, f.unconfirmed, f.inFlight, f.unreported = true, nil, nil, nil
	return nil
}

// abandon names what was not stored, and saves what it can.
func (f *FS) abandon(cause error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	pending := f.pending()
	if len(pending) == 0 {
		return cause
	}
	paths := slices.Sorted(maps.Keys(pending))
	names := strings.Join(paths[:min(len(paths), maxWarnings)], ", ")
	if len(paths) > maxWarnings {
		names += fmt.Sprintf(" and %d more", len(paths)-maxWarnings)
	}
	lost := fmt.Errorf("changes to %s were not stored: %w", names, cause)
	if f.opts.RescueDir == "" {
		return lost
	}
	dir, err := rescue(f.opts.RescueDir, paths, pending)
	if err != nil {
		return fmt.Errorf("%w; saving them failed too: %w", lost, err)
	}
	return fmt.Errorf("%w; they are saved in %s", lost, dir)
}

// rescue copies pending nodes to files/ in a new directory below parent, and
// lists every change, removals included, in changes.txt beside it.
func rescue(parent string, paths []string, pending map[string]*node) (string, error) {
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, time.Now().UTC().Format("20060102-150405-"))
	if err != nil {
		return "", err
	}
	var errs []error
	var log strings.Builder
	for _, p := range paths {
		n, target := pending[p], filepath.Join(dir, "files", p)
		if n.unlinked {
			fmt.Fprintf(&log, "removed %q\n", p)
			continue
		}
		fmt.Fprintf(&log, "changed %q mode %o\n", p, n.mode)
		errs = append(errs, os.MkdirAll(filepath.Dir(target), 0o700))
		switch {
		case n.mode.IsDir():
			errs = append(errs, os.MkdirAll(target, 0o700))
		case n.mode.IsSymlink():
			errs = append(errs, os.Symlink(n.target, target))
		case n.mode.IsFile() && n.loaded:
			errs = append(errs, writeDurably(target, n.data, os.FileMode(n.mode&0o777|0o600)))
		}
	}
	errs = append(errs, writeDurably(filepath.Join(dir, "changes.txt"), []byte(log.String()), 0o600))
	return dir, errors.Join(errs...)
}

func writeDurably(name string, data []byte, perm os.FileMode) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}
