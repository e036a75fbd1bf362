// Package journal stores a workspace's history: steps, the changes that they
// made, and the content that those overwrote.
//
// Recording only appends to a log. The log is folded into a bbolt index when
// somebody asks a question or enough has piled up, so a crash is recovered from
// by the code that runs every day. docs/formats.md describes the format.
package journal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
)

// MaxPath is the longest path that a change can have.
const MaxPath = 16 << 10

const (
	version     = 2
	versionFile = "format"
	indexFile   = "index.db"
	// runningFile exists from the first record until a clean Close.
	runningFile = "running"
)

// Limits bound a journal.
type Limits struct {
	Size, RAM int64
	Age       time.Duration
}

// Journal is an open history. Its methods may be called from any goroutine.
type Journal struct {
	// Crashed is true if the last user did not close the journal.
	Crashed bool
	// FirstSeq and FirstStep are the first numbers given out since Open.
	FirstSeq, FirstStep uint64
	// Notes and Pins are what the journal held at Open.
	Notes map[string]string
	Pins  []Checkpoint

	dir     string
	limits  Limits
	lock    *os.File
	db      atomic.Pointer[bbolt.DB] // nil until something is asked of a new journal
	seed    uint64
	ram     *RAM
	dirs    dirCache
	horizon atomic.Uint64
	jobs    sync.WaitGroup

	// Locks rank in the order pruning, folding or syncing, mu.
	pruning sync.Mutex
	folding sync.Mutex
	state   state // guarded by folding
	syncing sync.Mutex
	linked  uint64 // the last segment whose name is durable; guarded by syncing

	mu                sync.Mutex // guards the rest
	log               writer
	nextSeq, lastStep uint64
	lastGap           Step
	stamps            map[uint64]Stamp      // the Afters that the next flush writes
	recent            map[[16]byte]location // blobs that the index may not know yet
	// revision counts records; the index holds those up to indexed.
	revision, indexed uint64
	// sweeps is odd while blobs are being collected, when none may be reused.
	sweeps       uint64
	changed      chan struct{}
	timer        *time.Timer
	timerSet     bool
	busy, closed bool
	upkeep
	failure error
}

// Open opens or creates the journal in dir. ram is nil, or that of the journal's last user.
func Open(dir string, limits Limits, ram *RAM) (*Journal, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := lockVersion(filepath.Join(dir, versionFile))
	if err != nil {
		return nil, err
	}
	if ram == nil {
		ram = newRAM(limits.RAM)
	}
	j := &Journal{
		dir: dir, limits: limits, lock: lock, ram: ram,
		Notes: map[string]string{}, stamps: map[uint64]Stamp{}, recent: map[[16]byte]location{},
	}
	if err := guard(j.load); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot read the history in %s: %w; delete that directory to start a new one", dir, err), j.release())
	}
	return j, nil
}

// lockVersion locks the version file, and brings it up to date. Format 2 only
// adds to format 1, so no record has to be rewritten.
func lockVersion(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := claimVersion(f, filepath.Dir(path)); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func claimVersion(f *os.File, dir string) error {
	// A process that was just killed may hold the lock a moment longer.
	for deadline := time.Now().Add(time.Second); ; time.Sleep(20 * time.Millisecond) {
		err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			break
		} else if !errors.Is(err, syscall.EWOULDBLOCK) {
			return err
		} else if time.Now().After(deadline) {
			return fmt.Errorf("the history in %s is in use by another workspace", dir)
		}
	}
	data, err := io.ReadAll(f)
	switch found := strings.Trim(string(data), "\n\x00"); {
	case err != nil || found == strconv.Itoa(version):
	case found == "" || found == "1":
		_, err = f.WriteAt(fmt.Appendln(nil, version), 0)
	default:
		err = fmt.Errorf("the history in %s has format %.20q, and this deepmount reads up to format %d; upgrade deepmount, or delete that directory", dir, found, version)
	}
	return err
}

