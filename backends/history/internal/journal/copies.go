package journal

import (
	"slices"
	"strings"
	"sync"
)

// Entry is a node in a pin's copy. The copy is a Merkle tree: a directory's
// blocks hold its entries, so two pins share all that did not change.
type Entry struct {
	Name string
	Stamp
	Rdev uint32
	// Loss says why its content, or a directory's list of names, is missing.
	Loss Loss
	// Racy is true if it may have changed again with no change to its stamp.
	Racy bool
	// Passage marks a directory of a route that is not copied, on the way to one that is.
	Passage bool
	// Blocks hold a file's content, a symlink's target, or a directory's entries.
	Blocks []Block
}

// FindEntry returns the entry of a name in a sorted list, or nil.
func FindEntry(entries []Entry, name string) *Entry {
	i, found := slices.BinarySearchFunc(entries, name, func(e Entry, name string) int { return strings.Compare(e.Name, name) })
	if !found {
		return nil
	}
	return &entries[i]
}

// Store keeps content for a pin, and returns the bytes that this adds. The
// caller holds a [Journal.Hold] until the pin is stored.
func (j *Journal) Store(data []byte, inRAM bool) (Ref, int64) {
	b := j.prepare(data, inRAM)
	b.pinned = true
	j.mu.Lock()
	defer j.mu.Unlock()
	added := j.appendBlob(&b)
	j.noteWrite()
	return b.ref, added
}

// StoreDir is [Journal.Store] for a directory's entries, which are sorted by name.
func (j *Journal) StoreDir(entries []Entry) []Block {
	var c codec
	for i := range entries {
		entries[i].layout(&c)
	}
	var blocks []Block
	for chunk := range slices.Chunk(c.buf, BlockSize) {
		ref, _ := j.Store(chunk, false)
		blocks = append(blocks, Block{int64(len(blocks)), ref})
	}
	return blocks
}

// ReadDir returns the entries of a directory. Anything else has none.
func (j *Journal) ReadDir(dir *Entry) ([]Entry, error) {
	if dir == nil || !dir.Mode.IsDir() {
		return nil, nil
	}
	c := codec{reading: true}
	for _, block := range dir.Blocks {
		data, err := j.Read(block.Ref)
		if err != nil {
			return nil, err
		}
		c.buf = append(c.buf, data...)
	}
	entries := make([]Entry, 0, len(c.buf)/64)
	for len(c.buf) > 0 && !c.bad {
		entries = append(entries, Entry{})
		entries[len(entries)-1].layout(&c)
	}
	if c.bad {
		return nil, errDamaged
	}
	return entries, nil
}

// maxCached bounds the entries that are kept decoded, but for one large directory.
const maxCached = 20_000

type dirCache struct {
	mu    sync.Mutex
	dirs  map[[hashSize]byte]cachedDir // by the first block
	count int
}

type cachedDir struct {
	blocks  []Block
	entries []Entry
}

// Entries is [Journal.ReadDir] for directories that are read again and again.
// The caller must not change the result.
func (j *Journal) Entries(dir *Entry) ([]Entry, error) {
	if dir == nil || !dir.Mode.IsDir() || len(dir.Blocks) == 0 {
		return nil, nil
	}
	cache, first := &j.dirs, dir.Blocks[0].Ref.Hash
	cache.mu.Lock()
	known := cache.dirs[first]
	cache.mu.Unlock()
	if slices.Equal(known.blocks, dir.Blocks) {
		return known.entries, nil
	}
	entries, err := j.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if cache.dirs == nil || cache.count > maxCached {
		cache.dirs, cache.count = map[[hashSize]byte]cachedDir{}, 0
	}
	cache.dirs[first] = cachedDir{dir.Blocks, entries}
	cache.count += min(len(entries), maxCached/4)
	return entries, nil
}

// EntryAt returns the entry at an absolute path in a copy, or nil. If a
// directory on the way has lost its names, it returns that.
func (j *Journal) EntryAt(root *Entry, path string) (entry *Entry, exact bool, err error) {
	entry = root
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		entries, err := j.Entries(entry)
		next := FindEntry(entries, name)
		if next == nil && entry.Loss != 0 && entry.Mode.IsDir() {
			return entry, false, err
		} else if next == nil {
			return nil, false, err
		}
		entry = next
	}
	if entry.Mode == 0 {
		return nil, false, nil
	}
	return entry, true, nil
}

// hashes is a set of blobs.
type hashes map[[hashSize]byte]Ref

func (h hashes) has(hash [hashSize]byte) bool {
	_, found := h[hash]
	return found
}

func (h hashes) add(ref Ref) {
	if ref.Size > 0 {
		h[ref.Hash] = ref
	}
}

// sizes returns the bytes that the blobs take in the log and the index, and in RAM.
func (h hashes) sizes() (onDisk, inRAM int64) {
	for _, ref := range h {
		if ref.InRAM {
			inRAM += int64(ref.Size)
		} else {
			onDisk += ref.diskSize()
		}
	}
	return onDisk, inRAM
}

// copied returns all blobs of the pins' copies. A directory that is damaged leads nowhere.
func (j *Journal) copied(pins []Checkpoint) (hashes, error) {
	all, seen := hashes{}, map[string]bool{}
	var visit func(e *Entry) error
	visit = func(e *Entry) error {
		for _, block := range e.Blocks {
			all.add(block.Ref)
		}
		if !e.Mode.IsDir() {
			return nil
		}
		id := string(encode(&Entry{Blocks: e.Blocks}))
		if seen[id] {
			return nil
		}
		seen[id] = true
		entries, err := j.ReadDir(e)
		if isDamage(err) {
			return nil
		}
		for i := 0; i < len(entries) && err == nil; i++ {
			err = visit(&entries[i])
		}
		return err
	}
	for i := range pins {
		if err := visit(&pins[i].Root); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// CopiedSize returns what the pins' copies take on disk and in RAM.
func (j *Journal) CopiedSize() (onDisk, inRAM int64, err error) {
	var pins []Checkpoint
	if err := j.View(func(v *View) { pins = v.Checkpoints() }); err != nil {
		return 0, 0, err
	}
	all, err := j.copied(pins)
	onDisk, inRAM = all.sizes()
	return onDisk, inRAM, err
}
