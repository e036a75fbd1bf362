package state

import (
	"os"
	"sync"
)

// Log is a log of bounded size. It appends to a path. When that is full it becomes path.1, so the two
// together never pass twice the limit.
type Log struct {
	path  string
	limit int64

	mu   sync.Mutex
	file *os.File
	size int64
}

// OpenLog starts or continues a log.
func OpenLog(path string, limit int64) (*Log, error) {
	f := &Log{path: path, limit: limit}
	return f, f.open()
}

func (f *Log) open() error {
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
func (f *Log) Write(record []byte) (int, error) {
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
func (f *Log) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.file.Close()
}
