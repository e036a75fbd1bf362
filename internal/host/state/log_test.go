package state

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestTheLogIsBoundedAcrossReopening(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	for i := range 25 {
		f, err := OpenLog(path, 10)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprintf(f, "%03d\n", i)
		f.Close()
	}
	for name, want := range map[string]string{path: "024\n", path + ".1": "022\n023\n"} {
		if got, err := os.ReadFile(name); string(got) != want {
			t.Errorf("%s holds %q, %v", name, got, err)
		}
	}
}
