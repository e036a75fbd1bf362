//go:build linux && bench

package store_test

import (
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/internal/testkit/pathtest"
	"github.com/deepmount/deepmount/test/internal/postgres"
)

func cpuTime(t *testing.T) time.Duration {
	var usage syscall.Rusage
	check(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// TestBenchOpenNamespaces shows what namespaces cost while they are all open.
func TestBenchOpenNamespaces(t *testing.T) {
	const period = 3 * time.Second
	c := postgres.Start(t)
	check(t, postgres.Exec(c.Database(t), `ALTER SYSTEM SET autovacuum = off`))
	fmt.Println("namespaces  open each  connections  heap MB  goroutines  idle queries/s  idle CPU  busy queries/s  stock write shows")
	for _, count := range []int{10, 1000, 10_000} {
		t.Run(fmt.Sprint(count), func(t *testing.T) {
			direct, r := c.Database(t), startRelay(t, c)
			check(t, postgres.Exec(direct, `SELECT pg_reload_conf()`))
			began := time.Now()
			trees := openMany(t, onPort(t, direct, r.port), count)
			opening := time.Since(began) / time.Duration(count)
			time.Sleep(time.Second + time.Duration(count)*time.Millisecond) // The last rounds end.
			runtime.GC()
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)

			requests, cpu := r.requests.Load(), cpuTime(t)
			time.Sleep(period)
			idle, idleCPU := r.requests.Load()-requests, cpuTime(t)-cpu

			requests, began = r.requests.Load(), time.Now()
			for time.Since(began) < period {
				stockPut(t, direct, "elsewhere", "/f", time.Now().String())
				time.Sleep(50 * time.Millisecond)
			}
			busy := r.requests.Load() - requests

			began = time.Now()
			stockPut(t, direct, "u.7", "/f", "x")
			pathtest.Eventually(t, "the file", "x", reads(trees[7], "/f"))
			fmt.Printf("%10d %10s %12d %8d %11d %15.1f %8.2f%% %15.1f %18s\n", count, opening.Round(time.Microsecond), connections(t, direct), memory.HeapAlloc>>20,
				runtime.NumGoroutine(), float64(idle)/period.Seconds(), 100*idleCPU.Seconds()/period.Seconds(), float64(busy)/period.Seconds(), time.Since(began).Round(time.Millisecond))
		})
	}
}
