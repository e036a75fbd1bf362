package lazy_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree/lazy"
)

type source struct{ unstored chan error }

func (source) Open(context.Context) (backends.Backend, error) {
	return memory.New(memory.Options{}), nil
}
func (source) Close() error { return nil }

func (s source) Drain(context.Context) error {
	select {
	case err := <-s.unstored:
		return err
	default:
		return nil
	}
}

func expectOpenAfter(t *testing.T, p *lazy.Pool, wait time.Duration, want int) {
	t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	if open, _ := p.Counts(); open != want {
		t.Fatalf("%d trees are open, want %d", open, want)
	}
}

func TestOnlyAnUnusedTreeIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, s := lazy.NewPool(8, time.Minute), source{make(chan error, 1)}
		tree := p.New(s, time.Now())
		file, err := tree.Create(t.Context(), backends.Root, "file", backends.Node{Mode: backends.TypeFile})
		if err != nil {
			t.Fatal(err)
		}
		expectOpenAfter(t, p, time.Hour, 1)
		s.unstored <- errors.New("the server is down")
		tree.Forget(file.ID, 1)
		expectOpenAfter(t, p, time.Minute, 1)
		expectOpenAfter(t, p, time.Minute, 0)
	})
}

func TestAFullPoolMakesCallsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := lazy.NewPool(1, time.Hour)
		first, second := p.New(source{}, time.Now()), p.New(source{}, time.Now())
		release, err := first.Hold(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if _, err := second.Hold(t.Context()); !errors.Is(err, lazy.ErrFull) {
			t.Fatalf("got %v, want ErrFull", err)
		}
		time.AfterFunc(time.Second, release)
		if _, err := second.Hold(t.Context()); err != nil {
			t.Fatal(err)
		}
		if err := second.End(); err != nil {
			t.Fatal(err)
		}
		if _, err := second.Hold(t.Context()); !errors.Is(err, lazy.ErrEnded) {
			t.Fatalf("got %v, want ErrEnded", err)
		}
		expectOpenAfter(t, p, 0, 0)
	})
}
