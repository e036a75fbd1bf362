package table

import (
	"errors"
	"runtime/debug"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxRun is the most pages that one value takes.
const maxRun = (MaxValue+Slack)/PageSize + 1

// Size returns the length of the part of the file that has ever held data.
func (s *Snapshot) Size() int64 { return int64(len(s.data)) }

// Free returns how much of Size can be used again.
func (s *Snapshot) Free() int64 { return int64(s.free.len()) * PageSize }

// Room returns how much the next commit can write without the file growing, if
// no value's footprint is above piece. A value needs adjacent pages.
func (f *File) Room(s *Snapshot, piece int64) int64 {
	s.countRuns.Do(func() { _ = s.measureRuns() }) // what cannot be read is no room
	run := min(max(1, (piece+PageSize-1)/PageSize), int64(maxRun))
	return s.fits[run] + max(0, f.Size()-s.Size())
}

func (s *Snapshot) measureRuns() (err error) {
	defer guard(&err, debug.SetPanicOnFault(true))
	for start, end := 0, 1; start < s.free.len(); end++ {
		if end < s.free.len() && s.free.at(end) == s.free.at(end-1)+1 {
			continue
		}
		for run, length := 1, end-start; run <= min(length, maxRun); run++ {
			s.fits[run] += int64(length/run*run) * PageSize
		}
		start = end
	}
	return nil
}

// Size returns the length of the file.
func (f *File) Size() int64 { return f.size.Load() }

// DiskFree returns the space left on the filesystem that holds the file.
func (f *File) DiskFree() (int64, error) {
	var st unix.Statfs_t
	if err := unix.Fstatfs(int(f.file.Fd()), &st); err != nil {
		return 0, err
	}
	if st.Blocks == 0 { // it keeps no count
		return 1 << 50, nil
	}
	return int64(st.Bavail) * int64(st.Bsize), nil //nolint:unconvert // The type differs by system.
}

// Grow makes the file size bytes long and sets that space aside on the disk,
// where the filesystem can. It may not run during a commit.
func (f *File) Grow(size int64) error {
	old := f.Size()
	if size <= old {
		return nil
	}
	err := allocate(f.file, old, size-old)
	if errors.Is(err, errors.ErrUnsupported) {
		var free int64
		free, err = f.DiskFree()
		if err == nil && free < size-old {
			err = syscall.ENOSPC
		} else if err == nil {
			err = f.file.Truncate(size)
		}
	}
	if err != nil {
		// A part may have been allocated, and others need it more.
		return errors.Join(err, f.file.Truncate(old))
	}
	f.size.Store(size)
	return nil
}
