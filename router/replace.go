package router

import (
	"context"
	"errors"
	"io"
	"sync"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// Replace keeps the file on its route only once the content has arrived. Until
// then the reader may wait for anything, a move of this very file included.
func (r *router) Replace(ctx context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	n, err := r.node(id)
	if err != nil {
		return backends.Attr{}, err
	}
	if n.dir != nil {
		return backends.Attr{}, syscall.EISDIR
	}
	l := r.pin(n)
	defer r.unpin(l)
	use := sync.OnceFunc(func() { n.use() })
	attr, err := l.backend.Replace(ctx, l.id, arrival{content, use}, version)
	use()
	defer n.done()
	if err == nil && n.layer != l {
		// The content went to the original that a move left behind.
		if version != backends.AnyVersion {
			return backends.Attr{}, backends.ErrChanged
		}
		attr, err = n.backend.Replace(ctx, n.id, tree.NewReader(ctx, l.backend, l.id), version)
	}
	if err != nil {
		return backends.Attr{}, err
	}
	r.announce(ctx, backends.Modified, n, link{})
	return r.mapAttr(n, n.route, attr), nil
}

type arrival struct {
	content io.Reader
	arrived func()
}

func (a arrival) Read(p []byte) (int, error) {
	n, err := a.content.Read(p)
	if errors.Is(err, io.EOF) {
		a.arrived()
	}
	return n, err
}

// pinned counts the calls that use a layer without its node's lock, and the
// references to it that were dropped meanwhile.
type pinned struct{ calls, dropped int }

// pin returns a file's layer, which stays referenced until unpin.
func (r *router) pin(n *node) (l layer) {
	r.edit(func() {
		l = n.layer
		if r.pins[l] == nil {
			r.pins[l] = new(pinned)
		}
		r.pins[l].calls++
	})
	return l
}

func (r *router) unpin(l layer) {
	r.edit(func() {
		p := r.pins[l]
		p.calls--
		if p.calls > 0 {
			return
		}
		delete(r.pins, l)
		for range p.dropped {
			r.dropped = append(r.dropped, l)
		}
	})
}
