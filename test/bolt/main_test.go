//go:build linux

// Package bolt_test tries bolt routes and the commands for a store's upkeep on
// the real binary.
package bolt_test

import (
	"encoding/json"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	// populate makes one of everything in the current directory.
	populate = `
		mkdir -p dir/empty
		echo precious-text > dir/text
		ln dir/text twin
		ln -s dir/text link
		mkfifo dir/fifo
		seq 100000 > numbers
		echo start > sparse; truncate -s 8M sparse; echo end >> sparse
		echo odd > "$(printf 'caf\351')"
		setfattr -n user.note -v kept dir/text dir
		touch -d '2001-02-03 04:05:06.789' dir/text dir
		chmod 444 dir/text; chmod 750 dir`

	// describe prints all that a copy of the current directory must keep.
	describe = `
		find . -mindepth 1 \( -type d -printf '%p %M %U %T@\n' -o -printf '%p %M %U %T@ %n %s %l\n' \) | sort
		find . -type f -print0 | sort -z | xargs -0 md5sum
		getfattr -d dir dir/text
		test "$(du -k sparse | cut -f1)" -lt 1024`
)

// filled returns an unmounted workspace whose store.db is populated, and its description.
func filled(t *testing.T) (*harness.Workspace, string) {
	w := harness.Mount(t, "-r", "/=bolt:store.db")
	w.Sh(populate)
	description := w.Sh(describe)
	w.Unmount()
	return w, description
}

// outcome has the fields that the commands print with --json.
type outcome struct {
	OK, Compacted          bool
	Files, Copied, Present int
	Damaged, Failed        []struct{ Path, Error string }
	Lost                   []struct{ What string }
	Before                 int64 `json:"bytes_before"`
	After                  int64 `json:"bytes_after"`
}

func runJSON(t *testing.T, dir string, status int, args ...string) (o outcome) {
	t.Helper()
	r := harness.Run(t, dir, append(args, "--json")...)
	if err := json.Unmarshal([]byte(r.Stdout), &o); err != nil || r.Status != status {
		t.Fatalf("%v: %v, %+v", args, err, r)
	}
	return o
}

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
