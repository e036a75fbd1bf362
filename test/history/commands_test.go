package history

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestUndoOfAPartAndByForce(t *testing.T) {
	w := harness.Mount(t, append(harness.LocalRoutes, "--exec", "shell")...)
	w.Sh("echo old > disk/a; echo old > disk/b")
	w.Run("exec", "echo agent > disk/a; echo agent > disk/b").OK(t)
	step := lastStep(t, w, "--tool", "execute")
	harness.Check(t, os.WriteFile(filepath.Join(w.Base, "disk/b"), []byte("a person's\n"), 0o644))

	w.Run("undo", step, "").Fails(t, 2, "PATH is empty")
	w.Run("undo", step, "--dry-run").Fails(t, 1, "/disk/b", "--force")
	w.Run("undo", step, w.Path("disk/a")).OK(t)
	equal(t, w.Sh("cat disk/a disk/b"), "old\na person's\n")
	w.Run("undo", step, "/disk/b", "--force").OK(t)
	equal(t, w.Read("disk/b"), "old\n")

	w.Run("write", "/memory/c", "new").OK(t)
	w.Run("undo").OK(t)
	contains(t, w.Run("log", "--tool", "write_file").OK(t), "undone by "+lastStep(t, w, "--kind", "undo"))
}

func TestRestoreLeavesWhatItIsToldTo(t *testing.T) {
	w := harness.Mount(t, harness.LocalRoutes...)
	w.Run("checkpoint", "start").OK(t)
	w.Sh("echo > memory/a; echo > bolt/a")
	w.Run("restore", "start", "--leave", w.Path("bolt")).OK(t)
	equal(t, w.Sh("find memory bolt -type f"), "bolt/a\n")
}

func TestForgetCommand(t *testing.T) {
	w := harness.Mount(t, harness.LocalRoutes...)
	w.Run("write", "/bolt/key", "hunter2").OK(t)
	w.Run("checkpoint", "start").OK(t)
	w.Run("delete", "/bolt/key").OK(t)
	for _, args := range [][]string{{"forget"}, {"forget", ""}, {"forget", "/bolt/key", "--all"}} {
		w.Run(args...).Fails(t, 2)
	}
	contains(t, w.Run("forget", "/bolt/key").OK(t), "Forgot")
	w.Run("read", "/.deepmount/at/start/bolt/key").Fails(t, 1)
	contains(t, w.Run("checkpoint").OK(t), "start")
	w.Run("forget", "--all").OK(t)
	equal(t, w.Run("checkpoint").OK(t), "")
}

func TestCheckpointSaysWhatItDoesNotCover(t *testing.T) {
	w := harness.Mount(t, append(harness.LocalRoutes, "--history-exclude", "/disk/cache")...)
	w.Write("disk/cache/a", "a")
	contains(t, w.Run("checkpoint", "first").Stderr, "does not cover", "/disk/cache")
	w.Run("checkpoint", "first").Fails(t, 1, "first")

	_, answer := request(t, w, "POST", "history/checkpoints", `{"name": "second"}`, "Accept", "application/x-ndjson")
	lines := strings.Split(strings.TrimSpace(answer), "\n")
	var last api.CheckpointLine
	harness.Check(t, json.Unmarshal([]byte(lines[len(lines)-1]), &last))
	if last.Checkpoint == nil || last.Checkpoint.Name != "second" {
		t.Errorf("the answer is %s", answer)
	}
}
