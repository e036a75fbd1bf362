package table

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func allocate(f *os.File, off, length int64) error {
	for {
		if err := unix.Fallocate(int(f.Fd()), 0, off, length); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
