package shell

import (
	"os"
	"strconv"
	"strings"
)

// Processes end at any moment, so whatever is missing from /proc counts as gone.

// sumKB adds up, in bytes, two "Name: 12 kB" fields of one /proc file of each process.
func sumKB(pids []int, file, first, second string) (total int64) {
	for _, pid := range pids {
		text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + file)
		for line := range strings.Lines(string(text)) {
			if name, value, _ := strings.Cut(line, ":"); name == first || name == second {
				kb, _ := strconv.ParseInt(strings.Trim(value, " \tkB\n"), 10, 64)
				total += kb << 10
			}
		}
	}
	return total
}