func (j *Journal) load() error {
	j.state = state{seed: rand.Uint64(), nextSeq: 1, horizon: 1, pruned: time.Now().UnixNano()}
	segments, err := j.segments()
	if err != nil {
		return err
	}
	_, err = os.Stat(filepath.Join(j.dir, runningFile))
	j.Crashed = err == nil
	index, err := os.Stat(filepath.Join(j.dir, indexFile))
	if err == nil {
		j.headroom = -index.Size()
	}
	isNew := err != nil && len(segments) == 0
	if !isNew {
		if err := j.loadIndex(segments); err != nil {
			return err
		}
	}
	j.seed, j.nextSeq, j.lastStep = j.state.seed, j.state.nextSeq, j.state.steps
	j.FirstSeq, j.FirstStep = j.nextSeq, j.lastStep+1
	j.horizon.Store(j.state.horizon)
	j.pruned, j.pinned = time.Unix(0, j.state.pruned), j.state.pinned
	j.headroom += j.limits.Size + j.pinned - j.size
	// A segment that a crash may have torn is never appended to.
	j.log = writer{dir: j.dir, at: position{segment: j.state.folded.segment + 1}, limit: min(max(j.limits.Size/16, 64<<10), 32<<20)}
	if isNew {
		number(j.log.begin(frameSeed), &j.seed)
		j.log.end(nil)
	}
	return nil
}

func (j *Journal) loadIndex(segments map[uint64]int64) error {
	if err := j.openIndex(); err != nil {
		return err
	}
	end := j.state.folded
	for id, size := range segments {
		j.size += size
		if id > end.segment || id == end.segment && size > end.offset {
			end = position{id, size}
		}
	}
	if end != j.state.folded {
		if err := j.foldTo(end, j.Crashed); err != nil {
			return err
		}
	}
	return j.View(func(v *View) {
		j.Pins = v.Checkpoints()
		for key, value := range v.scan(notesBucket, nil, nil) {
			j.Notes[string(key)] = string(value)
		}
	})
}

// openIndex opens the index and reads its state, unless it is open. It needs j.folding held.
func (j *Journal) openIndex() error {
	if j.db.Load() != nil {
		return nil
	}
	// A large map never has to grow, which would make recording wait for readers.
	db, err := bbolt.Open(filepath.Join(j.dir, indexFile), 0o600, &bbolt.Options{
		Timeout: time.Second, InitialMmapSize: 1 << 30, FreelistType: bbolt.FreelistMapType, NoStatistics: true,
	})
	if err != nil {
		return err
	}
	db.AllocSize = 64 << 10
	if err := guard(func() error { return j.prepareIndex(db) }); err != nil {
		return errors.Join(err, db.Close())
	}
	j.db.Store(db)
	return nil
}

// prepareIndex adds what a new index, or one of format 1, lacks.
func (j *Journal) prepareIndex(db *bbolt.DB) error {
	complete := false
	err := db.View(func(tx *bbolt.Tx) error {
		complete = tx.Bucket(landmarksBucket) != nil
		if meta := tx.Bucket(metaBucket); meta != nil {
			return decode(meta.Get(stateKey), &j.state)
		}
		return nil
	})
	if err != nil || complete {
		return err
	}
	return db.Update(func(tx *bbolt.Tx) error {
		for _, name := range buckets {
			if _, err := tx.CreateBucketIfNotExists(name); err != nil {
				return err
			}
		}
		b := j.newBatch(tx)
		for c := range b.view.Changes(0, math.MaxUint64) {
			if c.isLandmark() {
				b.set(landmarksBucket, key(nil, c.Seq), []byte{})
			}
		}
		for s := range b.view.StepsAfter(0) {
			b.markUndone(s)
		}
		return b.commit(tx)
	})
}

// RAM returns the content that is kept off the disk, for the next [Open].
func (j *Journal) RAM() *RAM { return j.ram }

