package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/pace"
	"github.com/deepmount/deepmount/backends/internal/wholefile"
	"github.com/deepmount/deepmount/internal/tree"
)

// Limits on one batch of copies.
const (
	maxCopyBytes   = 32 << 20
	maxCopyChanges = 1000
)

// Executor implements remote.Sandbox.
func (b *backend) Executor(ctx context.Context, workspace backends.Backend, dirs ...string) (backends.Executor, error) {
	c := &copier{backend: b, workspace: workspace, turn: pace.NewLock(), copied: map[string]tree.Stamp{}}
	for _, dir := range dirs {
		dir = path.Clean(dir)
		if !path.IsAbs(dir) || dir == "/" {
			return nil, fmt.Errorf("cannot copy %q: name a directory below /, such as /memories/", dir)
		}
		if tree.Within(b.path, dir) || tree.Within(b.root, dir) {
			return nil, fmt.Errorf("cannot copy %s into the sandbox, as it holds the route's own directory", dir)
		}
		c.dirs = append(c.dirs, dir)
	}
	if err := b.alignPaths(ctx); err != nil {
		return nil, err
	}
	if len(dirs) == 0 {
		return b, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	ops := newOperations()
	for _, dir := range c.dirs {
		ops.act("own_dir", dir)
	}
	outcomes, err := ops.run(ctx, b.box.change)
	for i, o := range outcomes {
		if err := o.err(); err != nil {
			return nil, fmt.Errorf("cannot copy %s into the sandbox (%w); mount that route where the sandbox's user may write, such as in /tmp", c.dirs[i], err)
		}
	}
	return c, err
}

// copier mirrors directories of the workspace into the sandbox. It compares stamps
// and sends batches, rather than applying a [tree.Plan]: that would read the copy
// back, at a round trip for each node, and remove what commands have added to it.
type copier struct {
	backend   *backend
	workspace backends.Backend
	dirs      []string

	turn   pace.Lock             // held while copying
	copied map[string]tree.Stamp // by path
}

func (c *copier) Execute(ctx context.Context, command backends.Command) (int, error) {
	if err := c.turn.Acquire(ctx); err != nil {
		return 0, err
	}
	err := c.copy(ctx)
	c.turn.Release()
	if err != nil {
		return 0, fmt.Errorf("the command was not run, as copying into the sandbox failed: %w", err)
	}
	return c.backend.Execute(ctx, command)
}

// skippable reports whether err means that a node is gone or may not be read.
func skippable(err error) bool { return tree.IsAbsent(err) || errors.Is(err, syscall.EACCES) }

func (c *copier) copy(ctx context.Context) error {
	present := map[string]tree.Stamp{}
	for _, dir := range c.dirs {
		if err := c.scan(ctx, dir, present); err != nil && !skippable(err) {
			return fmt.Errorf("%s: %w", dir, err)
		}
	}

	// Removals come first, and from the bottom up, to free names that change their type.
	var batch []wholefile.Change
	for _, p := range slices.Backward(slices.Sorted(maps.Keys(c.copied))) {
		if mode := c.copied[p].Mode; present[p].Mode.Type() != mode.Type() && !slices.Contains(c.dirs, p) {
			batch = append(batch, wholefile.Change{Op: wholefile.Remove, Entry: wholefile.Entry{Path: p, Mode: mode}})
		}
	}
	size := 0
	for _, p := range slices.Sorted(maps.Keys(present)) {
		if c.copied[p].Matches(present[p]) || present[p].Mode.IsDir() && slices.Contains(c.dirs, p) {
			continue
		}
		change, err := c.load(ctx, p)
		if skippable(err) {
			c.copied[p] = present[p] // It is not asked for again until it changes.
			continue
		}
		if err != nil {
			return fmt.Errorf("%s: %w", p, err)
		}
		batch, size = append(batch, change), size+len(change.Data)
		if size >= maxCopyBytes || len(batch) >= maxCopyChanges {
			if err := c.send(ctx, batch, size, present); err != nil {
				return err
			}
			batch, size = nil, 0
		}
	}
	return c.send(ctx, batch, size, present)
}

// scan notes the stamps of a directory, and of what is below it and may be read.
func (c *copier) scan(ctx context.Context, dir string, present map[string]tree.Stamp) error {
	top, err := tree.Open(ctx, c.workspace, dir)
	if err != nil {
		return err
	}
	defer top.Release()
	return tree.Walker{
		Leave: func(n tree.Node) error {
			if n.Mode.IsDir() || n.Mode.IsFile() || n.Mode.IsSymlink() {
				present[n.Path] = tree.StampOf(n.Attr)
			}
			return nil
		},
		Failed: func(_ tree.Node, err error) error {
			if skippable(err) {
				return nil
			}
			return err
		},
	}.Walk(ctx, top)
}

// load returns the change that puts a node of the workspace.
func (c *copier) load(ctx context.Context, p string) (wholefile.Change, error) {
	a, err := tree.Resolve(ctx, c.workspace, p)
	if err != nil {
		return wholefile.Change{}, err
	}
	defer c.workspace.Forget(a.ID, 1)
	change := wholefile.Change{Op: wholefile.Put, Entry: wholefile.Entry{Path: p, Mode: a.Mode, Mtime: a.Mtime}}
	switch {
	case a.Mode.IsDir():
		change.Mode |= 0o700 // Later copies have to get in.
	case a.Mode.IsSymlink():
		change.Target, err = c.workspace.Readlink(ctx, a.ID)
	case a.Size > maxFileSize:
		err = backends.Errorf(syscall.EFBIG, "it is larger than %d MiB", maxFileSize>>20)
	default:
		change.Data, err = io.ReadAll(io.LimitReader(tree.NewReader(ctx, c.workspace, a.ID), maxFileSize))
	}
	return change, err
}

func (c *copier) send(ctx context.Context, batch []wholefile.Change, size int, present map[string]tree.Stamp) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout+time.Duration(size>>20)*time.Second)
	defer cancel()
	results, err := files{c.backend.box, "/"}.Commit(ctx, batch)
	if err != nil {
		return err
	}
	for i, change := range batch {
		switch failure := results[i].Err; {
		// A directory stays if a command has left something in it.
		case change.Op == wholefile.Remove && (failure == nil || errors.Is(failure, syscall.ENOTEMPTY)):
			delete(c.copied, change.Path)
		case failure == nil:
			c.copied[change.Path] = present[change.Path]
		default:
			err = cmp.Or(err, fmt.Errorf("%s: %w", change.Path, failure))
		}
	}
	return err
}
