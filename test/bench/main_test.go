//go:build bench && linux

// Package bench_test times the mount beside a plain directory and other FUSE
// filesystems. It prints tables, and fails only if the work goes wrong.
package bench_test

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestMain(m *testing.M) {
	harness.Patience = time.Hour
	harness.Main(m)
}

var check = harness.Check

// rounds is how often each subject is timed; the median counts.
func rounds() int {
	if n, err := strconv.Atoi(os.Getenv("BENCH_ROUNDS")); err == nil {
		return n
	}
	return 3
}

// corpusFiles is the size of the source tree that the workloads use.
func corpusFiles() int {
	if n, err := strconv.Atoi(os.Getenv("BENCH_FILES")); err == nil {
		return n
	}
	return 5000
}

// wanted reports whether a comma-separated list in the environment, if there is
// one, has the name.
func wanted(variable, name string) bool {
	list := os.Getenv(variable)
	return list == "" || slices.Contains(strings.Split(list, ","), name)
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }

// printTable prints Markdown; the first row is the heading.
func printTable(title string, rows [][]string) {
	fmt.Printf("\n%s\n\n", title)
	for i, row := range rows {
		fmt.Printf("| %s |\n", strings.Join(row, " | "))
		if i == 0 {
			fmt.Printf("|---%s|\n", strings.Repeat("|--:", len(row)-1))
		}
	}
	fmt.Println()
}
