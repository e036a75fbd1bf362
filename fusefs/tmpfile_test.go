//go:build linux

package fusefs

import (
	"context"
	"log/slog"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
)

// interposed runs a function in the last call of a tmpfile's copy.
type interposed struct {
	backends.Backend
	meanwhile func()
}

func (b *interposed) SetAttr(ctx context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	b.meanwhile()
	return b.Backend.SetAttr(ctx, id, u)
}

// A linkat on a slow store goes on after its caller was killed, and so after the
// kernel has forgotten the file. No real mount can be held at that point.
func TestLinkOutlivesItsTmpfile(t *testing.T) {
	store := &interposed{Backend: memory.New(memory.Options{})}
	fs := newFilesystem(t.TempDir(), store, nil, slog.New(slog.DiscardHandler))
	defer fs.helpers.stop()
	fs.loop = newLoop(fs, nil)
	fs.loop.reading.Store(true)
	header := fuse.InHeader{Unique: 1, NodeId: uint64(backends.Root)}
	fs.loop.inFlight.add(&header)

	var nameless fuse.CreateOut
	if status := fs.Tmpfile(nil, &fuse.CreateIn{InHeader: header, Mode: 0o600}, &nameless); !status.Ok() {
		t.Fatal(status)
	}
	store.meanwhile = func() { fs.Forget(nameless.NodeId, 1) }
	var named fuse.EntryOut
	if status := fs.Link(nil, &fuse.LinkIn{InHeader: header, Oldnodeid: nameless.NodeId}, "named", &named); !status.Ok() {
		t.Fatal(status)
	}
	attr, err := store.Lookup(t.Context(), backends.Root, "named")
	if err != nil || uint64(attr.ID) != named.NodeId || len(fs.tmpfiles) > 0 {
		t.Errorf("the store has node %d (%v), the reply %d, and %d tmpfiles are left", attr.ID, err, named.NodeId, len(fs.tmpfiles))
	}
}
