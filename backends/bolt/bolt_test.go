package bolt

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/zeebo/xxh3"
	"go.etcd.io/bbolt"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/backendtest"
)

// verified is a store that must be sound whenever it is closed.
type verified struct {
	*rig
	stop func()
}

func (v verified) Close() error {
	v.stop()
	faults, err := v.Verify(context.Background())
	return errors.Join(append(faults, err, v.rig.Close())...)
}

// keepCommitting lets calls meet changes in all three places: pending, being
// committed, and stored.
func (r *rig) keepCommitting() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			if err := r.Sync(ctx, backends.All); err != nil {
				r.t.Error(err)
				return
			}
			time.Sleep(50 * time.Microsecond)
		}
	})
	return func() { cancel(); running.Wait() }
}

func TestConformance(t *testing.T) {
	for seed, c := range []struct {
		name       string
		opts       Options
		committing bool
	}{
		{name: "plain"},
		{name: "near its limit", opts: Options{MaxSize: nearMaxSize}},
		{name: "always committing", committing: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			var path string
			reopen := func(t *testing.T) backends.Backend {
				v := verified{openRig(t, path, c.opts), func() {}}
				if c.committing {
					v.stop = v.keepCommitting()
				}
				return v
			}
			backendtest.Run(t, backendtest.Config{Seed: uint64(seed), Reopen: reopen, Open: func(t *testing.T) backends.Backend {
				path = filepath.Join(t.TempDir(), "new", "store.db")
				return reopen(t)
			}})
		})
	}
}

func TestEverythingSurvivesReopening(t *testing.T) {
	r := newRig(t, Options{})
	r.populate()
	want := r.dump()
	if got := r.reopen().dump(); !maps.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}

func TestInodeNumbersAreNotReused(t *testing.T) {
	r := newRig(t, Options{})
	first := r.add("a", nil)
	r.delete("a")
	if second := r.reopen().add("a", nil); second <= first {
		t.Errorf("inode %d follows %d", second, first)
	}
}

func TestReadingLeavesTheFileAlone(t *testing.T) {
	r := newRig(t, Options{})
	r.populate()
	r.ok(r.Close())
	before := must(os.ReadFile(r.path))
	r = r.reopen()
	r.dump()
	r.sound()
	r.ok(r.Close())
	if !bytes.Equal(before, must(os.ReadFile(r.path))) {
		t.Error("the file changed")
	}
}

// boltFile makes a bbolt file with one bucket.
func boltFile(t *testing.T, bucket []byte) string {
	path := filepath.Join(t.TempDir(), "other.db")
	db := must(bbolt.Open(path, 0o600, &bbolt.Options{PageSize: 4096}))
	if err := errors.Join(db.Update(func(tx *bbolt.Tx) error { _, err := tx.CreateBucket(bucket); return err }), db.Close()); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestRefusals(t *testing.T) {
	r := newRig(t, Options{})
	r.populate()
	whole := must(os.ReadFile(r.path))[:r.snap.Size()]
	newer := binary.BigEndian.AppendUint32([]byte("deepmount/2"), uint32(xxh3.HashString("deepmount/2")))
	for _, c := range []struct {
		name, path string
		opts       Options
		want       []string
	}{
		{"in use", r.path, Options{}, []string{"in use", "unmount"}},
		{"text", writeTemp(t, []byte("notes\n")), Options{}, []string{"not a deepmount store", "new file"}},
		{"noise", writeTemp(t, noise(1, 1<<16)), Options{}, []string{"not a deepmount store"}},
		{"another program's", boltFile(t, []byte("users")), Options{}, []string{"not a deepmount store"}},
		{"newer", boltFile(t, newer), Options{}, []string{"format 2", "upgrade"}},
		{"a byte short", writeTemp(t, whole[:len(whole)-1]), Options{}, []string{"truncated", "backup"}},
		{"one page left", writeTemp(t, whole[:4096]), Options{}, []string{"truncated"}},
		{"a directory", t.TempDir(), Options{}, []string{"not a regular file", "store.db"}},
		{"a tiny limit", filepath.Join(t.TempDir(), "absent"), Options{MaxSize: 1000}, []string{"too small", "1MiB"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			before, _ := os.ReadFile(c.path)
			_, err := Open(c.path, c.opts)
			for _, want := range append(c.want, c.path) {
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("got %v, want an error with %q", err, want)
				}
			}
			if after, _ := os.ReadFile(c.path); !bytes.Equal(before, after) {
				t.Error("the file changed")
			}
		})
	}
}

