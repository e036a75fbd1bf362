package journal

import (
	"bytes"
	"os"
	"reflect"
	"testing"

	"github.com/deepmount/deepmount/backends"
)

func samples() map[byte]record {
	ref := Ref{Hash: [hashSize]byte{1, 2}, Size: 5}
	return map[byte]record{
		frameStep:       &Step{ID: 1, Kind: "tool", Time: -1, Paths: []string{"/a"}, Denied: []string{"read", "/b"}, Texts: [Texts]Ref{ref}},
		frameChange:     &Change{Seq: 1, Step: 1, Op: Move, Path: "/a", Dest: "/b/\xff", Mode: backends.TypeFile, Size: 9, Keep: 3},
		frameBlock:      &blockRecord{1, Block{2, ref}},
		frameAmend:      &amendRecord{seq: 1, keep: 2, loss: LossTooLarge},
		frameStamp:      &stampRecord{1, Stamp{Mode: backends.TypeFile, Size: 3, Sum: 7}},
		frameNote:       &noteRecord{"key", "value"},
		frameCheckpoint: &Checkpoint{Name: "c", Step: 1, Seq: 1, Root: Entry{Blocks: []Block{{0, ref}}}, Copied: []string{"/"}},
	}
}

func blank(like record) record {
	r, _ := reflect.TypeAssert[record](reflect.New(reflect.TypeOf(like).Elem()))
	return r
}

// Whatever decodes must encode to something that decodes to the same.
func FuzzRecords(f *testing.F) {
	for _, r := range samples() {
		f.Add(encode(r))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, kind := range samples() {
			first, second := blank(kind), blank(kind)
			if decode(data, first) != nil {
				if bytes.Equal(data, encode(kind)) {
					t.Errorf("%+v does not decode", kind)
				}
			} else if err := decode(encode(first), second); err != nil || !reflect.DeepEqual(first, second) {
				t.Errorf("%+v came back as %+v, %v", first, second, err)
			}
		}
	})
}

// A journal must open and prune with any payload in a sound frame, and any bytes after it.
func FuzzLog(f *testing.F) {
	for kind, r := range samples() {
		f.Add(kind, encode(r), []byte{kind, 200, 0, 0, 0})
	}
	f.Add(frameBlob, make([]byte, hashSize), []byte{})
	f.Fuzz(func(t *testing.T, kind byte, payload, tail []byte) {
		var w writer
		for _, known := range []byte{frameStep, frameChange, frameCheckpoint} {
			samples()[known].layout(w.begin(known))
			w.end(nil)
		}
		c := w.begin(kind)
		c.buf = append(c.buf, payload...)
		w.end(nil)
		dir := t.TempDir()
		if err := os.WriteFile(segmentPath(dir, 1), append(c.buf, tail...), 0o600); err != nil {
			t.Fatal(err)
		}
		j, err := Open(dir, Limits{Size: 1}, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer j.Close()
		found := false
		if err := j.View(func(v *View) { _, found = v.Step(1) }); err != nil || !found {
			t.Fatalf("the sound step was found: %v, %v", found, err)
		}
		if err := j.Prune(); err != nil {
			t.Fatal(err)
		}
	})
}
