package upkeep

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
)

// flawed cannot read the end of one file.
type flawed struct {
	backends.Backend
	bad    backends.ID
	remote bool
}

func (f flawed) Unwrap() backends.Backend { return f.Backend }
func (f flawed) Info() backends.Info      { return backends.Info{Remote: f.remote} }

func (f flawed) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	if id == f.bad && off >= 1<<40 {
		return 0, syscall.EIO
	}
	return f.Backend.ReadAt(ctx, id, p, off)
}

func newFlawed(t *testing.T) flawed {
	f := flawed{Backend: memory.New(memory.Options{})}
	dir, err := f.Create(t.Context(), backends.Root, "dir", backends.Node{Mode: backends.TypeDir})
	for _, name := range []string{"z", backends.TempPrefix + "x", "caf\xe9"} {
		file, createErr := f.Create(t.Context(), dir.ID, name, backends.Node{Mode: backends.TypeFile, Content: strings.NewReader("text")})
		_, writeErr := f.WriteAt(t.Context(), file.ID, []byte("end"), 1<<40)
		f.bad, err = file.ID, errors.Join(err, createErr, writeErr)
	}
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestNamesTheDamagedAndSkipsHoles(t *testing.T) {
	r, err := Check(t.Context(), newFlawed(t), func(Checked) {})
	want := []Problem{{"/dir/caf\uFFFDE9", "input/output error"}}
	if err != nil || r.OK() || !slices.Equal(r.Damaged, want) || r.Files != 2 || r.Directories != 1 || r.Bytes > 1<<20 {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestALostServerIsNotDamage(t *testing.T) {
	f := newFlawed(t)
	f.remote = true
	if r, err := Check(t.Context(), f, func(Checked) {}); !errors.Is(err, syscall.EIO) || len(r.Damaged) > 0 {
		t.Errorf("got %+v, %v", r, err)
	}
}
