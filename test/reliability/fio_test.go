//go:build linux

package reliability_test

import (
	"fmt"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// fio writes with checksums, and reads back both at once and after a remount.
func fio(t *testing.T, size string) {
	w := harness.Mount(t, harness.LocalRoutes...)
	run := func(route, flags string) {
		harness.Sh(t, w.Base, fmt.Sprintf(`fio --directory=ws/%s --size=%s --verify=crc32c --verify_fatal=1 --verify_state_save=0 %s \
			--name=random --rw=randwrite --bsrange=512-192k \
			--name=direct --rw=randwrite --bs=16k --direct=1 --fsync=64 \
			--name=mapped --rw=randwrite --bs=4k --ioengine=mmap \
			--name=stream --rw=write --bs=1m`, route, size, flags)).OK(t)
	}
	for _, route := range harness.LocalNames {
		run(route, "")
	}
	w.Remount()
	run("bolt", "--verify_only")
	run("disk", "--verify_only")
}

func TestFio(t *testing.T) { fio(t, "4m") }
