package bolt

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt/internal/table"
	"github.com/deepmount/deepmount/internal/tree"
)

// specimen is a closed store to damage copies of.
type specimen struct {
	t     *testing.T
	bytes []byte
	want  map[string]string
	path  string
}

func newSpecimen(t *testing.T) *specimen {
	r := newRig(t, Options{})
	r.populate()
	want := r.dump()
	r = r.reopen()
	size := r.snap.Size()
	r.ok(r.Close())
	return &specimen{t, must(os.ReadFile(r.path))[:size], want, r.path}
}

// open opens a copy with one byte changed.
func (s *specimen) open(off int, mask byte) (*rig, error) {
	s.bytes[off] ^= mask
	file := must(os.OpenFile(s.path, os.O_WRONLY, 0))
	must(file.Write(s.bytes))
	s.bytes[off] ^= mask
	if err := file.Close(); err != nil {
		return nil, err
	}
	store, err := open(s.path, Options{})
	return &rig{store, s.t}, err
}

// lost returns the paths that fail with EIO. All others must be as they were.
func (s *specimen) lost(r *rig, when string, changed ...string) (paths []string) {
	for name, want := range s.want {
		got, err := r.describe(name)
		if err == nil && !slices.Contains(changed, name) && strings.Contains(want, " mode=40") {
			err = s.checkListing(r, name)
		}
		switch {
		case backends.Errno(err) == syscall.EIO:
			paths = append(paths, name)
		case !slices.Contains(changed, name) && (err != nil || got != want):
			s.t.Fatalf("%s: %s is %s, %v; want %s", when, name, got, err, want)
		}
	}
	slices.Sort(paths)
	return paths
}

// checkListing allows a garbled name, if that name then fails.
func (s *specimen) checkListing(r *rig, dir string) error {
	id := must(tree.Resolve(s.t.Context(), r, dir)).ID
	entries, err := r.List(s.t.Context(), id)
	if err != nil {
		return err
	}
	count := 0
	for name := range s.want {
		if name != "/" && path.Dir(name) == dir {
			count++
		}
	}
	for _, e := range entries {
		if s.want[path.Join(dir, e.Name)] == "" && e.Ino != damagedIno {
			return fmt.Errorf("it lists %q", e.Name)
		}
	}
	if len(entries) != count {
		return fmt.Errorf("it lists %d of %d", len(entries), count)
	}
	return nil
}

// flip checks reading, verifying and writing with one byte changed.
func (s *specimen) flip(off int, mask byte) {
	ctx, when := s.t.Context(), fmt.Sprintf("byte %d of page %d xor %#x", off%table.PageSize, off/table.PageSize, mask)
	r, err := s.open(off, mask)
	if err != nil {
		return // the page that leads to all others
	}
	defer func() { _ = r.Close() }()
	lost := s.lost(r, when)
	faults, err := r.Verify(ctx)
	if err != nil || len(lost) > 2 && len(faults) == 0 {
		s.t.Fatalf("%s: Verify finds nothing (%v), and %q are lost", when, err, lost)
	}
	_, createErr := r.Create(ctx, backends.Root, "new", fileNode(noise(1, 5000)))
	var unlinkErr error
	if dir, err := r.Lookup(ctx, backends.Root, "dir"); err == nil {
		unlinkErr = r.Unlink(ctx, dir.ID, "file13")
	}
	for _, err := range []error{createErr, unlinkErr, r.Sync(ctx, backends.All)} {
		if err != nil && backends.Errno(err) != syscall.EIO {
			s.t.Fatalf("%s: a change fails with %v", when, err)
		}
	}
	s.lost(r, when+", after changes", "/", "/dir", "/dir/file13")
	s.changeAll(r, when)
}

// changeAll checks that no change which was accepted gives way to an older record.
func (s *specimen) changeAll(r *rig, when string) {
	const owner = 4242
	ctx := s.t.Context()
	var changed []string
	for name := range s.want {
		if attr, err := tree.Resolve(ctx, r, name); err == nil {
			_, err = r.SetAttr(ctx, attr.ID, backends.Update{UID: new(uint32(owner))})
			if err == nil {
				changed = append(changed, name)
			}
		}
	}
	_ = r.Sync(ctx, backends.All) // if it fails, the changes wait in memory
	for _, name := range changed {
		if attr, err := tree.Resolve(ctx, r, name); backends.Errno(err) != syscall.EIO && attr.UID != owner {
			s.t.Fatalf("%s: after a change, %s has the owner %d, %v", when, name, attr.UID, err)
		}
	}
}

// telling returns the offsets that are not padding or the inside of a large value.
func (s *specimen) telling() (offsets []int) {
	for off := range s.bytes {
		page := s.bytes[off/table.PageSize*table.PageSize:][:table.PageSize]
		isHead := int(page[0])|int(page[1])<<8 == off/table.PageSize
		if at := off % table.PageSize; isHead && (at < 96 || page[10] > 1 && at < len(bytes.TrimRight(page, "\x00"))) {
			offsets = append(offsets, off)
		}
	}
	return offsets
}

func TestFlippedBytes(t *testing.T) {
	s, random := newSpecimen(t), rand.New(rand.NewPCG(1, 2))
	offsets := s.telling()
	for range 400 {
		s.flip(offsets[random.IntN(len(offsets))], byte(1+random.IntN(255)))
	}
}

// damaging damages each copy of some bytes in turn, until the store shows it.
func (s *specimen) damaging(text []byte, shows func(*rig) bool) *rig {
	for off := 0; ; off++ {
		next := bytes.Index(s.bytes[off:], text)
		if next < 0 {
			s.t.Fatalf("no damage to %q shows", text)
		}
		off += next
		r := must(s.open(off+len(text)-1, 1))
		if shows(r) {
			s.t.Cleanup(func() { _ = r.Close() })
			return r
		}
		r.ok(r.Close())
	}
}

