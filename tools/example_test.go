package tools_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/deepmount/deepmount/mount"
	"github.com/deepmount/deepmount/tools"
)

// Open a workspace in this process and call its tools. With mount.Mount in place
// of mount.Serve, other processes would see it as a directory too.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	workspace, err := mount.Serve(ctx, mount.Config{
		Dir:    filepath.Join(dir, "workspace"),
		State:  filepath.Join(dir, "state"),
		Routes: []mount.Route{{Match: "/results/", Spec: "bolt:" + filepath.Join(dir, "results.db")}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer workspace.Close()
	box := workspace.Tools()

	written, err := box.WriteFile(ctx, tools.WriteArgs{FilePath: "/results/plan.md", Content: "# Plan\nstatus: draft\n"})
	if err != nil {
		log.Fatal(err)
	}
	// Naming the version makes the edit fail if someone has changed the file since.
	edit := tools.EditArgs{FilePath: "/results/plan.md", OldString: "draft", NewString: "final", Version: written.Version}
	if _, err := box.EditFile(ctx, edit); err != nil {
		log.Fatal(err)
	}
	found, err := box.Grep(ctx, tools.GrepArgs{Pattern: "status", Glob: "*.md"})
	if err != nil {
		log.Fatal(err)
	}
	for _, match := range found.Matches {
		fmt.Printf("%s:%d: %s\n", match.Path, match.Line, match.Text)
	}
	// Output: /results/plan.md:2: status: final
}
