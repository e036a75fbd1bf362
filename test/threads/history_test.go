//go:build linux

package threads_test

import (
	"strings"
	"testing"

	"github.com/deepmount/deepmount/backends/history"
)

func TestMemoryRoutesKeepTheirPastWhileClosed(t *testing.T) {
	t.Parallel()
	d := start(t, "--threads-idle", "20ms")
	c := d.thread("a")
	c.write("/note", "first")
	c.must("POST", "/v1/history/checkpoints", args{"name": "early"}, nil)
	for _, text := range []string{"second", "third"} {
		d.awaitOpen(0)
		c.write("/note", text)
	}
	d.awaitOpen(0)
	c.must("POST", "/v1/history/undo", args{}, nil)
	equal(t, "after an undo", d.Read("a/note"), "second")
	d.awaitOpen(0)
	c.must("POST", "/v1/history/restore", args{"to": "early"}, nil)
	equal(t, "after a restore", d.Read("a/note"), "first")
	_, log := c.try("GET", "/v1/history/steps", nil)
	equal(t, "the log has a gap", strings.Contains(log, `"gap"`), false)
}

func TestUndoLeavesAnotherThreadsWork(t *testing.T) {
	t.Parallel()
	for name, idle := range map[string]string{"open": "1h", "closed meanwhile": "20ms"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := start(t, "-r", "/shared/=bolt:shared.db", "--threads-idle", idle)
			a, b := d.thread("a"), d.thread("b")
			a.write("/shared/note", "first")
			a.must("POST", "/v1/history/checkpoints", args{"name": "before"}, nil)
			a.write("/own", "a's")
			a.write("/shared/note", "by a!")
			if idle != "1h" {
				d.awaitOpen(0)
			}
			b.write("/shared/note", "by b!")
			b.write("/shared/new", "by b!")

			var outcome history.Outcome
			a.must("POST", "/v1/history/undo", args{}, &outcome)
			equal(t, "conflicts", len(outcome.Conflicts), 1)
			a.must("POST", "/v1/history/restore", args{"to": "before"}, nil)
			a.lacks("/own")
			equal(t, "b's files", a.read("/shared/note")+a.read("/shared/new"), "by b!by b!")
		})
	}
}
