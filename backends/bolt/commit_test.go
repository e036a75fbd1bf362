package bolt

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/deepmount/deepmount/backends"
)

func TestChangesAreGroupedAndCommittedInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{})
		for i := range 500 {
			r.add(strconv.Itoa(i), []byte("text"))
		}
		time.Sleep(commitDelay)
		synctest.Wait()
		if got := r.commitCount(); got != 1 {
			t.Errorf("%d commits, want 1", got)
		}
		r.crash().holds("499", []byte("text"))

		r.sync()
		if r.timer.Stop() || r.commitCount() != 1 {
			t.Error("an idle store has a timer running, or commits")
		}
	})
}

func TestSyncOfAnUnchangedFileCommitsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{})
		old := r.add("old", nil)
		r.sync()
		changed := r.add("new", []byte("text"))
		for want, id := range []backends.ID{old, changed} {
			r.ok(r.Sync(t.Context(), id))
			if r.commitCount() != 1+want {
				t.Errorf("%d commits, want %d", r.commitCount(), 1+want)
			}
		}
	})
}

func TestOnlyLargeWritesWaitForAStalledCommit(t *testing.T) {
	r := newRig(t, Options{})
	r.add("old", noise(1, 3*chunkSize))
	r.sync()
	large := r.add("large", nil)

	r.committer.Lock()
	var written atomic.Int64
	done := make(chan error, 1)
	go func() {
		var err error
		for block := noise(2, 1<<20); err == nil && written.Load() < 3*maxMemory; written.Add(1 << 20) {
			_, err = r.Append(t.Context(), large, block)
		}
		done <- err
	}()
	eventually(t, "the batch is full", func() bool { return written.Load() >= maxMemory })
	r.holds("old", noise(1, 3*chunkSize))
	r.add("small", []byte("text"))
	r.delete("old")
	if got := written.Load(); got > maxMemory+1<<20 {
		t.Errorf("%d bytes were accepted with no commit", got)
	}
	r.committer.Unlock()
	r.ok(<-done)
}

// Each step makes a file, appends to a log and renames a marker, so any state
// but a prefix shows as a disagreement among them.
func TestACrashLeavesAPrefix(t *testing.T) {
	r, ctx := newRig(t, Options{}), t.Context()
	log := r.add("log", nil)
	marks := r.mkdir(backends.Root, "marks")
	r.create(marks, "0", fileNode(nil))
	r.sync()
	defer r.keepCommitting()()
	for step := range 600 {
		r.add("f"+strconv.Itoa(step), noise(byte(step), 1500))
		must(r.Append(ctx, log, []byte{byte(step)}))
		r.ok(r.Rename(ctx, marks, strconv.Itoa(step), marks, strconv.Itoa(step+1), backends.RenameReplace))
		if step%60 != 59 {
			continue
		}
		left := r.crash()
		left.sound()
		files := len(must(left.List(ctx, backends.Root))) - 2
		logged := int(must(left.Stat(ctx, log)).Size)
		marked := must(strconv.Atoi(must(left.List(ctx, marks))[0].Name))
		if files < logged || logged < marked || files > marked+1 {
			t.Fatalf("%d files, %d logged, %d marked", files, logged, marked)
		}
	}
}

func TestASmallChangeCostsOneChunk(t *testing.T) {
	r := newRig(t, Options{})
	id := r.add("large", noise(1, 8<<20+100))
	for _, off := range []int64{8<<20 + 100, 3<<20 + 5} {
		r.sync()
		r.sync()
		before := r.snap
		must(r.WriteAt(t.Context(), id, []byte("change"), off))
		r.sync()
		// Every page that was written and is not reused shows as growth or as freed.
		if freed := r.snap.Free() - before.Free(); freed > 2*chunkSize || r.snap.Size()-before.Size() > 2*chunkSize {
			t.Errorf("a write at %d freed %d bytes and added %d", off, freed, r.snap.Size()-before.Size())
		}
	}
}

// spy calls a function when it is read, and is empty.
type spy func()

func (f spy) Read([]byte) (int, error) { f(); return 0, io.EOF }

