package backendtest

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
)

var concurrentCases = []testCase{
	{"ConcurrentCreate", concurrentCreate},
	{"ConcurrentAppend", concurrentAppend},
	{"ConcurrentEdits", concurrentEdits},
	{"ConcurrentSaves", concurrentSaves},
	{"ReplaceIsAtomic", replaceIsAtomic},
	{"SlowContentBlocksNothing", slowContentBlocksNothing},
}

const workers = 4

// together runs rounds of a step in each of several goroutines.
func (f *fixture) together(rounds int, step func(worker, round int) error) {
	var wg sync.WaitGroup
	for worker := range workers {
		wg.Go(func() {
			for round := range rounds {
				if err := step(worker, round); err != nil {
					f.Errorf("worker %d, round %d: %v", worker, round, err)
					return
				}
			}
		})
	}
	wg.Wait()
}

func concurrentCreate(f *fixture) {
	var won atomic.Int64
	rounds := f.scaled(30)
	f.together(rounds, func(_, round int) error {
		_, err := f.b.Create(f.ctx, root, strconv.Itoa(round), fileNode(nil))
		if err == nil {
			won.Add(1)
		} else if !errors.Is(err, syscall.EEXIST) {
			return err
		}
		return nil
	})
	equal(f, "successful calls", won.Load(), int64(rounds))
}

func concurrentAppend(f *fixture) {
	id, rounds := f.file(root, "log", ""), f.scaled(50)
	const width = 10
	want := make([]byte, workers*rounds*width)
	f.together(rounds, func(worker, round int) error {
		line := fmt.Appendf(nil, "%4d %4d\n", worker, round)
		off, err := f.b.Append(f.ctx, id, line)
		copy(want[min(off, int64(len(want))):], line)
		return err
	})
	f.holds(id, string(want))
}

// concurrentEdits counts up by read and conditional Replace, and may lose no step.
func concurrentEdits(f *fixture) {
	id, rounds := f.file(root, "counter", "0"), f.scaled(8)
	f.together(rounds, func(int, int) error {
		for {
			attr, err := f.b.Stat(f.ctx, id)
			if err != nil {
				return err
			}
			p := make([]byte, 16)
			n, err := f.b.ReadAt(f.ctx, id, p, 0)
			if err != nil {
				return err
			}
			count, err := strconv.Atoi(string(p[:n]))
			if err != nil {
				return err
			}
			_, err = f.b.Replace(f.ctx, id, strings.NewReader(strconv.Itoa(count+1)), attr.Version)
			if !errors.Is(err, backends.ErrChanged) {
				return err
			}
		}
	})
	f.holds(id, strconv.Itoa(workers*rounds))
}

// concurrentSaves has editors save over one name, which must always lead to a whole file.
func concurrentSaves(f *fixture) {
	f.b.Forget(f.file(root, "file", "whole"), 1)
	f.together(f.scaled(30), func(worker, _ int) error {
		temp := fmt.Sprint("temp", worker)
		made, err := f.b.Create(f.ctx, root, temp, fileNode(nil))
		if err != nil {
			return err
		}
		err = errors.Join(errOf(f.b.WriteAt(f.ctx, made.ID, []byte("whole"), 0)), f.rename(root, temp, root, "file"))
		f.b.Forget(made.ID, 1)
		found, lookupErr := f.b.Lookup(f.ctx, root, "file")
		err = errors.Join(err, lookupErr)
		if err != nil {
			return err
		}
		defer f.b.Forget(found.ID, 1)
		p := make([]byte, 16)
		n, err := f.b.ReadAt(f.ctx, found.ID, p, 0)
		if err == nil && string(p[:n]) != "whole" {
			err = fmt.Errorf("read %q", p[:n])
		}
		return err
	})
	f.lists(root, "file")
}

func replaceIsAtomic(f *fixture) {
	contents := [2]string{strings.Repeat("a", 150_000), strings.Repeat("b", 90_000)}
	id := f.file(root, "file", contents[0])
	f.together(f.scaled(20), func(worker, round int) error {
		if worker < 2 {
			return errOf(f.b.Replace(f.ctx, id, strings.NewReader(contents[(worker+round)%2]), backends.AnyVersion))
		}
		p := make([]byte, 200_000)
		for range 5 {
			n, err := f.b.ReadAt(f.ctx, id, p, 0)
			if err != nil {
				return err
			}
			if got := string(p[:n]); got != contents[0] && got != contents[1] {
				return fmt.Errorf("read %d bytes that are neither the old nor the new content", n)
			}
		}
		return nil
	})
}

func slowContentBlocksNothing(f *fixture) {
	id := f.file(root, "file", "old")
	source, feed := io.Pipe()
	done := make(chan error)
	go func() {
		_, err := f.b.Replace(f.ctx, id, source, backends.AnyVersion)
		done <- errors.Join(err, source.Close())
	}()
	watchdog := time.AfterFunc(time.Minute, func() { feed.CloseWithError(errors.New("other calls waited for Replace's content")) })
	defer watchdog.Stop()
	f.ok(errOf(io.WriteString(feed, "new")))
	f.holds(id, "old")
	f.file(root, "other", "text")
	f.ok(f.rename(root, "file", root, "moved"))
	f.ok(feed.Close())
	f.ok(<-done)
	f.holds(f.resolve("moved").ID, "new")
	f.lists(root, "moved", "other")
}
