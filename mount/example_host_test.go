package mount_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/deepmount/deepmount/mount"
	"github.com/deepmount/deepmount/tools"
)

func ExampleHost() {
	dir := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	host := must(mount.ServeHost(ctx, mount.Config{
		Dir: filepath.Join(dir, "workspaces"), State: filepath.Join(dir, "state"),
		Routes: []mount.Route{{Match: "/memories/", Spec: "bolt:" + filepath.Join(dir, "users", "{user}.db")}},
	}))
	defer host.Close()

	remember := func(thread, user, text string) error {
		w, release, err := host.Open(ctx, thread, map[string]string{"user": user})
		if err != nil {
			return err
		}
		defer release()
		must(w.Tools().Append(ctx, tools.AppendArgs{FilePath: "/memories/notes.md", Content: text}))
		fmt.Println(thread, must(w.Tools().ReadFile(ctx, tools.ReadArgs{FilePath: "/memories/notes.md"})).FileData.Content)
		return nil
	}
	_ = remember("monday", "ann", "Tea.")
	_ = remember("tuesday", "ann", " No sugar.")
	_ = remember("friday", "bob", "Coffee.")
	fmt.Println(errors.Is(remember("monday", "bob", ""), mount.ErrLabelsDiffer))
	// Output:
	// monday Tea.
	// tuesday Tea. No sugar.
	// friday Coffee.
	// true
}
