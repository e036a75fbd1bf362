//go:build soak && linux

package reliability_test

import (
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func init() { harness.Patience = 2 * time.Hour }

func TestSoakExerciser(t *testing.T) { exercise(t, 1_000_000) }
func TestSoakCrashes(t *testing.T)   { crash(t, 1000) }
func TestSoakFio(t *testing.T)       { fio(t, "256m") }

// TestSoakStress runs each of stress-ng's file stressors that takes a directory.
func TestSoakStress(t *testing.T) {
	w := harness.Mount(t, harness.LocalRoutes...)
	for _, route := range harness.LocalNames {
		t.Run(route, func(t *testing.T) {
			harness.Sh(t, w.Base, `
				for stressor in chmod chown copy-file dentry dir dirdeep dirmany fallocate fcntl filename flock fpunch \
					hdd iomix link lockf open readahead rename seek symlink touch utime xattr; do
					stress-ng --temp-path ws/`+route+` --verify --$stressor 2 --timeout 2 \
						--copy-file-bytes 128m --fallocate-bytes 16m --hdd-bytes 16m --iomix-bytes 16m --readahead-bytes 16m --seek-size 16m \
						--dentries 200 --dir-dirs 200 --dirdeep-inodes 200 --open-max 100
				done`).OK(t)
		})
	}
}
