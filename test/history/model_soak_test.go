//go:build soak && linux

package history

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/test/internal/harness"
)

var seeds = flag.Uint64("seeds", 20, "how many seeds the model runs on each kind of route")

func eachSeed(t *testing.T, kinds []string, test func(t *testing.T, kind string, seed uint64)) {
	for _, kind := range kinds {
		for seed := range *seeds {
			t.Run(fmt.Sprint(kind, "/", seed+2), func(t *testing.T) { test(t, kind, seed+2) })
		}
	}
}

func TestSoakModel(t *testing.T) {
	eachSeed(t, modelKinds, func(t *testing.T, kind string, seed uint64) {
		newModel(t, kind, seed, harness.TempDir(t)).play(150)
	})
}

// TestSoakPowerCuts keeps the store and the history on a loop device, and now and
// then goes on with a copy of its image, which lacks all that was not flushed.
func TestSoakPowerCuts(t *testing.T) {
	eachSeed(t, []string{"bolt", "disk", "overlay"}, func(t *testing.T, kind string, seed uint64) {
		dir := harness.TempDir(t)
		harness.Sh(t, dir, "truncate -s 1G image; mkfs.ext4 -q -J size=16 image; mkdir fs; mount -o loop image fs").OK(t)
		t.Cleanup(func() { harness.Sh(t, dir, "umount -l fs").OK(t) })
		m := newModel(t, kind, seed, dir+"/fs")
		m.extra = func() {
			m.checkpoint()
			m.command()
			m.note("power cut")
			stopWriting(t, dir+"/fs")
			harness.Sh(t, dir, "cp --sparse=always image copy").OK(t)
			m.w.Kill()
			harness.Sh(t, dir, "umount -l fs; mv copy image; mount -o loop image fs").OK(t)
			m.restart()
		}
		m.w.AllowErrors = true
		m.play(100)
	})
}

// stopWriting shuts an ext4 down without flushing, so that its image holds still.
func stopWriting(t *testing.T, dir string) {
	const shutdown, noFlush = 0x8004587d, 2
	f, err := os.Open(dir)
	harness.Check(t, err)
	defer f.Close()
	harness.Check(t, unix.IoctlSetPointerInt(int(f.Fd()), shutdown, noFlush))
}
