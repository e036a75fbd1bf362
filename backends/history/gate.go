package history

import (
	"context"
	"io"
	"sync"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

var errClosed = backends.Errorf(syscall.ENOTCONN, "the workspace has been unmounted")

// gate lets Close wait for the methods that History adds to the backend
// contract, whose callers cannot know that the workspace is ending.
type gate struct {
	closing context.Context // It stands for the history's life.
	cancel  context.CancelFunc

	mu     sync.Mutex
	inside sync.WaitGroup
}

func (g *gate) enter() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closing.Err() != nil {
		return errClosed
	}
	g.inside.Add(1)
	return nil
}

func (g *gate) leave() { g.inside.Done() }

// enterWith is enter for a call that has a context, which then also ends when the gate closes.
func (g *gate) enterWith(ctx context.Context) (_ context.Context, leave func(), err error) {
	if err := g.enter(); err != nil {
		return nil, nil, err
	}
	ctx, release := g.bind(ctx)
	return ctx, func() { release(); g.leave() }, nil
}

// bind returns a context that also ends when the gate closes.
func (g *gate) bind(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(g.closing, cancel)
	return ctx, func() { stop(); cancel() }
}

func (g *gate) close() {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.inside.Wait()
}

// outside is a writer for one who has entered. It steps out to write, so that a
// reader who has stopped reading cannot hold up an unmount.
type outside struct {
	gate *gate
	w    io.Writer
	shut bool // it could not get back in
}

func (o *outside) Write(p []byte) (int, error) {
	if o.shut {
		return 0, errClosed
	}
	o.gate.leave()
	n, err := o.w.Write(p)
	o.shut = o.gate.enter() != nil
	if o.shut {
		err = errClosed
	}
	return n, err
}

func (o *outside) leave() {
	if !o.shut {
		o.gate.leave()
	}
}
