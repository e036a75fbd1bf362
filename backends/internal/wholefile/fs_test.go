package wholefile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/testkit/pathtest"
)

func open(t *testing.T, store *fake, opts Options) (*FS, *pathtest.Tree) {
	f := New(store, opts)
	return f, pathtest.New(t, f)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// withoutCommits runs do while nothing can be committed.
func (f *FS) withoutCommits(do func()) {
	_ = f.committing.Acquire(context.Background())
	defer f.committing.Release()
	do()
}

func TestAppendsAreGathered(t *testing.T) {
	store := newFake()
	_, tree := open(t, store, Options{})
	tree.Write("/log", "")
	id := tree.Attr("/log").ID
	for range 5000 {
		_, err := tree.Append(t.Context(), id, []byte("line\n"))
		check(t, err)
	}
	tree.Flush()
	pathtest.Equal(t, "the file", store.contents()["/log"], strings.Repeat("line\n", 5000))
	if n := store.count("Commit"); n > 50 {
		t.Errorf("5,000 appends took %d commits", n)
	}
}

func TestALargeFileGetsTimeForItsSize(t *testing.T) {
	store := newFake()
	store.write("/d/large", strings.Repeat("x", 40<<20))
	_, tree := open(t, store, Options{Timeout: time.Second})
	tree.Attr("/d/large")
	due := time.Now().Add(40 * time.Second)
	check(t, tree.Move("/d", "/e"))
	store.with(func() { pathtest.Equal(t, "to move it", store.due.After(due), true) })
	tree.Remove("/e/large")
	tree.Flush()
	store.with(func() { pathtest.Equal(t, "to remove it", store.due.After(due), true) })
}

func TestSmallFilesShareCommits(t *testing.T) {
	store := newFake()
	_, tree := open(t, store, Options{})
	for i := range 5000 {
		tree.Write(fmt.Sprintf("/d%d/f%d", i%50, i), "x")
	}
	tree.Flush()
	pathtest.Equal(t, "files", len(store.contents()), 5000)
	pathtest.Equal(t, "listings", store.count("List"), 1)
	if n := store.count("Commit"); n > 100 {
		t.Errorf("5,000 files took %d commits", n)
	}
}

func TestSaveByRenameIsOnePut(t *testing.T) {
	store := newFake()
	store.write("/index", "old")
	f, tree := open(t, store, Options{})
	f.withoutCommits(func() {
		tree.Write("/index.lock", "new")
		check(t, tree.Move("/index.lock", "/index"))
	})
	tree.Flush()
	pathtest.Equal(t, "the store", store.contents(), map[string]string{"/index": "new"})
	pathtest.Equal(t, "commits", store.count("Commit"), 1)
}

func TestAListingServesLookups(t *testing.T) {
	store := newFake()
	for i := range 1000 {
		store.write(fmt.Sprintf("/f%d", i), "x")
	}
	_, tree := open(t, store, Options{})
	for _, name := range tree.Names("/") {
		pathtest.Equal(t, name, tree.Attr(name).Size, 1)
	}
	pathtest.Equal(t, "a miss", tree.Read("/none"), "<no such file or directory>")
	pathtest.Equal(t, "calls", store.calls, map[string]int{"List": 1})
}

func TestListingsAgeOut(t *testing.T) {
	store := newFake()
	store.write("/a", "old")
	_, tree := open(t, store, Options{TTL: 20 * time.Millisecond})
	pathtest.Equal(t, "before", tree.Read("/a"), "old")
	store.write("/a", "new")
	pathtest.Eventually(t, "after", "new", func() string { return tree.Read("/a") })
}

func TestRefreshReportsEachChange(t *testing.T) {
	store := newFake()
	for _, p := range []string{"/d/changed", "/d/removed", "/same"} {
		store.write(p, "old")
	}
	f, tree := open(t, store, Options{})
	pathtest.Equal(t, "before", tree.Read("/d/changed")+tree.Read("/same"), "oldold")
	store.write("/d/changed", "new")
	store.write("/d/created", "new")
	store.with(func() {
		delete(store.files, "/d/removed")
		clear(store.calls)
	})
	f.RefreshAll(t.Context())
	saw := []bool{tree.Saw(backends.Modified, "changed"), tree.Saw(backends.Created, "created"), tree.Saw(backends.Removed, "removed"), tree.Saw(backends.Modified, "same")}
	pathtest.Equal(t, "changes", saw, []bool{true, true, true, false})
	pathtest.Equal(t, "after", tree.Read("/d/changed")+tree.Read("/same"), "newold")
	pathtest.Equal(t, "calls", store.calls, map[string]int{"List": 1, "Read": 1})
}

func TestFindFillsTheCache(t *testing.T) {
	store := newFake()
	for i := range 30 {
		store.write(fmt.Sprintf("/d%d/e/f", i), "needle")
	}
	f, tree := open(t, store, Options{})
	found, err := f.Find(t.Context(), backends.Root, backends.Query{Content: true})
	check(t, err)
	pathtest.Equal(t, "matches", len(found), 30)
	for _, match := range found {
		pathtest.Equal(t, match.Path, tree.Read(match.Path), "needle")
	}
	pathtest.Equal(t, "calls", store.calls, map[string]int{"Search": 1, "List": 1})
}

func TestLargeFilesAreReadByRanges(t *testing.T) {
	store := newFake()
	content := strings.Repeat("0123456789", 3*blockSize/10)
	store.write("/big", content)
	_, tree := open(t, store, Options{MaxFileSize: 1 << 20})
	id, got := tree.Attr("/big").ID, make([]byte, 10)
	_, err := tree.ReadAt(t.Context(), id, got, blockSize-4)
	check(t, err)
	pathtest.Equal(t, "across two blocks", string(got), content[blockSize-4:][:10])
	pathtest.Equal(t, "calls", store.calls, map[string]int{"List": 1, "ReadRange": 2})
	_, err = tree.WriteAt(t.Context(), id, got, 0)
	pathtest.Equal(t, "a write", backends.Errno(err), syscall.EFBIG)
}

func TestCachesAreBounded(t *testing.T) {
	store := newFake()
	for i := range 100 {
		store.write(fmt.Sprintf("/d%d/f", i), strings.Repeat("x", 1000))
	}
	f, tree := open(t, store, Options{CacheSize: 10_000})
	for i := range 100 {
		file := tree.Attr(fmt.Sprintf("/d%d/f", i))
		_, err := tree.Content(file.ID)
		check(t, err)
		tree.Forget(file.ID, 1)
	}
	held := tree.Attr("/d7/f")
	f.mu.Lock()
	cached := f.cacheBytes
	f.sweepAt = 0
	f.sweep()
	count := len(f.nodes)
	f.mu.Unlock()
	if cached == 0 || cached > 10_000 {
		t.Errorf("the cache holds %d bytes", cached)
	}
	pathtest.Equal(t, "nodes after a sweep", count, 1+100+1)
	pathtest.Equal(t, "the node in use", tree.Attr("/d7/f").ID, held.ID)
	pathtest.Equal(t, "a node that was dropped", len(tree.Read("/d8/f")), 1000)
}

func TestASlowSaveIsNotMixedWithAnother(t *testing.T) {
	for name, c := range map[string]struct {
		first, theirs string
		off           int64
		want          []string
	}{
		"before its first write": {"", "THEIRS!", 0, []string{"THEIRS!", "rs"}},
		"half way":               {"ou", "THEIRS!", 2, []string{"THEIRS!", "ours"}},
		"theirs has just begun":  {"ou", "", 2, []string{"ours"}},
		"a later edit in place":  {"ou", "THEIRS!", 1, []string{"TrsIRS!"}},
	} {
		t.Run(name, func(t *testing.T) {
			store := newFake()
			store.write("/plan.md", "base")
			f, tree := open(t, store, Options{Compares: true})
			id := tree.Attr("/plan.md").ID
			_, err := f.SetAttr(t.Context(), id, backends.Update{Size: new(int64(0))})
			check(t, err)
			_, err = f.WriteAt(t.Context(), id, []byte(c.first), 0)
			check(t, err)
			tree.Flush()
			for range 2 {
				store.write("/plan.md", c.theirs)
				f.Refresh(t.Context(), "/")
			}
			pathtest.Equal(t, "meanwhile", tree.Read("/plan.md"), c.theirs)
			_, err = f.WriteAt(t.Context(), id, []byte("rs"), c.off)
			check(t, err)
			tree.Flush()
			pathtest.Equal(t, "the versions", slices.Sorted(maps.Values(store.contents())), c.want)
			pathtest.Equal(t, "the name", tree.Read("/plan.md"), c.want[len(c.want)-1])
		})
	}
}

func TestConcurrentSavesKeepBothVersions(t *testing.T) {
	store := newFake()
	store.write("/notes.md", "base")
	f, tree := open(t, store, Options{})
	tree.Attr("/notes.md")
	f.withoutCommits(func() {
		tree.Write("/notes.md", "ours")
		store.write("/notes.md", "theirs")
	})
	tree.Flush()
	names := tree.Names("/")
	if len(names) != 2 || !strings.HasPrefix(names[0], "notes.conflict-") || !strings.HasSuffix(names[0], ".md") {
		t.Fatalf("the directory holds %q", names)
	}
	pathtest.Equal(t, "the store", store.contents(), map[string]string{"/notes.md": "ours", "/" + names[0]: "theirs"})
	pathtest.Equal(t, "warnings", len(tree.Report().Warnings), 1)
}

func TestRemovalSparesAnUnseenSave(t *testing.T) {
	store := newFake()
	store.write("/a", "base")
	f, tree := open(t, store, Options{})
	tree.Read("/a")
	f.withoutCommits(func() {
		tree.Remove("/a")
		store.write("/a", "theirs")
	})
	tree.Flush()
	pathtest.Equal(t, "the file", tree.Read("/a"), "theirs")
}

func TestReplaceComparesInTheStore(t *testing.T) {
	store := newFake()
	store.write("/a", "base")
	_, tree := open(t, store, Options{})
	file := tree.Attr("/a")
	store.write("/a", "theirs")
	if _, err := tree.Replace(t.Context(), file.ID, strings.NewReader("ours"), file.Version); !errors.Is(err, backends.ErrChanged) {
		t.Fatalf("Replace of an old version: %v", err)
	}
	pathtest.Equal(t, "the file", tree.Read("/a"), "theirs")
}

func TestALostReplyIsNoConflict(t *testing.T) {
	store := newFake()
	store.loseReply = true
	_, tree := open(t, store, Options{})
	tree.Write("/a", "once")
	pathtest.Eventually(t, "Sync", nil, func() error { return tree.Sync(t.Context(), backends.All) })
	pathtest.Equal(t, "the store", store.contents(), map[string]string{"/a": "once"})
}

// fail leaves a file pending, with the store down.
func fail(t *testing.T, f *FS, tree *pathtest.Tree, store *fake, cause error) {
	tree.Names("/")
	f.withoutCommits(func() {
		tree.Write("/d/kept", "precious")
		store.with(func() { store.down = cause })
	})
	if tree.Sync(t.Context(), tree.Attr("/d/kept").ID) == nil {
		t.Fatal("Sync succeeded with the store down")
	}
}

func TestAnOutageIsReportedAndSurvived(t *testing.T) {
	store := newFake()
	f, tree := open(t, store, Options{})
	fail(t, f, tree, store, fmt.Errorf("dial: %w", syscall.ENOENT))
	pathtest.Equal(t, "a further write", backends.Errno(tree.TryWrite("/d/more", "")), syscall.EIO)
	pathtest.Equal(t, "the report", tree.Report(), backends.Report{PendingFiles: 2, PendingBytes: 8, Error: "dial: no such file or directory"})
	store.with(func() { store.down = nil })
	pathtest.Eventually(t, "the report", backends.Report{}, tree.Report)
	pathtest.Equal(t, "the store", store.contents(), map[string]string{"/d/kept": "precious"})
}

func TestCloseRescuesWhatItCannotStore(t *testing.T) {
	store, dir := newFake(), filepath.Join(t.TempDir(), "rescue")
	f, tree := open(t, store, Options{RescueDir: dir})
	fail(t, f, tree, store, syscall.ESTALE)
	if err := tree.Close(); !errors.Is(err, syscall.ESTALE) || !strings.Contains(err.Error(), "/d/kept") || !strings.Contains(err.Error(), dir) {
		t.Fatalf("Close: %v", err)
	}
	saved, err := filepath.Glob(filepath.Join(dir, "*/files/d/kept"))
	check(t, err)
	pathtest.Equal(t, "copies", len(saved), 1)
	data, err := os.ReadFile(saved[0])
	check(t, err)
	pathtest.Equal(t, "the copy", string(data), "precious")
}

func TestARefusedFileStopsNoOther(t *testing.T) {
	store := newFake()
	store.refuse = map[string]error{"/bad": syscall.EACCES}
	_, tree := open(t, store, Options{})
	tree.Write("/bad", "x")
	pathtest.Equal(t, "its Sync", backends.Errno(tree.Sync(t.Context(), tree.Attr("/bad").ID)), syscall.EACCES)
	tree.Write("/good", "x")
	check(t, tree.Sync(t.Context(), tree.Attr("/good").ID))
	check(t, tree.Move("/bad", "/better"))
	tree.Flush()
	pathtest.Equal(t, "the store", slices.Sorted(maps.Keys(store.contents())), []string{"/better", "/good"})
}
