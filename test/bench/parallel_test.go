//go:build bench && linux

package bench_test

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/test/internal/postgres"
)

// churn has so many clients make, read and remove 8,000 small files between them.
func churn(t *testing.T, dir string, clients int) time.Duration {
	content := make([]byte, 2000)
	return timed(func() {
		var wg sync.WaitGroup
		for client := range clients {
			wg.Go(func() {
				own := filepath.Join(dir, fmt.Sprint("client", client))
				_ = os.Mkdir(own, 0o755)
				for i := range 8000 / clients {
					path := filepath.Join(own, fmt.Sprint(i))
					if err := os.WriteFile(path, content, 0o644); err != nil {
						t.Error(err)
					} else if _, err := os.ReadFile(path); err != nil || os.Remove(path) != nil {
						t.Error(path, err)
					}
				}
			})
		}
		wg.Wait()
	})
}

// readDelays times reads that must go to the daemon, for as long as busy runs.
func readDelays(t *testing.T, path string, busy func()) []time.Duration {
	check(t, os.WriteFile(path, make([]byte, 4096), 0o644))
	f, err := os.Open(path)
	check(t, err)
	defer f.Close()
	var done atomic.Bool
	go func() { defer done.Store(true); busy() }()
	var delays []time.Duration
	for buf := make([]byte, 4096); !done.Load(); time.Sleep(time.Millisecond) {
		check(t, unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
		delays = append(delays, timed(func() { _, err = f.ReadAt(buf, 0) }))
		check(t, err)
	}
	slices.Sort(delays)
	return delays
}

func TestBenchParallel(t *testing.T) {
	rows := [][]string{{"", "16 clients' throughput, times one's", "a read during a 512 MiB write and fsync: median, ms", "99th percentile"}}
	for _, name := range harness.LocalNames {
		s := route(t, name)
		var one, many []time.Duration
		for range rounds() {
			one, many = append(one, churn(t, s.dir, 1)), append(many, churn(t, s.dir, 16))
		}
		delays := readDelays(t, s.dir+"/small", func() { writeSynced(t, s.dir+"/big", make([]byte, 1<<20), 512) })
		rows = append(rows, []string{
			name, fmt.Sprintf("%.2f", ms(median(one))/ms(median(many))),
			fmt.Sprintf("%.2f", ms(median(delays))), fmt.Sprintf("%.2f", ms(delays[len(delays)*99/100])),
		})
	}
	printTable("Parallel clients", rows)
}

// freezable relays a database's port, until it is frozen.
func freezable(t *testing.T, database string, frozen *atomic.Bool) string {
	u, err := url.Parse(database)
	check(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	relay := func(from, to net.Conn) {
		defer to.Close()
		for buf := make([]byte, 64<<10); ; {
			n, err := from.Read(buf)
			for frozen.Load() {
				time.Sleep(50 * time.Millisecond)
			}
			if _, failed := to.Write(buf[:n]); err != nil || failed != nil {
				return
			}
		}
	}
	go func(server string) {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if conn, err := net.Dial("tcp", server); err == nil {
				go relay(client, conn)
				go relay(conn, client)
			}
		}
	}(u.Host)
	u.Host = listener.Addr().String()
	return u.String()
}

func TestBenchBesideAHungRoute(t *testing.T) {
	var frozen atomic.Bool
	database := freezable(t, postgres.Start(t).Database(t), &frozen)
	alone, beside := harness.Mount(t), harness.Mount(t, "-r", "/tmp/=memory", "-r", "/pg/="+database+"&namespace=a")
	beside.AllowErrors = true
	beside.Write("pg/f", "x")
	ratio := func(before func()) string {
		var a, b []time.Duration
		for range rounds() {
			a = append(a, churn(t, alone.Path("tmp"), 1))
			before()
			b = append(b, churn(t, beside.Path("tmp"), 1))
		}
		return fmt.Sprintf("%.2f", ms(median(b))/ms(median(a)))
	}
	healthy := ratio(func() {})
	frozen.Store(true)
	var stuck sync.WaitGroup
	hung := ratio(func() {
		for range 8 {
			stuck.Go(func() { _ = os.Mkdir(beside.Path("pg", rand.Text()), 0o755) })
		}
	})
	frozen.Store(false)
	stuck.Wait()
	printTable("A local route's time, as a multiple of that in a workspace with no remote route", [][]string{
		{"", "measured"}, {"beside a Postgres route", healthy}, {"while calls to it hang", hung},
	})
}
