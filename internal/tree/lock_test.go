package tree

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func at(paths ...string) Scope     { return Scope{Paths: paths} }
func moving(paths ...string) Scope { return Scope{Paths: paths, Subtrees: true} }

// lockRequest is a call of Lock in a goroutine of its own.
type lockRequest struct {
	lock *PathLock
	err  error
	done chan struct{}
}

func requestLock(ctx context.Context, locks *PathLocks, scope *Scope) *lockRequest {
	r := &lockRequest{done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.lock, r.err = locks.Lock(ctx, func() (Scope, error) { return *scope, nil })
	}()
	synctest.Wait()
	return r
}

func (r *lockRequest) waits() bool {
	synctest.Wait()
	select {
	case <-r.done:
		return false
	default:
		return true
	}
}

func TestPathLockConflicts(t *testing.T) {
	for _, c := range []struct {
		a, b     Scope
		conflict bool
	}{
		{at("/a"), at("/a"), true},
		{at("/a"), at("/a/b"), true},
		{at("/"), at("/a"), true},
		{at("/"), at("/a/b"), false},
		{at("/a/b"), at("/a/c"), false},
		{moving("/a", "/z"), at("/z/b/c"), true},
		{moving("/a", "/z"), at("/ab"), false},
		{moving("/a/b/c", "/z/z"), at("/a"), false},
		{Scope{Node: 7}, Scope{Node: 7, Paths: []string{"/b"}}, true},
		{Scope{}, Scope{}, false},
	} {
		for _, order := range [][2]Scope{{c.a, c.b}, {c.b, c.a}} {
			synctest.Test(t, func(t *testing.T) {
				var locks PathLocks
				first, second := requestLock(t.Context(), &locks, &order[0]), requestLock(t.Context(), &locks, &order[1])
				if second.waits() != c.conflict {
					t.Errorf("%v: conflict is %v", order, !c.conflict)
				}
				first.lock.Unlock()
				if second.waits() || second.err != nil {
					t.Errorf("%v: not granted after the unlock: %v", order, second.err)
				}
			})
		}
	}
}

func TestWaitingRenameHoldsBackOnlyWhatItMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks PathLocks
		write := requestLock(t.Context(), &locks, new(at("/a/x")))
		rename := requestLock(t.Context(), &locks, new(moving("/a", "/b")))
		where := at("/a/y")
		later := requestLock(t.Context(), &locks, &where)
		if requestLock(t.Context(), &locks, new(at("/c/y"))).waits() {
			t.Error("an unrelated path waits")
		}
		write.lock.Unlock()
		if rename.waits() || !later.waits() {
			t.Fatal("the rename did not go first")
		}
		where = at("/b/y")
		rename.lock.Unlock()
		if later.waits() || later.lock.Paths[0] != "/b/y" {
			t.Errorf("after the rename, the lock is %+v", later.lock)
		}
	})
}

func TestPathLockWaitsAsLongAsItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks PathLocks
		requestLock(t.Context(), &locks, new(at("/a/x")))
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		rename := requestLock(ctx, &locks, new(moving("/a", "/b")))
		later := requestLock(t.Context(), &locks, new(at("/a/y")))
		time.Sleep(time.Hour - time.Second)
		if !rename.waits() {
			t.Fatal("it gave up early")
		}
		time.Sleep(time.Second)
		if rename.waits() || !errors.Is(rename.err, syscall.ETIMEDOUT) || !errors.Is(rename.err, context.DeadlineExceeded) {
			t.Errorf("at the deadline: %v", rename.err)
		}
		if later.waits() {
			t.Error("a rename that gave up still holds others back")
		}
	})
}