// Close makes everything durable. No other call may be in flight or follow.
func (j *Journal) Close() error {
	j.mu.Lock()
	j.closed = true
	if j.timer != nil {
		j.timer.Stop()
	}
	used := j.revision > 0
	j.mu.Unlock()
	j.jobs.Wait()
	var err error
	if used {
		err = j.fold()
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	err = errors.Join(err, j.log.close())
	if err == nil && (!used || len(j.log.codec.buf) == 0) {
		err = os.Remove(filepath.Join(j.dir, runningFile))
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	return errors.Join(err, j.release())
}

func (j *Journal) release() (err error) {
	if db := j.db.Load(); db != nil {
		err = db.Close()
	}
	return errors.Join(err, j.lock.Close())
}

// NewStep gives a step its ID and its place, and stores it.
func (j *Journal) NewStep(s *Step, texts *[Texts]Text) {
	j.storeStep(s, texts, true)
}

// UpdateStep stores a step again, along with any texts that it now has.
func (j *Journal) UpdateStep(s *Step, texts *[Texts]Text) {
	j.storeStep(s, texts, false)
}

func (j *Journal) storeStep(s *Step, texts *[Texts]Text, isNew bool) {
	var blobs [Texts]blob
	if texts != nil {
		for i, text := range texts {
			if len(text.Data) > 0 {
				blobs[i] = j.prepare(text.Data, text.InRAM)
				s.Texts[i] = blobs[i].ref
			}
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if isNew {
		j.lastStep++
		s.ID, s.First, s.End = j.lastStep, j.nextSeq, j.nextSeq
	}
	for i := range blobs {
		j.appendBlob(&blobs[i])
	}
	s.layout(j.log.begin(frameStep))
	j.finishRecord()
}

// Add stores a change and returns the Seq that it gave it.
func (j *Journal) Add(c *Change) uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	c.Seq = j.nextSeq
	j.nextSeq++
	c.layout(j.log.begin(frameChange))
	j.finishRecord()
	return c.Seq
}

// Keeping says where and how firmly a block is kept.
type Keeping struct {
	InRAM bool
	// Pinned content is not dropped from RAM while a pin needs it.
	Pinned bool
}

// SaveBlock adds a block to a change, and returns the bytes of content that this
// adds. It keeps no reference to data.
func (j *Journal) SaveBlock(seq uint64, index int64, data []byte, how Keeping) int64 {
	b := j.prepare(data, how.InRAM)
	b.pinned = how.Pinned
	j.mu.Lock()
	defer j.mu.Unlock()
	added := j.appendBlob(&b)
	(&blockRecord{seq, Block{index, b.ref}}).layout(j.log.begin(frameBlock))
	j.finishRecord()
	return added
}

// AddBlocks adds to a change the blocks of a pin's entry. The caller holds a [Journal.Hold].
func (j *Journal) AddBlocks(seq uint64, blocks []Block) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, block := range blocks {
		(&blockRecord{seq, block}).layout(j.log.begin(frameBlock))
		j.finishRecord()
	}
}

// SetAfter sets a change's After. Of several calls between two flushes, only the last is written.
func (j *Journal) SetAfter(seq uint64, after Stamp) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stamps[seq] = after
	j.noteWrite()
}

// Horizon returns the point before which changes may have been pruned. It is never zero.
func (j *Journal) Horizon() uint64 { return j.horizon.Load() }

// NextSeq returns the point that is the present.
func (j *Journal) NextSeq() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.nextSeq
}

// LastStep returns the ID of the latest step.
func (j *Journal) LastStep() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.lastStep
}

// SetNote stores a value under a key, or with an empty one, deletes the key. A
// note alone causes no write: it goes out with the next record, or a [Journal.Sync].
func (j *Journal) SetNote(key, value string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	(&noteRecord{key, value}).layout(j.log.begin(frameNote))
	j.log.end(nil)
}

// Unlist keeps a change for the past alone.
func (j *Journal) Unlist(seq uint64) { j.amend(amendRecord{seq: seq, unlist: true}) }

// Amend sets a change's Keep and Loss.
func (j *Journal) Amend(seq uint64, keep int64, loss Loss) {
	j.amend(amendRecord{seq: seq, keep: keep, loss: loss})
}

// Cancel takes a change back.
func (j *Journal) Cancel(seq uint64) { j.amend(amendRecord{seq: seq, cancel: true}) }

func (j *Journal) amend(r amendRecord) {
	j.mu.Lock()
	defer j.mu.Unlock()
	r.layout(j.log.begin(frameAmend))
	j.finishRecord()
}

// SetCheckpoint stores a pin, or deletes it if its Step is zero. A [Journal.Sync] makes that durable.
func (j *Journal) SetCheckpoint(c Checkpoint) {
	j.mu.Lock()
	defer j.mu.Unlock()
	c.layout(j.log.begin(frameCheckpoint))
	j.finishRecord()
	if c.Step == 0 { // what it alone needed now counts against the limit
		j.headroom, j.pinned, j.ramHeadroom = j.headroom-j.pinned, 0, 0
	}
}

// Changed returns a channel that is closed when the next record is stored.
func (j *Journal) Changed() <-chan struct{} {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.changed == nil {
		j.changed = make(chan struct{})
	}
	return j.changed
}

// Health is how a journal is doing.
type Health struct {
	// Failure is the last error, until a write succeeds.
	Failure error
	// Overfull is true if checkpoints alone need more than the size limit.
	Overfull bool
}

// Health returns the present state.
func (j *Journal) Health() Health {
	j.mu.Lock()
	defer j.mu.Unlock()
	return Health{Failure: j.failure, Overfull: j.pinned > j.limits.Size}
}
