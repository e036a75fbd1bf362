//go:build linux

package mount_test

import (
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestAFileMovesAcrossRoutesWhileAToolEditsIt(t *testing.T) {
	w := harness.Mount(t)
	w.Write("f", "a")
	var edits atomic.Int32
	var done atomic.Bool
	var editor sync.WaitGroup
	defer editor.Wait()
	defer done.Store(true)
	api := w.HTTP()
	editor.Go(func() {
		for ; !done.Load(); edits.Add(1) {
			edit := strings.NewReader(`{"file_path": "/f", "old_string": "a", "new_string": "ab"}`)
			if response, err := api.Post("http://deepmount/v1/tools/edit_file", "application/json", edit); err == nil {
				_, _ = io.Copy(io.Discard, response.Body)
				response.Body.Close()
			}
		}
	})
	for edits.Load() < 50 {
		check(t, os.Rename(w.Path("f"), w.Path("tmp/f")))
		check(t, os.Rename(w.Path("tmp/f"), w.Path("f")))
	}
}
