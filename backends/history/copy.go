package history

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/tree"
)

// copyInto gives a pin a copy of the routes as they are.
func (s *scanner) copyInto(ctx context.Context, pin *journal.Checkpoint) error {
	root, err := s.survey(ctx)
	if err == nil {
		err = s.findRoom()
	}
	if err == nil {
		err = s.each(len(s.drafts), func(i int) error { return s.copyFiles(ctx, s.drafts[i]) })
	}
	if err != nil {
		return err
	}
	for _, d := range s.drafts {
		d.entries = slices.DeleteFunc(d.entries, func(e journal.Entry) bool { return e.Mode == 0 })
		d.self.Blocks, d.self.Racy = s.journal.StoreDir(d.entries), false
	}
	pin.Root, pin.Copied = *root, nil
	for _, rt := range s.routes {
		if s.copies(rt) {
			pin.Copied = append(pin.Copied, rt.Match)
		}
	}
	slices.SortFunc(s.missing, func(a, b Problem) int { return strings.Compare(a.Path, b.Path) })
	return s.journal.Health().Failure
}

// findRoom works out how much the copy may add. Content that the history has
// already takes none, so only a first copy is refused before it is tried.
func (s *scanner) findRoom() (err error) {
	var files, onDisk, inRAM int64
	for _, d := range s.drafts {
		for _, f := range d.stale {
			files++
			if f.route.info.Persistent {
				onDisk += f.used
			} else {
				inRAM += f.used
			}
		}
	}
	s.files.Store(0)
	s.bytes.Store(0)
	s.totalFiles.Store(files)
	s.totalBytes.Store(onDisk + inRAM)
	usedOnDisk, usedInRAM := s.journal.Size()
	if s.direct != nil { // which cannot afford to measure the copies for each command
		usedOnDisk = min(usedOnDisk, s.direct.direct.copiedSize)
	}
	if onDisk > 0 && usedOnDisk+onDisk > s.opts.MaxSize || inRAM > 0 && usedInRAM+inRAM > s.opts.MaxMemory {
		usedOnDisk, usedInRAM, err = s.journal.CopiedSize()
	}
	s.roomOnDisk, s.roomInRAM, s.roomNow = s.opts.MaxSize-usedOnDisk, s.opts.MaxMemory-usedInRAM, s.journal.Room()
	s.neededOnDisk, s.neededInRAM = onDisk, inRAM
	if err != nil || usedOnDisk > 0 || s.direct != nil {
		return err
	}
	return s.checkRoom(onDisk/2, inRAM/2) // it may hold much twice
}

func (s *scanner) checkRoom(onDisk, inRAM int64) error {
	const advice = "this checkpoint needs a copy of up to %s, and %s: %s, delete a checkpoint, or leave paths out with --history-exclude"
	tooLarge := func(needed, room, limit int64, flag string) error {
		enough := (limit - room + needed + needed/8 + 1<<20) >> 20 << 20
		return backends.Errorf(syscall.ENOSPC, advice, spec.FormatSize(needed), "only "+spec.FormatSize(max(0, room))+" of the history's limit is left",
			"mount with "+flag+" "+spec.FormatSize(enough))
	}
	switch {
	case onDisk > max(0, s.roomOnDisk):
		return tooLarge(s.neededOnDisk, s.roomOnDisk, s.opts.MaxSize, "--history-max-size")
	case inRAM > max(0, s.roomInRAM):
		return tooLarge(s.neededInRAM, s.roomInRAM, s.opts.MaxMemory, "--history-max-memory")
	case onDisk > s.roomNow:
		return backends.Errorf(syscall.ENOSPC, advice, spec.FormatSize(s.neededOnDisk), "the disk of "+s.opts.Dir+" can spare "+spec.FormatSize(s.roomNow), "free some space")
	}
	return nil
}

