package shell

import (
	"os"
	"strconv"
	"strings"
)

// Processes end at any moment, so whatever is missing from /proc counts as gone.

// descendants returns the processes below pid, parents first, and the number of
// their threads.
func descendants(pid int) (pids []int, threads int) {
	pids = []int{pid}
	for i := 0; i < len(pids); i++ {
		dir := "/proc/" + strconv.Itoa(pids[i]) + "/task/"
		tasks, _ := os.ReadDir(dir)
		if i > 0 {
			threads += len(tasks)
		}
		for _, task := range tasks {
			children, _ := os.ReadFile(dir + task.Name() + "/children")
			for field := range strings.FieldsSeq(string(children)) {
				if child, err := strconv.Atoi(field); err == nil {
					pids = append(pids, child)
				}
			}
		}
	}
	return pids[1:], threads
}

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
