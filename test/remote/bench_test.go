//go:build bench

package remote_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/deepmount/deepmount/internal/testkit/standin"
)

// TestBenchRemote counts round trips with default settings, on a cache that has aged out.
func TestBenchRemote(t *testing.T) {
	const (
		latency  = 50 * time.Millisecond
		cacheAge = 2100 * time.Millisecond
		rounds   = 3
		target   = 3
	)
	jobs := []struct{ name, script string }{
		{"`ls -l` of 1,000 files", "ls -l box"},
		{"the same in a subdirectory", "ls -l box/sub"},
		{"read a file", "cat box/sub/1"},
		{"write a file", "echo new >box/sub/2"},
		{"`deepmount exec true`", `"$DEEPMOUNT" exec -C . -- true`},
	}
	var services []*standin.Service
	var runs []func(string) string
	for _, kind := range standin.Kinds {
		s := standin.Start(t, kind, standin.Options{Latency: latency})
		w := prepare(t, s, "", "--exec", "/box/")
		w.Start()
		s.Boxes()[0].Shell("cd /box; mkdir sub; for i in $(seq 1000); do echo $i >$i; echo $i >sub/$i; done")
		services, runs = append(services, s), append(runs, w.Sh)
	}

	fmt.Printf("\nRound trips (median time) with %s added to each. Target: `ls -l` in at most %d.\n\n| Work |", latency, target)
	for _, s := range services {
		fmt.Printf(" %s |", s.Kind)
	}
	fmt.Println("\n|---|---|---|---|---|---|---|")
	used := slices.Repeat([]time.Time{time.Now()}, len(services))
	for n, job := range jobs {
		trips, times := make([][]int, len(services)), make([][]time.Duration, len(services))
		for range rounds {
			for i, s := range services {
				time.Sleep(time.Until(used[i].Add(cacheAge)))
				before, start := s.Trips(), time.Now()
				runs[i](job.script)
				trips[i], times[i] = append(trips[i], s.Trips()-before), append(times[i], time.Since(start))
				used[i] = time.Now()
			}
		}
		fmt.Printf("| %s |", job.name)
		for i, s := range services {
			slices.Sort(trips[i])
			slices.Sort(times[i])
			fmt.Printf(" %d (%d ms) |", trips[i][rounds/2], times[i][rounds/2].Milliseconds())
			if n <= 1 && trips[i][rounds/2] > target {
				t.Errorf("%s misses the target", s.Kind)
			}
		}
		fmt.Println()
	}
}
