package cli

import (
	"errors"
	"syscall"
	"time"
)

// processEnd returns a channel that is closed when a process has ended.
func processEnd(pid int) (<-chan struct{}, error) {
	gone := func() bool { return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) }
	if pid <= 0 || gone() {
		return nil, errors.New("there is no such process")
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if !awaitExit(pid) {
			for !gone() {
				time.Sleep(200 * time.Millisecond)
			}
		}
	}()
	return ended, nil
}
