package mount_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/mount"
	"github.com/deepmount/deepmount/tools"
)

var ctx = context.Background()

// must ends an example at its first error.
func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// drafted returns a new workspace in which /plan.md holds a draft.
func drafted() (w *mount.Workspace, remove func()) {
	dir := must(os.MkdirTemp("", "example"))
	w = must(mount.Serve(ctx, mount.Config{Dir: filepath.Join(dir, "workspace"), State: filepath.Join(dir, "state")}))
	must(w.Tools().WriteFile(ctx, tools.WriteArgs{FilePath: "/plan.md", Content: "draft\n"}))
	return w, func() { _, _ = w.Close(), os.RemoveAll(dir) }
}

func ExampleWorkspace_Undo() {
	w, remove := drafted()
	defer remove()
	must(w.Tools().Delete(ctx, tools.DeleteArgs{FilePath: "/plan.md"}))

	outcome := must(w.Undo(ctx, mount.UndoOptions{}))
	for _, change := range outcome.Changes {
		fmt.Println(change.Op, change.Path)
	}
	// Output: created /plan.md
}

func ExampleWorkspace_Restore() {
	w, remove := drafted()
	defer remove()
	must(w.Checkpoint(ctx, mount.CheckpointOptions{Name: "before"}))
	must(w.Tools().EditFile(ctx, tools.EditArgs{FilePath: "/plan.md", OldString: "draft", NewString: "final"}))

	must(w.Restore(ctx, mount.RestoreOptions{To: "before"}))
	must(w.Tools().Download(ctx, tools.DownloadArgs{Path: "/plan.md"}, os.Stdout))
	// Output: draft
}

func ExampleWorkspace_Diff() {
	w, remove := drafted()
	defer remove()
	must(w.Checkpoint(ctx, mount.CheckpointOptions{Name: "before"}))
	must(w.Tools().EditFile(ctx, tools.EditArgs{FilePath: "/plan.md", OldString: "draft", NewString: "final"}))

	if err := w.Diff(ctx, os.Stdout, history.DiffQuery{From: "before"}); err != nil {
		log.Fatal(err)
	}
	// Output:
	// diff --git a/plan.md b/plan.md
	// index f3d4377..8ff8233 100644
	// --- a/plan.md
	// +++ b/plan.md
	// @@ -1 +1 @@
	// -draft
	// +final
}

func ExampleWorkspace_Log() {
	w, remove := drafted()
	defer remove()

	steps, _, err := w.Log(history.Query{Path: "/plan.md"})
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range steps {
		fmt.Println(step.Tool, step.Paths)
	}
	// Output: write_file [/plan.md]
}
