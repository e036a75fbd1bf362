// Package journal stores a workspace's history: steps, the changes that they
// made, and the content that those overwrote.
//
// Recording only appends to a log. The log is folded into a bbolt index when
// somebody asks a question or enough has piled up, so a crash is recovered from
// by the code that runs every day. docs/history.md describes the format.
package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// MaxPath is the longest path that a change can have.
const MaxPath = 16 << 10

const (
	version     = 1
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

	dir    string
	limits Limits
	db     *bbolt.DB
	seed   uint64
	ram    *ram
	jobs   sync.WaitGroup

	// Locks rank in the order pruning, folding, mu.
	pruning sync.Mutex
	folding sync.Mutex
	state   state // guarded by folding

	mu                sync.Mutex // guards the rest
	log               writer
	nextSeq, lastStep uint64
	lastGap           Step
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

// Open opens or creates the journal in dir.
func Open(dir string, limits Limits) (*Journal, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := checkVersion(filepath.Join(dir, versionFile)); err != nil {
		return nil, err
	}
	j := &Journal{dir: dir, limits: limits, ram: newRAM(limits.RAM), recent: map[[16]byte]location{}}
	err := guard(j.load)
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("the history in %s is in use by another workspace", dir)
	} else if err != nil {
		if j.db != nil {
			err = errors.Join(err, j.db.Close())
		}
		return nil, fmt.Errorf("cannot read the history in %s: %w; delete that directory to start a new one", dir, err)
	}
	return j, nil
}

func checkVersion(path string) error {
	data, err := os.ReadFile(path)
	if len(data) == 0 && (err == nil || errors.Is(err, fs.ErrNotExist)) {
		return os.WriteFile(path, fmt.Appendln(nil, version), 0o600)
	} else if err != nil {
		return err
	}
	if found := strings.TrimSpace(string(data)); found != strconv.Itoa(version) {
		return fmt.Errorf("the history in %s has format %.20q, and this deepmount reads format %d; upgrade deepmount, or delete that directory", filepath.Dir(path), found, version)
	}
	return nil
}

func (j *Journal) load() (err error) {
	// A large map never has to grow, which would make recording wait for readers.
	j.db, err = bbolt.Open(filepath.Join(j.dir, indexFile), 0o600, &bbolt.Options{
		Timeout: time.Second, InitialMmapSize: 1 << 30, FreelistType: bbolt.FreelistMapType, NoStatistics: true,
	})
	if err != nil {
		return err
	}
	j.db.AllocSize = 256 << 10
	if err := j.loadState(); err != nil {
		return err
	}
	segments, err := j.segments()
	if err != nil {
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
		if err := j.foldTo(end); err != nil {
			return err
		}
	}
	_, err = os.Stat(filepath.Join(j.dir, runningFile))
	j.Crashed = err == nil
	j.seed, j.nextSeq, j.lastStep = j.state.seed, j.state.nextSeq, j.state.steps
	j.FirstSeq, j.FirstStep = j.nextSeq, j.lastStep+1
	// A segment that a crash may have torn is never appended to.
	j.log = writer{dir: j.dir, at: position{segment: end.segment + 1}, limit: min(max(j.limits.Size/16, 64<<10), 32<<20)}
	j.pruneAt = j.limits.Size
	return nil
}

func (j *Journal) loadState() error {
	found := false
	err := j.db.View(func(tx *bbolt.Tx) error {
		meta := tx.Bucket(metaBucket)
		found = meta != nil
		if !found {
			return nil
		}
		return decode(meta.Get(stateKey), &j.state)
	})
	if err != nil || found {
		return err
	}
	j.state = state{seed: rand.Uint64(), nextSeq: 1, horizon: 1}
	return j.db.Update(func(tx *bbolt.Tx) error {
		for _, name := range buckets {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		return tx.Bucket(metaBucket).Put(stateKey, encode(&j.state))
	})
}

// Close makes everything durable. No other call may be in flight or follow.
func (j *Journal) Close() error {
	j.mu.Lock()
	j.closed = true
	if j.timer != nil {
		j.timer.Stop()
	}
	j.mu.Unlock()
	j.jobs.Wait()
	err := j.fold()
	j.mu.Lock()
	defer j.mu.Unlock()
	err = errors.Join(err, j.log.close())
	if err == nil && len(j.log.codec.buf) == 0 {
		err = os.Remove(filepath.Join(j.dir, runningFile))
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	return errors.Join(err, j.db.Close())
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
				blobs[i] = j.prepare(text.Data, text.InRAM, false)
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
	// Pinned content is the last to be dropped from RAM.
	Pinned bool
}

// SaveBlock adds a block to a change, and returns the bytes of content that this
// adds to the disk. It keeps no reference to data.
func (j *Journal) SaveBlock(seq uint64, index int64, data []byte, how Keeping) int64 {
	b := j.prepare(data, how.InRAM, how.Pinned)
	j.mu.Lock()
	defer j.mu.Unlock()
	added := j.appendBlob(&b)
	(&blockRecord{seq, Block{index, b.ref}}).layout(j.log.begin(frameBlock))
	j.finishRecord()
	return added
}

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

// SetCheckpoint stores and flushes a checkpoint, or deletes it if its Step is zero.
func (j *Journal) SetCheckpoint(c Checkpoint) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	c.layout(j.log.begin(frameCheckpoint))
	j.finishRecord()
	return j.flush()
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
	return Health{Failure: j.failure, Overfull: j.pruneAt > j.limits.Size}
}
