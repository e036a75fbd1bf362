package mount

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/remote"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
)

// Delete ends a thread's calls and commands, and removes its history and the
// stores that are its own. What it shares, or could only read, stays. After a
// failure or a crash the thread is unavailable, until a second Delete or the next
// start has done the rest.
func (h *Host) Delete(ctx context.Context, id string) error {
	t, err := h.find(id)
	if err != nil {
		return err
	}
	if h.base.config.ReadOnly {
		return backends.Errorf(syscall.EROFS, "the mount is read-only: mount it for writing to delete a thread")
	}
	t.life.Lock()
	defer t.life.Unlock()
	return t.delete(ctx)
}

// delete needs t.life held. The record goes last, so that whatever is left of a
// thread is always found again, and never by a new thread of the same ID.
func (t *thread) delete(ctx context.Context) error {
	if t.gone {
		return nil
	}
	h := t.host
	if c := t.child.Load(); c != nil {
		doomed := t.record
		doomed.Deleting = true
		if err := h.records.Save(doomed); err != nil {
			return fmt.Errorf("%w: not deleted, as its record cannot be changed: %w", ErrThreadUnavailable, err)
		}
		t.child.Store(nil)
		_ = c.remove() // What it could not store was to go anyway.
	}
	for _, store := range t.takeMemory() {
		_ = store.Close() // cannot fail
	}
	err := t.removeStores(ctx)
	if err == nil {
		err = h.records.Remove(t.record.ID)
	}
	if err != nil {
		err = fmt.Errorf("its deletion is unfinished, so delete it again: %w", err)
		t.fail("cannot delete a thread", err)
		return fmt.Errorf("%w: %w", ErrThreadUnavailable, err)
	}
	t.delist()
	h.base.log.Info("deleted a thread", "thread", t.record.ID)
	return nil
}

// ownTemplates returns the routes whose lasting stores go with the thread. A
// route that needs a label which the thread lacks never had one.
func (t *thread) ownTemplates() []template {
	var own []template
	values := t.values()
	for _, route := range t.host.templates {
		complete := true
		for _, name := range route.names {
			complete = complete && values[name] != ""
		}
		if complete && route.isOwn() && !route.isMemory() && !route.info.ReadOnly {
			own = append(own, route)
		}
	}
	return own
}

func (t *thread) removeStores(ctx context.Context) error {
	for _, route := range t.ownTemplates() {
		var err error
		switch {
		case route.kind.name == "overlay": // its directory is to stay untouched
			err = t.removePath(route.spec.Options["upper"])
		case route.kind.target == pathTarget:
			err = t.removePath(route.spec.Target)
		case !route.createsSandbox():
			err = t.withStore(ctx, route, func(store backends.Backend) error { return route.empty(ctx, store) })
		}
		if err != nil {
			return err
		}
	}
	return destroyNotedSandboxes(ctx, t.host.records.Dir(t.record.ID))
}

// removePath removes what a template gives for the thread, if that is the
// thread's alone, and then the directories above that held nothing else.
func (t *thread) removePath(template string) error {
	isOwn := func(path string) bool { return strings.Contains(path, "{"+threadLabel+"}") }
	if !isOwn(template) {
		return nil
	}
	if err := state.RemoveAll(spec.InPath.Expand(template, t.values())); err != nil {
		return err
	}
	for dir := filepath.Dir(template); isOwn(dir); dir = filepath.Dir(dir) {
		_ = os.Remove(spec.InPath.Expand(dir, t.values())) // fails if something else is there
	}
	return nil
}

func (t *thread) withStore(ctx context.Context, route template, f func(backends.Backend) error) error {
	store, _, err := t.host.lease(ctx, route, t.values())
	if err != nil {
		return err
	}
	return errors.Join(f(store), store.Close())
}

// empty removes all that one of the route's stores holds.
func (t template) empty(ctx context.Context, store backends.Backend) error {
	if dropper, ok := backends.As[remote.Dropper](store); ok && t.spec.Options["namespace"] != "" {
		return dropper.Drop(ctx)
	}
	return tree.Dir(store, backends.Root, "/").EachChild(ctx, func(n tree.Node) error {
		return tree.RemoveAll(ctx, store, backends.Root, filepath.Base(n.Path))
	})
}

// startUpkeep finishes the deletions that a crash cut short, and applies the age
// limit. Without one, it then ends.
func (h *Host) startUpkeep() {
	if h.base.config.ReadOnly {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	h.mu.Lock()
	h.stopUpkeep = func() { cancel(); <-done }
	h.mu.Unlock()
	go func() {
		defer close(done)
		for {
			for _, t := range h.allThreads() {
				t.upkeep(ctx)
			}
			if h.budgets.maxAge == 0 {
				return
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(min(max(h.budgets.maxAge/10, 100*time.Millisecond), time.Hour)):
			}
		}
	}()
}

func (t *thread) upkeep(ctx context.Context) {
	t.life.Lock()
	defer t.life.Unlock()
	if t.gone || ctx.Err() != nil {
		return
	}
	halfDeleted := t.child.Load() == nil
	if !halfDeleted && t.isExpired() {
		if err := t.noteOutsideUse(ctx); err != nil {
			t.fail("cannot tell whether a thread is still used", err)
			return
		}
	}
	if halfDeleted || t.isExpired() {
		_ = t.delete(ctx) // logged, and tried again the next time
		return
	}
	t.noteUse()
}

// isExpired spares an open thread: a process is using it, or it has data to store.
func (t *thread) isExpired() bool {
	used, isOpen := t.lastUse()
	return t.host.budgets.maxAge > 0 && !isOpen && time.Since(used) > t.host.budgets.maxAge
}

// noteOutsideUse counts a change in the thread's namespaces and directories as a
// use. Another daemon may be serving the thread now, or a person be working in its
// directory, and this one would not know.
func (t *thread) noteOutsideUse(ctx context.Context) error {
	newest := tree.Walker{Enter: func(n tree.Node) error {
		if !n.Mode.IsDir() {
			t.noteChange(n.Mtime)
		}
		return nil
	}}
	for _, route := range t.ownTemplates() {
		var err error
		switch {
		case route.isStore():
			err = t.withStore(ctx, route, func(store backends.Backend) error { return newest.Walk(ctx, tree.Dir(store, backends.Root, "/")) })
		case route.isDisk():
			err = t.noteChangesIn(ctx, spec.InPath.Expand(route.spec.Target, t.values()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// noteChangesIn passes over what it cannot read, or a command could keep its
// thread for ever with a chmod.
func (t *thread) noteChangesIn(ctx context.Context, dir string) error {
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Lstat(path); err == nil {
			t.noteChange(info.ModTime())
		}
		return ctx.Err()
	})
}

// noteChange needs t.life held.
func (t *thread) noteChange(at time.Time) {
	t.used.Store(max(t.used.Load(), min(at.UnixNano(), time.Now().UnixNano())))
}