func TestLargeContentIsAtomicInBoundedMemory(t *testing.T) {
	const size = 6 * maxMemory
	r, ctx := newRig(t, Options{}), t.Context()
	id := r.add("file", []byte("old"))
	r.sync()
	base := heap()
	var left *rig
	must(r.Replace(ctx, id, io.MultiReader(io.LimitReader(zeros{}, size), spy(func() {
		if grown := heap() - base; grown > 4*maxMemory {
			t.Errorf("the heap grew by %d bytes", grown)
		}
		r.holds("file", []byte("old"))
		r.sync()
		left = r.crash()
	})), backends.AnyVersion))
	if got := must(r.reopen().Stat(ctx, id)).Size; got != size {
		t.Errorf("the size is %d", got)
	}

	left.holds("file", []byte("old"))
	left.sound()
	before := left.file.Size()
	left.create(backends.Root, "next", backends.Node{Mode: backends.TypeFile, Content: io.LimitReader(zeros{}, size/2)})
	left.sync()
	if grown := left.file.Size() - before; grown > maxMemory {
		t.Errorf("the file grew by %d bytes, though the crash left a draft to sweep", grown)
	}
	left.sound()
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestFailedContentLeavesNothing(t *testing.T) {
	r := newRig(t, Options{})
	failing := io.MultiReader(noiseReader(1, 4<<20), spy(r.sync), iotest.ErrReader(io.ErrUnexpectedEOF))
	if _, err := r.Create(t.Context(), backends.Root, "a", backends.Node{Mode: backends.TypeFile, Content: failing}); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatalf("got %v", err)
	}
	r = r.reopen()
	if usage := must(r.Usage(t.Context(), backends.Root)); usage.Used > 256<<10 || usage.Nodes != 1 {
		t.Errorf("%+v is used", usage)
	}
	r.sound()
}

func TestOrphansOutliveSweepsAndNotCrashes(t *testing.T) {
	r := newRig(t, Options{})
	content := noise(1, 4<<20)
	orphan := r.add("orphan", content[:1<<20])
	r.ok(r.Unlink(t.Context(), backends.Root, "orphan"))
	must(r.Append(t.Context(), orphan, content[1<<20:]))
	for range 6 {
		r.add("churn", content)
		r.sync()
		r.delete("churn")
		r.sync()
	}
	if got := must(r.content(orphan)); !bytes.Equal(got, content) {
		t.Error("the orphan changed")
	}
	if size := r.file.Size(); size > 16<<20 {
		t.Errorf("the file takes %d bytes: trash is not reused", size)
	}
	left := r.crash()
	if used := must(left.Usage(t.Context(), backends.Root)).Used; used > 256<<10 {
		t.Errorf("%d bytes are used after a crash", used)
	}
	left.sound()
}

func TestSparseFileAgainstAModel(t *testing.T) {
	r, ctx := newRig(t, Options{}), t.Context()
	defer r.keepCommitting()()
	random, data := rand.New(rand.NewPCG(1, 2)), noise(3, 3*chunkSize)
	near := func(chunks int) int {
		return max(0, random.IntN(chunks)*chunkSize+[]int{0, 0, -1, 1, random.IntN(2000), random.IntN(chunkSize)}[random.IntN(6)])
	}
	id, model := r.add("file", nil), []byte{}
	grow := func(size int) { model = append(model, make([]byte, max(0, size-len(model)))...) }
	for step := range 1500 {
		off, length := near(7), near(2)
		switch op := random.IntN(10); {
		case op < 6 && length > 0:
			must(r.WriteAt(ctx, id, data[step:step+length], int64(off)))
			grow(off + length)
			copy(model[off:], data[step:step+length])
		case op < 8:
			r.ok(r.Allocate(ctx, id, backends.AllocateZero|backends.AllocateKeepSize, int64(off), int64(length)))
			clear(model[min(off, len(model)):min(off+length, len(model))])
		default:
			must(r.SetAttr(ctx, id, backends.Update{Size: new(int64(off))}))
			grow(off)
			model = model[:off]
		}
		// Whatever NextData does not name must be zeros.
		got := make([]byte, must(r.Stat(ctx, id)).Size)
		for start, end, err := r.NextData(ctx, id, 0); err == nil; start, end, err = r.NextData(ctx, id, end) {
			must(r.ReadAt(ctx, id, got[start:end], start))
		}
		if !bytes.Equal(got, model) {
			t.Fatalf("the file differs after step %d", step)
		}
		if step%100 == 0 {
			r.sound()
		}
	}
}