func (s *scanner) copyFiles(ctx context.Context, d *draft) error {
	if len(d.stale) == 0 {
		return nil
	}
	dir, err := tree.Open(ctx, s.source, d.path)
	if err != nil {
		return err
	}
	defer dir.Release()
	buf, _ := blockPool.Get().(*[blockSize]byte)
	defer blockPool.Put(buf)
	for _, f := range d.stale {
		if s.direct != nil && s.checkRoom(s.addedOnDisk.Load()+f.used, 0) != nil {
			s.direct.noteOverfull(f.entry)
			continue
		}
		err := s.copyFile(ctx, dir, f, buf)
		if s.direct != nil && errors.Is(err, syscall.ENOSPC) {
			s.direct.noteOverfull(f.entry)
		} else if errors.Is(err, syscall.EACCES) || errors.Is(err, ErrLost) {
			s.noteMissing(tree.Join(d.path, f.entry.Name), f.entry, err)
		} else if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		s.files.Add(1)
	}
	return nil
}

// copyFile leaves the entry zero if the file has vanished. One that keeps changing
// is taken as it was last read, as cp would take it.
func (s *scanner) copyFile(ctx context.Context, dir tree.Node, f staleEntry, buf *[blockSize]byte) error {
	e := f.entry
	for tries := 3; tries > 0; tries-- {
		began := time.Now().UnixNano()
		n, err := dir.Child(ctx, e.Name)
		if err != nil || !n.Exists() || n.Mode.IsDir() {
			e.Stamp = journal.Stamp{}
			return err
		}
		*e = journal.Entry{Name: e.Name, Stamp: f.route.stampOf(&n.Attr), Rdev: n.Rdev}
		steady, err := s.copyContent(ctx, n, f, buf)
		n.Release()
		e.Racy = !steady || s.from != present || e.Version == 0 && e.Ctime > began-tickOf(e.Ctime)
		if steady || err != nil && !tree.IsAbsent(err) {
			return err
		}
	}
	return nil
}

// tickOf returns how long after a ctime a second change may still get the same one.
func tickOf(ctime int64) int64 {
	if ctime%int64(time.Second) == 0 {
		return int64(2 * time.Second)
	}
	return clockTick
}

// copyContent reports whether the file held still meanwhile.
func (s *scanner) copyContent(ctx context.Context, n tree.Node, f staleEntry, buf *[blockSize]byte) (steady bool, err error) {
	e := f.entry
	e.Sum = emptySum
	if n.Mode.IsSymlink() {
		target, err := n.Backend.Readlink(ctx, n.ID)
		if err != nil {
			return false, err
		}
		e.Sum = extendSum(e.Sum, []byte(target))
		return true, s.store(f, 0, []byte(target))
	} else if !n.Mode.IsFile() {
		return true, nil
	}
	var read int64
	for off := int64(0); off < n.Size || off == 0; off += blockSize {
		if tree.HasHoles(n.Attr) {
			start, _, err := tree.NextData(ctx, n.Backend, n.ID, off)
			if errors.Is(err, syscall.ENXIO) {
				break
			}
			off = max(off, start-start%blockSize)
		}
		count, err := n.Backend.ReadAt(ctx, n.ID, buf[:max(1, min(blockSize, n.Size-off))], off)
		if err == nil {
			err = cmp.Or(s.store(f, off/blockSize, bytes.TrimRight(buf[:count], "\x00")), ctx.Err())
		}
		if err != nil {
			return false, err
		}
		e.Sum, read = extendSum(e.Sum, buf[:count]), read+int64(count)
		s.bytes.Add(int64(count))
	}
	if read != n.Size {
		e.Sum = 0
	}
	if isGitIndex(n.Path) {
		e.Sum = s.sumOf(ctx, n, f.route.sumLimit(n.Path))
	}
	after, err := n.Backend.Stat(ctx, n.ID)
	return err == nil && isUnchanged(e.Stamp, f.route.stampOf(&after)), err
}

func (s *scanner) store(f staleEntry, index int64, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	ref, added := s.journal.Store(data, !f.route.info.Persistent)
	f.entry.Blocks = append(f.entry.Blocks, journal.Block{Index: index, Ref: ref})
	if ref.InRAM {
		return s.checkRoom(0, s.addedInRAM.Add(added))
	}
	return s.checkRoom(s.addedOnDisk.Add(added), 0)
}
