package sift_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt"
	"github.com/deepmount/deepmount/backends/disk"
	"github.com/deepmount/deepmount/backends/memory"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestFind(t *testing.T) {
	for _, b := range []backends.Backend{memory.New(memory.Options{}), must(disk.Open(t.TempDir())), must(bolt.Open(filepath.Join(t.TempDir(), "db"), bolt.Options{}))} {
		t.Run(b.Info().Kind, func(t *testing.T) {
			defer b.Close()
			ctx := t.Context()
			dir := must(b.Create(ctx, backends.Root, "d", backends.Node{Mode: backends.TypeDir | 0o755})).ID
			write := func(name, content string) {
				must(b.WriteAt(ctx, must(b.Create(ctx, dir, name, backends.Node{Mode: backends.TypeFile | 0o644})).ID, []byte(content), 0))
			}
			for i := range 600 {
				write(fmt.Sprint(i), "common")
			}
			write("hit", strings.Repeat("x", 65533)+"needle")
			write("upper", "NEEDLE")
			write("large", strings.Repeat("x", 1<<20))
			write("utf16", "\xff\xfen\x00")
			write(backends.TempPrefix+"x", "needle")
			must(b.Create(ctx, backends.Root, "link", backends.Node{Mode: backends.TypeSymlink | 0o777, Target: "d"}))

			find := b.(backends.Finder).Find
			for ignoreCase, want := range map[bool]string{false: "d/hit d/large d/utf16", true: "d/hit d/large d/upper d/utf16"} {
				var got []string
				for _, f := range must(find(ctx, backends.Root, backends.Query{Content: true, Literal: "needle", IgnoreCase: ignoreCase})) {
					got = append(got, f.Path)
				}
				slices.Sort(got)
				if strings.Join(got, " ") != want {
					t.Errorf("got %q, want %s", got, want)
				}
			}
			for _, literal := range []string{"", "common"} {
				if _, err := find(ctx, backends.Root, backends.Query{Content: true, Literal: literal}); !errors.Is(err, syscall.ENOTSUP) {
					t.Errorf("%q: got %v, want it left to a walk", literal, err)
				}
			}
		})
	}
}
