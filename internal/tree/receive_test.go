package tree_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"path/filepath"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/disk"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/testkit/pathtest"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/router"
)

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func TestContentIsReceivedOnce(t *testing.T) {
	store := pathtest.New(t, result(disk.Open(t.TempDir())))
	for _, size := range []int64{0, 1, 100_000, 3<<20 + 1} {
		content, release, err := tree.Receive(t.Context(), store, root, "new", iotest.HalfReader(noise(size)))
		pathtest.Equal(t, "the error", err, nil)
		again, releaseAgain, _ := tree.Receive(t.Context(), store, root, "new", content)
		releaseAgain()
		if again != content || !bytes.Equal(result(io.ReadAll(again)), result(io.ReadAll(noise(size)))) {
			t.Errorf("%d bytes were spooled twice, or came out changed", size)
		}
		release()
	}
}

func TestOnlyContentForAPersistentStoreReachesADisk(t *testing.T) {
	nowhere := filepath.Join(t.TempDir(), "missing")
	b := pathtest.New(t, routed(t,
		router.Route{Match: "/disk/", Backend: tree.SpoolIn(result(disk.Open(t.TempDir())), nowhere)},
		router.Route{Match: "**/*.secret", Backend: tree.SpoolIn(memory.New(memory.Options{MaxSize: 3 << 20}), nowhere)},
	))
	for _, c := range []struct {
		name string
		size int64
		want syscall.Errno
	}{{"small", 1000, 0}, {"large", 2 << 20, syscall.EIO}, {"large.secret", 2 << 20, 0}, {"endless.secret", 1 << 60, syscall.ENOSPC}} {
		_, _, err := tree.Receive(t.Context(), b.Backend, b.Attr("/disk").ID, c.name, noise(c.size))
		pathtest.Equal(t, c.name, backends.Errno(err), c.want)
	}
}

type writeCounter struct{ bytes int }

func (w *writeCounter) WriteAt(p []byte, _ int64) (int, error) {
	w.bytes += len(p)
	return len(p), nil
}

func TestHolesSurviveReceiving(t *testing.T) {
	ctx, store := t.Context(), memory.New(memory.Options{})
	id := result(store.Create(ctx, root, "sparse", emptyFile)).ID
	result(store.WriteAt(ctx, id, []byte("middle"), 1<<39))
	file := result(store.SetAttr(ctx, id, backends.Update{Size: new(int64(1 << 40))}))

	content, release, err := tree.Receive(ctx, store, id, "", tree.ContentOf(ctx, store, file))
	pathtest.Equal(t, "the error", err, nil)
	defer release()
	var written writeCounter
	pathtest.Equal(t, "the size", result(tree.CopyContent(&written, content)), file.Size)
	pathtest.Equal(t, "the data is one chunk at most", written.bytes <= 64<<10, true)
	around := make([]byte, 8)
	result(content.(io.ReaderAt).ReadAt(around, 1<<39-1))
	pathtest.Equal(t, "the data", string(around), "\x00middle\x00")
}

func TestAClientThatFailsFailsTheReceiving(t *testing.T) {
	broken := io.MultiReader(noise(10), iotest.ErrReader(io.ErrUnexpectedEOF))
	if _, _, err := tree.Receive(t.Context(), routed(t), root, "new", broken); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v, want the reader's error", err)
	}
}
