package bolt

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/deepmount/deepmount/backends"
)

var sourceFile = noise(1, 9000)

// untar makes the calls that the kernel sends for n files, 50 to a directory.
func (r *rig) untar(n int) (dirs []backends.ID) {
	ctx, t := r.t.Context(), now()
	for i := range n {
		if i%50 == 0 {
			dirs = append(dirs, r.mkdir(backends.Root, strconv.Itoa(i)))
		}
		dir, name := dirs[i/50], strconv.Itoa(i)
		must(r.Stat(ctx, dir))
		_, _ = r.Lookup(ctx, dir, name)
		id := must(r.Create(ctx, dir, name, backends.Node{Mode: backends.TypeFile})).ID
		must(r.Stat(ctx, dir))
		for _, off := range []int{0, 4500} {
			must(r.Xattrs(ctx, id))
			must(r.WriteAt(ctx, id, sourceFile[off:off+4500], int64(off)))
		}
		for range 3 {
			must(r.SetAttr(ctx, id, backends.Update{Mtime: &t}))
		}
		r.Forget(id, 1)
	}
	r.sync()
	return dirs
}

// each looks up the files that untar made.
func (r *rig) each(dirs []backends.ID, visit func(dir backends.ID, name string, id backends.ID)) {
	for _, dir := range dirs {
		for _, e := range must(r.List(r.t.Context(), dir)) {
			id := must(r.Lookup(r.t.Context(), dir, e.Name)).ID
			visit(dir, e.Name, id)
			r.Forget(id, 1)
		}
	}
}

func BenchmarkUntar5000(b *testing.B) {
	for b.Loop() {
		newRig(b, Options{}).untar(5000)
	}
}

func BenchmarkRemove5000(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		r := newRig(b, Options{})
		dirs := r.untar(5000)
		b.StartTimer()
		r.each(dirs, func(dir backends.ID, name string, _ backends.ID) { r.ok(r.Unlink(b.Context(), dir, name)) })
		r.sync()
	}
}

func BenchmarkOpenAndRead5000(b *testing.B) {
	r := newRig(b, Options{})
	dirs, buf := r.untar(5000), make([]byte, 128<<10)
	for b.Loop() {
		r = r.reopen()
		r.each(dirs, func(_ backends.ID, _ string, id backends.ID) { must(r.ReadAt(b.Context(), id, buf, 0)) })
	}
}

func BenchmarkSave(b *testing.B) {
	b.Run("bolt", func(b *testing.B) {
		r, ctx := newRig(b, Options{}), b.Context()
		dir := r.untar(5000)[7]
		for b.Loop() {
			id := r.create(dir, "new", backends.Node{Mode: backends.TypeFile})
			must(r.WriteAt(ctx, id, sourceFile[:4096], 0))
			r.ok(r.Sync(ctx, id))
			r.ok(r.Rename(ctx, dir, "new", dir, "file", backends.RenameReplace))
			r.Forget(id, 1)
		}
	})
	b.Run("plain", func(b *testing.B) {
		path := filepath.Join(b.TempDir(), "file")
		for b.Loop() {
			writePlain(b, path+".new", sourceFile[:4096], 1)
			if err := os.Rename(path+".new", path); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkWrite256MiB(b *testing.B) {
	block := noise(2, 1<<20)
	b.Run("bolt", func(b *testing.B) {
		for b.Loop() {
			r := newRig(b, Options{})
			id := r.add("file", nil)
			for range 256 {
				must(r.Append(b.Context(), id, block))
			}
			r.sync()
		}
	})
	b.Run("plain", func(b *testing.B) {
		for b.Loop() {
			writePlain(b, filepath.Join(b.TempDir(), "file"), block, 256)
		}
	})
}

func writePlain(b *testing.B, path string, block []byte, count int) {
	f := must(os.Create(path))
	for range count {
		must(f.Write(block))
	}
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		b.Fatal(err)
	}
}
