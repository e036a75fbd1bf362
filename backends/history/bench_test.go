package history_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/router"
)

// persistent makes a memory store's old content take the way to the disk.
type persistent struct{ backends.Backend }

func (persistent) Info() backends.Info { return backends.Info{Persistent: true} }

// BenchmarkFile makes the calls that tar makes for a file, and removes it in a later step.
func BenchmarkFile(b *testing.B) {
	for _, name := range []string{"off", "on"} {
		b.Run(name, func(b *testing.B) {
			must := func(_ any, err error) {
				if err != nil {
					b.Fatal(err)
				}
			}
			top, err := router.New(router.Route{Match: "/", Backend: persistent{memory.New(memory.Options{})}})
			if name == "on" && err == nil {
				top, err = history.Open(top, history.Options{Dir: b.TempDir()})
			}
			must(top, err)
			tar := backends.WithCaller(b.Context(), backends.Caller{PID: uint32(os.Getpid())})
			rm := backends.WithCaller(b.Context(), backends.Caller{PID: uint32(os.Getppid())})
			data := make([]byte, 9000)
			must(rand.Read(data))
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				name := fmt.Sprint(i)
				copy(data, name)
				file, err := top.Create(tar, backends.Root, name, backends.Node{Mode: backends.TypeFile})
				must(file, err)
				must(top.WriteAt(tar, file.ID, data[:4000], 0))
				must(top.WriteAt(tar, file.ID, data[4000:], 4000))
				must(top.SetAttr(tar, file.ID, backends.Update{UID: new(uint32(1))}))
				must(top.SetAttr(tar, file.ID, backends.Update{Perm: new(backends.Mode(0o644))}))
				must(nil, top.Unlink(rm, backends.Root, name))
				top.Forget(file.ID, 1)
			}
			must(nil, top.Close())
		})
	}
}