func TestDamageCostsOnlyItsFile(t *testing.T) {
	for text, want := range map[string][]string{
		"line 13\n": {"/dir/file13"},
		"../large":  {"/dir/link"},
		"file21":    {"/dir/file21"},
	} {
		s := newSpecimen(t)
		r := s.damaging([]byte(text), func(r *rig) bool { return len(s.lost(r, text)) > 0 })
		if got := s.lost(r, text); !slices.Equal(got, want) {
			t.Errorf("damage to %q costs %q, want %q", text, got, want)
		}
		if _, _, err := r.Compact(t.Context()); !errors.Is(err, table.ErrDamaged) || !strings.Contains(err.Error(), "migrate") {
			t.Errorf("Compact: got %v", err)
		}
	}
}

func TestDamagedContentCanBeReplacedOrDeleted(t *testing.T) {
	s, ctx := newSpecimen(t), t.Context()
	for _, mend := range []func(r *rig, dir, id backends.ID){
		func(r *rig, _, id backends.ID) { must(r.Replace(ctx, id, noiseReader(1, 10), backends.AnyVersion)) },
		func(r *rig, _, id backends.ID) { must(r.SetAttr(ctx, id, backends.Update{Size: new(int64)})) },
		func(r *rig, dir, id backends.ID) { r.ok(r.Unlink(ctx, dir, "file13")); r.Forget(id, 1) },
	} {
		r := s.damaging([]byte("line 13\n"), func(r *rig) bool { return len(s.lost(r, "")) > 0 })
		mend(r, must(tree.Resolve(ctx, r, "dir")).ID, must(tree.Resolve(ctx, r, "dir/file13")).ID)
		_, _, err := r.Compact(ctx)
		r.ok(err)
		r.dump()
		r.ok(r.Close())
	}
}

func TestCompactMendsTheTotals(t *testing.T) {
	s := newSpecimen(t)
	r := s.damaging(totalsKey(nil), func(r *rig) bool { return r.broken })
	if _, err := r.Create(t.Context(), backends.Root, "new", fileNode(nil)); backends.Errno(err) != syscall.EIO || !strings.Contains(r.Report().Error, "deepmount compact") {
		t.Errorf("got %v, and the report %+v", err, r.Report())
	}
	_, _, err := r.Compact(t.Context())
	r.ok(err)
	if !maps.Equal(r.dump(), s.want) {
		t.Error("the files changed")
	}
	r.add("new", []byte("text"))
	r.sound()
}

func TestFileCutShortWhileOpen(t *testing.T) {
	r := newRig(t, Options{})
	r.populate()
	r.ok(os.Truncate(r.path, 2*table.PageSize))
	if _, err := r.describe("large"); backends.Errno(err) != syscall.EIO {
		t.Errorf("got %v, want EIO", err)
	}
}

func TestFileDeletedWhileOpen(t *testing.T) {
	r := newRig(t, Options{})
	r.ok(os.Remove(r.path))
	id := r.add("new", []byte("text"))
	if err := r.Sync(t.Context(), id); backends.Errno(err) != syscall.EIO || !strings.Contains(r.Report().Error, "deleted") {
		t.Errorf("got %v, and the report %+v", err, r.Report())
	}
	r.holds("new", []byte("text"))
	if err := r.Close(); err == nil {
		t.Error("Close does not tell of the loss")
	}
}

func TestVerifyFindsRecordsThatDisagree(t *testing.T) {
	for name, spoil := range map[string]func(r *rig, n *inode){
		"links":          func(r *rig, n *inode) { n.nlink++; r.save(n) },
		"a lost chunk":   func(r *rig, n *inode) { r.pending.setChunk(n.content, 1, nil) },
		"a lost node":    func(r *rig, n *inode) { r.pending.setNode(n.id, nil) },
		"a lost entry":   func(r *rig, _ *inode) { r.pending.setEntry(backends.Root, "sparse", entry{}) },
		"a file as junk": func(r *rig, n *inode) { r.pending.setTrash(n.content, 1) },
		"the count":      func(r *rig, n *inode) { r.totals.nodes++; r.save(n) },
	} {
		r := newRig(t, Options{})
		r.populate()
		n := must(r.read(must(tree.Resolve(t.Context(), r, "large")).ID))
		r.ok(r.change(func() error { spoil(r, &n); return nil }))
		if faults := must(r.Verify(t.Context())); len(faults) == 0 {
			t.Errorf("%s: no fault is found", name)
		}
	}
}

func TestNoWriteGoesToAFileThatWasMovedAside(t *testing.T) {
	r := newRig(t, Options{})
	r.add("old", []byte("text"))
	r.sync()
	aside, before := r.path+".bak", must(os.ReadFile(r.path))
	r.ok(os.Rename(r.path, aside))
	r.ok(os.WriteFile(r.path, before, 0o600))
	if report := r.Report(); !strings.Contains(report.Error, "move it back") {
		t.Errorf("the report is %+v", report)
	}
	id := must(r.Create(t.Context(), backends.Root, "new", backends.Node{Mode: backends.TypeFile})).ID
	_, _, compactErr := r.Compact(t.Context())
	for _, err := range []error{r.Sync(t.Context(), id), compactErr} {
		if backends.Errno(err) != syscall.EIO {
			t.Errorf("got %v, want EIO", err)
		}
	}
	for _, path := range []string{aside, r.path} {
		if !bytes.Equal(must(os.ReadFile(path)), before) {
			t.Errorf("%s was changed", path)
		}
	}
	r.ok(os.Rename(aside, r.path))
	r.sync()
	r.reopen().holds("new", nil)
}
