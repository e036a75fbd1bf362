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

var errNewer = errors.New("upgrade deepmount")

// record is what [Records] holds.
type record[R any] interface {
	// identity returns its ID, the version of its format, and the latest version.
	identity() (id string, version, latest int)
	// current returns it in the latest version, as last used at the given time.
	current(used time.Time) R
}

// Records is the directory of the threads' state, or of the forks'. For each it
// has the record NAME.json and the directory NAME, where NAME is the escaped ID.
// A file each keeps damage to one of them.
type Records[R record[R]] string

// Dir returns the state directory of one of them.
func (d Records[R]) Dir(id string) string { return filepath.Join(string(d), spec.InPath.Escape(id)) }

// File returns where a record is.
func (d Records[R]) File(id string) string { return d.Dir(id) + ".json" }

// Load returns the records, and by file, why others could not be read.
func (d Records[R]) Load() (records []R, damaged map[string]error, err error) {
	entries, err := os.ReadDir(string(d))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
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

func (d Records[R]) read(file string) (R, error) {
	var r R
	info, err := os.Stat(file)
	if err != nil {
		return r, err
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(data, &r)
	switch id, version, latest := r.identity(); {
	case version > latest:
		return r, fmt.Errorf("%s has format version %d, and this deepmount reads up to %d: %w", file, version, latest, errNewer)
	case err != nil:
		return r, err
	case version < 1 || d.File(id) != file:
		return r, errors.New("it does not describe what it is named for")
	}
	return r.current(info.ModTime()), nil
}

// Save stores a record, durably.
func (d Records[R]) Save(r R) error {
	data, err := json.Marshal(r.current(time.Time{}))
	if err != nil {
		return err
	}
	if _, err := os.Stat(string(d)); err != nil {
		if err := errors.Join(os.MkdirAll(string(d), 0o700), syncDir(filepath.Dir(string(d)))); err != nil {
			return err
		}
	}
	id, _, _ := r.identity()
	return WriteFile(d.File(id), append(data, '\n'))
}

// Touch notes when one was used.
func (d Records[R]) Touch(id string, used time.Time) error { return os.Chtimes(d.File(id), used, used) }

// Remove takes away the directory, and then the record.
func (d Records[R]) Remove(id string) error {
	if err := RemoveAll(d.Dir(id)); err != nil {
		return err
	}
	if err := os.Remove(d.File(id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
