package memory_test

import (
	"bytes"
	"errors"
	"strconv"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/backendtest"
	"github.com/deepmount/deepmount/backends/memory"
)

const limit = 1 << 20

func TestConformance(t *testing.T) {
	backendtest.Run(t, backendtest.Config{
		Open: func(*testing.T) backends.Backend { return memory.New(memory.Options{}) },
	})
}

func file(size int) backends.Node {
	return backends.Node{Mode: backends.TypeFile | 0o644, Content: bytes.NewReader(bytes.Repeat([]byte{1}, size))}
}

func used(t *testing.T, b backends.Backend) uint64 {
	t.Helper()
	usage, err := b.Usage(t.Context(), backends.Root)
	if err != nil || usage.Used+usage.Free != limit {
		t.Fatalf("Usage = %+v, %v; want a total of %d", usage, err, limit)
	}
	return usage.Used
}

func TestMaxSizeRefusesAndChargesNothing(t *testing.T) {
	b, ctx := memory.New(memory.Options{MaxSize: limit}), t.Context()
	attr, err := b.Create(ctx, backends.Root, "file", file(limit/2))
	if err != nil {
		t.Fatal(err)
	}
	before, big := used(t, b), bytes.Repeat([]byte{2}, limit)
	for name, call := range map[string]func() (any, error){
		"Create":   func() (any, error) { return b.Create(ctx, backends.Root, "big", file(limit)) },
		"WriteAt":  func() (any, error) { return b.WriteAt(ctx, attr.ID, big, 100) },
		"Append":   func() (any, error) { return b.Append(ctx, attr.ID, big) },
		"Replace":  func() (any, error) { return b.Replace(ctx, attr.ID, bytes.NewReader(big), backends.AnyVersion) },
		"Allocate": func() (any, error) { return nil, b.Allocate(ctx, attr.ID, 0, 0, 2*limit) },
		"SetXattr": func() (any, error) { return nil, b.SetXattr(ctx, attr.ID, "user.big", big) },
	} {
		if _, err := call(); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("%s: got %v, want ENOSPC", name, err)
		}
		if now, _ := b.Stat(ctx, attr.ID); now != attr || used(t, b) != before {
			t.Errorf("%s failed, but changed the file or the space used", name)
		}
	}
}

func TestSpaceComesBackWithTheLastReference(t *testing.T) {
	b, ctx := memory.New(memory.Options{MaxSize: limit}), t.Context()
	for range 3 {
		attr, err := b.Create(ctx, backends.Root, "file", file(limit*3/4))
		if err != nil {
			t.Fatal(err)
		}
		if err := b.Unlink(ctx, backends.Root, "file"); err != nil || used(t, b) < limit*3/4 {
			t.Fatalf("Unlink = %v, and a file that is still referenced uses %d bytes", err, used(t, b))
		}
		b.Forget(attr.ID, 1)
		if used(t, b) != 0 {
			t.Fatalf("an empty store uses %d bytes", used(t, b))
		}
	}
}

func TestEmptyFilesCountTowardMaxSize(t *testing.T) {
	b := memory.New(memory.Options{MaxSize: limit})
	var err error
	for i := 0; i < limit/100 && err == nil; i++ {
		_, err = b.Create(t.Context(), backends.Root, strconv.Itoa(i), file(0))
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v, want ENOSPC", err)
	}
}
