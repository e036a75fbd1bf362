package trim

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Program unmaps the pages of the executable that starting has touched. Most
// belong to SDKs that a workspace never calls; the rest come back when used.
func Program() {
	self, _ := os.Executable()
	maps, _ := os.ReadFile("/proc/self/smaps")
	var start, end uintptr
	for line := range strings.Lines(string(maps)) {
		var access string
		switch fields := strings.Fields(line); {
		case strings.HasSuffix(line, " "+self+"\n"):
			if _, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &access); err != nil || strings.Contains(access, "w") {
				end = 0
			}
		case len(fields) == 3 && fields[0] == "Anonymous:":
			// A page that was ever written to, by the loader say, is not the file's.
			if end != 0 && fields[1] == "0" {
				_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED)
			}
			end = 0
		}
	}
}
