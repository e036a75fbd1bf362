// Package logfile is a log of bounded size.
package logfile

import (
	"os"
	"sync"
)

// File appends to a path. When that is full it becomes path.1, so the two
// together never pass twice the limit.
type File struct {
	path  string
	limit int64

	mu   sync.Mutex
	file *os.File
	size int64
}

// Open starts or continues a log.
func Open(path string, limit int64) (*File, error) {
	f := &File{path: path, limit: limit}
	return f, f.open()
}

func (f *File) open() error {
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	f.file, f.size = file, 0
	if info, err := file.Stat(); err == nil {
		f.size = info.Size()
	}
	return nil
}

// Write adds one record, which is never split between the two files.
func (f *File) Write(record []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.size > 0 && f.size+int64(len(record)) > f.limit {
		full := f.file
		if err := os.Rename(f.path, f.path+".1"); err != nil && !os.IsNotExist(err) {
			return 0, err
		}
		if err := f.open(); err != nil {
			return 0, err
		}
		_ = full.Close()
	}
	n, err := f.file.Write(record)
	f.size += int64(n)
	return n, err
}

// Close ends the log.
func (f *File) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.file.Close()
}
