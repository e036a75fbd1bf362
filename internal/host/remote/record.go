package remote

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/deepmount/deepmount/internal/host/state"
)

const recordVersion = 1

// Record notes a sandbox that was created, until it is destroyed.
type Record struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	// Deadline is there for a provider that tells it only once.
	Deadline time.Time `json:"deadline,omitzero"`
	// Image is there while the sandbox is known by name alone.
	Image string `json:"image,omitempty"`
}

// RecordFile returns where a directory notes a provider's sandbox.
func RecordFile(stateDir, kind string) string { return filepath.Join(stateDir, kind+".json") }

// AskedSuffix follows that in the name of the file that notes a sandbox by its name,
// until its id has arrived.
const AskedSuffix = ".asked"

// IsNoted reports whether a directory has either note for a provider.
func IsNoted(stateDir, kind string) bool {
	_, err := os.Stat(RecordFile(stateDir, kind))
	_, askedErr := os.Stat(RecordFile(stateDir, kind) + AskedSuffix)
	return err == nil || askedErr == nil
}

// Noted returns, as KIND:ID, the sandboxes that have a record in a directory.
func Noted(stateDir string) []string {
	var names []string
	entries, _ := os.ReadDir(stateDir) // Open reports a directory or a record that is unreadable.
	for _, entry := range entries {
		if kind, ok := strings.CutSuffix(entry.Name(), ".json"); ok {
			if r, err := ReadRecord(filepath.Join(stateDir, entry.Name())); err == nil {
				names = append(names, kind+":"+r.ID)
			}
		}
	}
	return names
}

// ReadRecord returns a record with no id if there is none.
func ReadRecord(file string) (Record, error) {
	var r Record
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(data, &r)
	if r.Version > recordVersion {
		return r, fmt.Errorf("%s has format version %d, and this deepmount reads up to %d; upgrade deepmount", file, r.Version, recordVersion)
	}
	if err != nil || r.Version < 1 || r.ID == "" {
		return r, fmt.Errorf("%s, which names this route's sandbox, is damaged; delete it to start with a new sandbox", file)
	}
	return r, nil
}

// Write replaces a file with the record, durably.
func (r Record) Write(file string) error {
	r.Version = recordVersion
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return state.WriteFile(file, append(data, '\n'))
}