func TestCreationCutShortIsFinished(t *testing.T) {
	path := writeTemp(t, nil)
	if err := must(bbolt.Open(path, 0o600, &bbolt.Options{PageSize: 4096})).Close(); err != nil {
		t.Fatal(err)
	}
	r := openRig(t, path, Options{})
	r.add("a", []byte("text"))
	r.reopen().holds("a", []byte("text"))
}

func TestItIsABboltFile(t *testing.T) {
	r := newRig(t, Options{})
	r.populate()
	r.ok(r.Close())
	db := must(bbolt.Open(r.path, 0, &bbolt.Options{ReadOnly: true, PreLoadFreelist: true}))
	r.ok(db.View(func(tx *bbolt.Tx) error { return <-tx.Check() }))
	r.ok(db.Close())
}

func TestXattrLimit(t *testing.T) {
	r := newRig(t, Options{})
	id := r.add("a", nil)
	r.ok(r.SetXattr(t.Context(), id, "user.a", noise(1, maxXattrs-100)))
	if err := r.SetXattr(t.Context(), id, "user.b", noise(2, 200)); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v, want ENOSPC", err)
	}
	if got := must(r.reopen().Xattrs(t.Context(), id)); len(got) != 1 || got["user.a"] != string(noise(1, maxXattrs-100)) {
		t.Errorf("%d attributes are left, or the wrong ones", len(got))
	}
}

func heap() int64 {
	runtime.GC()
	runtime.GC() // empties the pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestReferencesAreSmallAndShrink(t *testing.T) {
	const count = 30_000
	r := newRig(t, Options{})
	base := heap()
	for i := range count {
		r.create(backends.Root, strconv.Itoa(i), backends.Node{Mode: backends.TypeFile})
	}
	r.sync()
	if each := (heap() - base) / count; each > 100 {
		t.Errorf("a referenced node takes %d bytes", each)
	}
	for i := range count {
		r.Forget(backends.Root+1+backends.ID(i), 1)
	}
	if each := (heap() - base) / count; each > 12 {
		t.Errorf("a forgotten node still takes %d bytes", each)
	}
}

var writeFixture = flag.String("write-fixture", "", "write a fixture of the current format to this `directory`")

func TestFixtures(t *testing.T) {
	if dir := *writeFixture; dir != "" {
		r := newRig(t, Options{})
		r.populate()
		listing := must(json.MarshalIndent(quoteKeys(r.dump()), "", " "))
		r.ok(r.Close())
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		must(w.Write(must(os.ReadFile(r.path))))
		r.ok(errors.Join(w.Close(), os.MkdirAll(dir, 0o755),
			os.WriteFile(filepath.Join(dir, "store.db.gz"), packed.Bytes(), 0o644),
			os.WriteFile(filepath.Join(dir, "listing.json"), append(listing, '\n'), 0o644)))
	}
	const dir = "../../test/fixtures/bolt/v1/"
	var want map[string]string
	packed := must(gzip.NewReader(bytes.NewReader(must(os.ReadFile(dir + "store.db.gz")))))
	r := openRig(t, writeTemp(t, must(io.ReadAll(packed))), Options{})
	r.ok(json.Unmarshal(must(os.ReadFile(dir+"listing.json")), &want))
	if got := quoteKeys(r.dump()); !maps.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
	r.add("new", noise(1, 2*chunkSize))
	r = r.reopen()
	r.holds("new", noise(1, 2*chunkSize))
	r.sound()
}

func quoteKeys(m map[string]string) map[string]string {
	quoted := map[string]string{}
	for k, v := range m {
		quoted[strconv.Quote(k)] = v
	}
	return quoted
}
