package process

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Signals is a set of signals.
type Signals uint64

// Has reports whether any of the signals is in the set.
func (s Signals) Has(signals ...syscall.Signal) bool {
	return slices.ContainsFunc(signals, func(signal syscall.Signal) bool { return s&(1<<(signal-1)) != 0 })
}

// PendingSignals returns the signals that a thread will take when its system
// call returns. A signal that ends the process shows as SIGKILL.
func PendingSignals(tid uint32) Signals {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", tid)) // a thread that is gone has none
	var pending, blocked uint64
	for line := range strings.Lines(string(status)) {
		field, value, _ := strings.Cut(line, ":")
		set, _ := strconv.ParseUint(strings.TrimSpace(value), 16, 64)
		switch field {
		case "SigPnd", "ShdPnd":
			pending |= set
		case "SigBlk":
			blocked = set
		}
	}
	return Signals(pending &^ blocked)
}
