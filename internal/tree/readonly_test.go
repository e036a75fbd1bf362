package tree_test

import (
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree"
)

const root = backends.Root

// wrapped returns a read-only store that holds a directory and a file.
func wrapped(t *testing.T) (backends.Backend, backends.Attr) {
	store := memory.New(memory.Options{})
	_, dirErr := store.Create(t.Context(), root, "dir", backends.Node{Mode: backends.TypeDir | 0o755})
	file, err := store.Create(t.Context(), root, "file", backends.Node{Mode: backends.TypeFile | 0o644, Content: strings.NewReader("content")})
	if err := errors.Join(dirErr, err); err != nil {
		t.Fatal(err)
	}
	return tree.ReadOnly(store), file
}

func TestEveryChangeIsRefused(t *testing.T) {
	b, file := wrapped(t)
	ctx, data := t.Context(), []byte("x")
	top, _ := b.Stat(ctx, root)
	for name, change := range map[string]func() (any, error){
		"SetAttr":  func() (any, error) { return b.SetAttr(ctx, file.ID, backends.Update{Size: new(int64)}) },
		"Create":   func() (any, error) { return b.Create(ctx, root, "new", backends.Node{Mode: backends.TypeFile}) },
		"Link":     func() (any, error) { return b.Link(ctx, file.ID, root, "new") },
		"Unlink":   func() (any, error) { return nil, b.Unlink(ctx, root, "file") },
		"Rmdir":    func() (any, error) { return nil, b.Rmdir(ctx, root, "dir") },
		"Rename":   func() (any, error) { return nil, b.Rename(ctx, root, "file", root, "new", backends.RenameReplace) },
		"WriteAt":  func() (any, error) { return b.WriteAt(ctx, file.ID, data, 0) },
		"Append":   func() (any, error) { return b.Append(ctx, file.ID, data) },
		"Replace":  func() (any, error) { return b.Replace(ctx, file.ID, strings.NewReader("x"), backends.AnyVersion) },
		"Allocate": func() (any, error) { return nil, b.Allocate(ctx, file.ID, backends.AllocateZero, 0, 1) },
		"SetXattr": func() (any, error) { return nil, b.SetXattr(ctx, file.ID, "user.k", data) },
	} {
		if _, err := change(); !errors.Is(err, syscall.EROFS) {
			t.Errorf("%s: got %v, want EROFS", name, err)
		}
		for _, before := range []backends.Attr{top, file} {
			if now, err := b.Stat(ctx, before.ID); now != before {
				t.Fatalf("after %s, a node is %+v (%v), and was %+v", name, now, err, before)
			}
		}
	}
}

func TestTheRestShowsThrough(t *testing.T) {
	b, file := wrapped(t)
	if got, want := b.Info(), (backends.Info{Kind: "memory", ReadOnly: true}); got != want {
		t.Errorf("Info = %+v, want %+v", got, want)
	}
	if got, err := io.ReadAll(tree.NewReader(t.Context(), b, file.ID)); string(got) != "content" {
		t.Errorf("the file holds %q: %v", got, err)
	}
	if _, ok := backends.As[backends.Sparse](b); !ok {
		t.Error("the store's optional interfaces are hidden")
	}
}
