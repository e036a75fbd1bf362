package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/deepmount/deepmount/internal/format/spec"
)

const threadVersion = 1

var errNewer = errors.New("upgrade deepmount")

// Thread is the record of a thread.
type Thread struct {
	Version int               `json:"version"`
	ID      string            `json:"id"`
	Labels  map[string]string `json:"labels"`
	Created time.Time         `json:"created"`
	// Deleting is set before anything of the thread is removed, so that the next
	// start finishes what a crash cut short.
	Deleting bool `json:"deleting,omitempty"`
	// Used is kept as the file's mtime, which costs no sync.
	Used time.Time `json:"-"`
}

// Threads is the directory of the threads' state. For each it has the record
// NAME.json and the directory NAME, where NAME is the escaped ID. A file each
// keeps damage to one thread.
type Threads string

// ThreadsIn returns that directory of a state directory.
func ThreadsIn(state string) Threads { return Threads(filepath.Join(state, "threads")) }

// Dir returns a thread's own state directory.
func (d Threads) Dir(id string) string { return filepath.Join(string(d), spec.InPath.Escape(id)) }

// File returns where a thread's record is.
func (d Threads) File(id string) string { return d.Dir(id) + ".json" }

// Load returns the records, and by file, why others could not be read.
func (d Threads) Load() (records []Thread, damaged map[string]error, err error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, nil, err
	}
	entries, err := os.ReadDir(string(d))
	if err != nil {
		return nil, nil, err
	}
	damaged = map[string]error{}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".json") {
			continue
		}
		file := filepath.Join(string(d), entry.Name())
		record, err := d.read(file)
		switch {
		case errors.Is(err, errNewer):
			return nil, nil, err
		case err != nil:
			damaged[file] = fmt.Errorf("the record %s is damaged (%w): restore or remove it, and mount again", file, err)
		default:
			records = append(records, record)
		}
	}
	return records, damaged, nil
}

func (d Threads) read(file string) (Thread, error) {
	var t Thread
	info, err := os.Stat(file)
	if err != nil {
		return t, err
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return t, err
	}
	err = json.Unmarshal(data, &t)
	switch {
	case t.Version > threadVersion:
		return t, fmt.Errorf("%s has format version %d, and this deepmount reads up to %d: %w", file, t.Version, threadVersion, errNewer)
	case err != nil:
		return t, err
	case t.Version < 1 || d.File(t.ID) != file:
		return t, errors.New("it does not describe that thread")
	}
	t.Used = info.ModTime()
	return t, nil
}

// Save stores a record, durably.
func (d Threads) Save(t Thread) error {
	t.Version = threadVersion
	data, err := json.Marshal(t)
	if err != nil {
		return err
	}
	return WriteFile(d.File(t.ID), append(data, '\n'))
}

// Touch notes when a thread was used.
func (d Threads) Touch(id string, used time.Time) error { return os.Chtimes(d.File(id), used, used) }

// Remove takes away a thread's directory, and then its record.
func (d Threads) Remove(id string) error {
	if err := RemoveAll(d.Dir(id)); err != nil {
		return err
	}
	if err := os.Remove(d.File(id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
