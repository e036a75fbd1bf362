package bolt

import (
	"errors"
	"os"
	"strconv"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
)

// fill adds files of one size until ENOSPC, and returns their number.
func (r *rig) fill(prefix string, size int) int {
	r.t.Helper()
	for i := 0; ; i++ {
		_, err := r.Create(r.t.Context(), backends.Root, prefix+strconv.Itoa(i), fileNode(noise(byte(i), size)))
		if errors.Is(err, syscall.ENOSPC) {
			return i
		}
		r.ok(err)
	}
}

// fillAndRecover takes a store of about limit bytes to its end and back.
func fillAndRecover(t *testing.T, limit int, start func(t *testing.T) *rig) {
	for _, size := range []int{900, 10_000, 300_000} {
		t.Run(strconv.Itoa(size), func(t *testing.T) {
			r := start(t)
			count := r.fill("a", size)
			if count*size < limit/3 {
				t.Errorf("only %d bytes fit", count*size)
			}
			r.sync() // all that was accepted can be stored
			r = r.reopen()
			for i := range count {
				r.holds("a"+strconv.Itoa(i), noise(byte(i), size))
				if i%2 == 0 {
					r.delete("a" + strconv.Itoa(i))
				}
			}
			again := r.fill("b", size)
			if again < count/8 {
				t.Errorf("%d files fit after deleting %d", again, count/2)
			}
			for _, e := range must(r.List(t.Context(), backends.Root)) {
				r.delete(e.Name)
			}
			r.add("large", noise(1, limit/2))
			r = r.reopen()
			r.holds("large", noise(1, limit/2))
			r.sound()
			if got := must(os.Stat(r.path)).Size(); got > int64(limit) {
				t.Errorf("the file takes %d bytes", got)
			}
		})
	}
}

func TestMaxSize(t *testing.T) {
	const limit = 3 << 20
	fillAndRecover(t, limit, func(t *testing.T) *rig { return newRig(t, Options{MaxSize: limit}) })
}

func TestWhatCannotFitIsRefusedWhole(t *testing.T) {
	r, ctx := newRig(t, Options{MaxSize: 2 << 20}), t.Context()
	id := r.add("file", []byte("old"))
	_, writeErr := r.WriteAt(ctx, id, noise(1, 2<<20), 0)
	_, replaceErr := r.Replace(ctx, id, noiseReader(1, 2<<20), backends.AnyVersion)
	for _, err := range []error{writeErr, replaceErr, r.Allocate(ctx, id, 0, 0, 2<<20)} {
		if !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("got %v, want ENOSPC", err)
		}
	}
	r.holds("file", []byte("old"))
	r.add("next", noise(2, 1<<20))
	if usage := must(r.Usage(ctx, id)); usage.Used < 1<<20 || usage.Used+usage.Free > 2<<20 {
		t.Errorf("the usage is %+v", usage)
	}
}
