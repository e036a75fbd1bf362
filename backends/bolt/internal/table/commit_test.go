package table

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A deletion shifts the midpoints of bbolt's later searches in that page, so one
// of them can meet a damaged key that the same search before the commit did not.
func TestAKeyOutOfOrderMisleadsNoCommit(t *testing.T) {
	const count = 9
	key := func(i int) []byte { return fmt.Appendf(nil, "key%d", i) }
	var initial []Change
	for i := range count {
		initial = append(initial, Change{Key: key(i), Value: []byte("old")})
	}
	path := filepath.Join(t.TempDir(), "table")
	f, err := Open(path, initial)
	check(t, err)
	check(t, f.Close())
	sound, err := os.ReadFile(path)
	check(t, err)

	for damaged := 1; damaged < count; damaged++ {
		for changed := 1; changed < count; changed++ {
			check(t, os.WriteFile(path, bytes.ReplaceAll(sound, key(damaged), fmt.Appendf(nil, "zey%d", damaged)), 0o600))
			f, err := Open(path, nil)
			check(t, err)
			want := map[int]string{changed: "new", 0: ""}
			if _, err := f.Commit([]Change{{Key: key(0)}, {Key: key(changed), Value: []byte("new")}}); errors.Is(err, ErrDamaged) {
				clear(want)
			} else {
				check(t, err)
			}
			for i := range count {
				expected, ok := want[i]
				if !ok {
					expected = "old"
				}
				if got, err := f.Snapshot().Get(key(i), nil, ToRead); !errors.Is(err, ErrDamaged) && string(got) != expected {
					t.Errorf("key %d damaged and %d changed: key %d holds %q, %v; want %q", damaged, changed, i, got, err, expected)
				}
			}
			check(t, f.Close())
		}
	}
}
