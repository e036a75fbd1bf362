package bolt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt/internal/table"
	"github.com/deepmount/deepmount/internal/tree"
)

var _ tree.Compactor = (*store)(nil)

// Compact replaces the file with a copy that has no trash and no free pages, and
// returns the sizes of both. Other calls wait meanwhile. Whatever fails, and
// whenever the process dies, the path names a whole store.
func (s *store) Compact(ctx context.Context) (before, after int64, err error) {
	return s.compact(func(string) error { return ctx.Err() })
}

// compact asks proceed before each step.
func (s *store) compact(proceed func(step string) error) (before, after int64, err error) {
	s.committer.Lock()
	defer s.committer.Unlock()
	if err := s.checkPlace(); err != nil {
		return 0, 0, err
	}
	if err := s.commit(); err != nil {
		return 0, 0, err
	}
	_ = s.file.Seal() // now, as that cannot be done once the file is replaced
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.pending.empty() || len(s.held) > 0 {
		return 0, 0, backends.Errorf(syscall.EBUSY, "%s is in use", s.path)
	}
	path, err := filepath.EvalSymlinks(s.path)
	if err != nil {
		return 0, 0, err
	}
	// The lock on the store covers this name too, so a leftover is of a dead process.
	temp := filepath.Join(filepath.Dir(path), backends.TempPrefix+filepath.Base(path))
	if err := os.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, 0, err
	}
	c := compaction{from: s.snap, path: path, temp: temp, proceed: proceed, totals: totals{nextID: s.totals.nextID}}
	if err := c.run(); err != nil {
		if c.to != nil {
			_ = c.to.Close()
		}
		_ = os.Remove(temp)
		return 0, 0, s.explainCompaction(err)
	}
	old := s.file
	s.use(c.to)
	clear(s.stuck)
	err = proceed("sync")
	if err == nil {
		err = table.SyncDir(path)
	}
	return old.Size(), c.to.Size(), errors.Join(err, old.Close())
}

func (s *store) explainCompaction(err error) error {
	switch {
	case table.IsFull(err):
		return fmt.Errorf("%s is unchanged: its copy does not fit beside it (%w); free space there, or `deepmount migrate` to another disk", s.path, err)
	case errors.Is(err, table.ErrDamaged):
		return fmt.Errorf("%s is unchanged: %w; `deepmount migrate` copies every file that can be read to a new store", s.path, err)
	}
	return fmt.Errorf("%s is unchanged: %w", s.path, err)
}

type compaction struct {
	from       *table.Snapshot
	to         *table.File
	path, temp string
	proceed    func(step string) error

	live   map[uint64]bool // contents
	totals totals
}

func (c *compaction) run() error {
	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"survey", c.survey},
		{"create", c.create},
		{"copy", c.copy},
		{"compare", c.compare},
		{"rename", func() error { return os.Rename(c.temp, c.path) }},
	} {
		if err := c.proceed(step.name); err != nil {
			return err
		}
		if err := step.run(); err != nil {
			return err
		}
	}
	return nil
}

// survey finds the contents in use. It also works the totals out afresh, which
// mends them if they are damaged.
func (c *compaction) survey() error {
	live := map[uint64]bool{}
	err := c.eachLive(new(buffer)[:0], func(_ []byte, k key, value []byte) error {
		if k.kind != kindNode {
			return nil
		}
		n, err := decodeInode(backends.ID(k.owner), value)
		live[uint64(n.content)] = true
		c.totals.nodes++
		c.totals.nextID = max(c.totals.nextID, n.id+1, backends.ID(n.content)+1)
		return err
	})
	c.live = live
	return err
}

func (c *compaction) create() error {
	info, err := os.Stat(c.path)
	if err != nil {
		return err
	}
	c.to, err = table.Open(c.temp, nil)
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	if err := os.Chown(c.temp, int(owner.Uid), int(owner.Gid)); err != nil {
		return fmt.Errorf("the copy cannot have the same owner (%w); run this as the file's owner", err)
	}
	return os.Chmod(c.temp, info.Mode().Perm())
}

// eachLive visits the records that are kept as they are.
func (c *compaction) eachLive(buf []byte, visit func(raw []byte, k key, value []byte) error) (err error) {
	scanErr := c.from.Scan(nil, func(r table.Record) bool {
		raw, intact := r.Key()
		k := parseKey(raw)
		switch {
		case k.owner == storeOwner:
		case !intact:
			err = table.Damaged("a key fails its checksum")
		case k.kind != kindChunk || c.live[k.owner]:
			var value []byte
			value, err = r.Value(buf)
			if err == nil {
				err = visit(raw, k, value)
			}
		}
		return err == nil
	})
	return cmp.Or(scanErr, err)
}

func (c *compaction) copy() error {
	var changes []table.Change
	var memory int
	commit := func() error {
		if err := c.proceed("commit"); err != nil {
			return err
		}
		_, err := c.to.Commit(changes)
		changes, memory = nil, 0
		return err
	}
	err := c.eachLive(nil, func(raw []byte, _ key, value []byte) error {
		changes = append(changes, table.Change{Key: slices.Clone(raw), Value: value})
		memory += recordMemory + len(value)
		if memory < maxMemory {
			return nil
		}
		return commit()
	})
	if err != nil {
		return err
	}
	changes = append(changes, table.Change{Key: totalsKey(nil), Value: c.totals.encode(nil)})
	if err := commit(); err != nil {
		return err
	}
	return c.to.Seal()
}

// compare reads the copy back.
func (c *compaction) compare() error {
	original, copied := new(buffer), new(buffer)
	return c.eachLive(original[:0], func(raw []byte, _ key, want []byte) error {
		if got, err := c.to.Snapshot().Get(raw, copied[:0], table.ToRead); err != nil || !slices.Equal(got, want) {
			return backends.Errorf(syscall.EIO, "its copy reads back differently; check that disk")
		}
		return nil
	})
}
