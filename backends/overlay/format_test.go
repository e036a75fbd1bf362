package overlay

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt"
	"github.com/deepmount/deepmount/backends/memory"
)

func unpackFixture(t *testing.T, version int) string {
	t.Helper()
	packed, err := os.Open(fmt.Sprintf("../../test/fixtures/overlay/v%d/upper.db.gz", version))
	check(t, err)
	defer packed.Close()
	reader, err := gzip.NewReader(packed)
	check(t, err)
	data, err := io.ReadAll(reader)
	check(t, err)
	file := filepath.Join(t.TempDir(), "upper.db")
	check(t, os.WriteFile(file, data, 0o600))
	return file
}

// openFixture lays a fixture over the directory that a script fills. It was made over one that is gone.
func openFixture(t *testing.T, version int, script string) *rig {
	t.Helper()
	dir := t.TempDir()
	sh(t, dir, script)
	upper, err := bolt.Open(unpackFixture(t, version), bolt.Options{})
	check(t, err)
	var h header
	helper := &Backend{upper: upper}
	check(t, helper.readRecord(t.Context(), backends.Root, formatName, &h))
	if h.Version != version || string(h.Dir) != "/project" {
		t.Errorf("the header is %+v", h)
	}
	check(t, helper.replaceRecord(t.Context(), backends.Root, formatName, header{version, []byte(dir)}))
	b, err := Open(dir, upper)
	check(t, err)
	t.Cleanup(func() { check(t, b.Close()) })
	check(t, b.readRecord(t.Context(), backends.Root, formatName, &h))
	if h.Version != formatVersion {
		t.Errorf("once it is open, it has format %d", h.Version)
	}
	return &rig{Backend: b, t: t}
}

func TestFormat1(t *testing.T) {
	want := newRig(t, project)
	want.do("write readme new; rm licence; mv src code; rm code/util; new code/deep/added text") // as the fixture was made
	r := openFixture(t, 1, project)
	treeOf(t, want).expect(t, "the fixture", r)
	_, err := r.Apply(t.Context(), true)
	check(t, err)
	treeOf(t, want).expect(t, "the applied fixture", r.lower)
}

// The fixture was made over gitProject. It appends "agent" to text, moves main to a new
// object "two", and has a change to notes that was discarded in conflict, and is back.
func TestFormat2(t *testing.T) {
	r := openFixture(t, 2, gitProject+"; sed -i '1i person' text; echo person >notes; echo three | tee .git/refs/heads/main >.git/refs/heads/topic")
	if topic := treeOf(t, r)[".git/refs/heads/topic"]; topic != "" {
		t.Errorf("a later ref shows through the snapshot: %s", topic)
	}
	p, err := r.plan(t.Context(), applying)
	check(t, err)
	if !p.revived["notes"] {
		t.Error("the discarded change is not known")
	}
	_, err = r.ApplyChoice(t.Context(), Choice{Paths: []string{"text", ".git"}})
	check(t, err)
	sh(t, r.dir, `test "$(cat text .git/refs/heads/main* .git/objects/* | xargs)" = "person 1 2 3 4 5 6 7 8 9 agent three two object"`)
	r.pending("~notes!")
}

func TestOpenRefusesTheWrongUpperStore(t *testing.T) {
	for command, want := range map[string]string{`new format {"overlay":3}`: "newer", "new notes text": "not an overlay's"} {
		upper := memory.New(memory.Options{})
		check(t, run(t.Context(), upper, command))
		if _, err := Open(t.TempDir(), upper); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("after %q: got %v, want it to say %q", command, err, want)
		}
	}
	if _, err := openOnBolt(t, t.TempDir(), unpackFixture(t, 1)); err == nil || !strings.Contains(err.Error(), "changes to /project") {
		t.Errorf("over another directory: got %v", err)
	}
}
