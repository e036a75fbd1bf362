package journal

import (
	"math"
	"slices"
	"syscall"
	"time"
)

const (
	// The backlog counts a record as one, and every backlogUnit bytes of log as
	// another. Beyond maxBacklog it is folded without being asked for.
	backlogUnit = 8 << 10
	maxBacklog  = 100_000

	// recordCost is about what a step or change takes in the index, and blobCost
	// what a blob takes besides its bytes.
	recordCost = 300
	blobCost   = 100
	batchSize  = 20_000
	ageChecks  = time.Hour

	// diskReserve is what a large journal leaves free on its disk.
	diskReserve = 256 << 20
)

// upkeep is the state of the work done in the background. Journal.mu guards it.
type upkeep struct {
	backlog int64
	size    int64 // of the segments
	pinned  int64 // what pins alone took at the last pruning
	// headroom is how much more may be written before the next pruning, and
	// ramHeadroom how much RAM may be pinned beyond its limit.
	headroom, ramHeadroom int64
	pruned                time.Time
	holds                 int
	layouts               []uint64
}

// Room returns how much more content the disk can spare. Without this bound,
// deleting files on a full disk would only move them into the journal.
func (j *Journal) Room() int64 {
	free := j.Free()
	j.mu.Lock()
	defer j.mu.Unlock()
	// A small journal may have a quarter of the space that nothing else uses.
	return max(0, free-diskReserve, (free+j.size)/4-j.size)
}

// Free returns the space left on the journal's disk.
func (j *Journal) Free() int64 {
	var disk syscall.Statfs_t
	if syscall.Statfs(j.dir, &disk) != nil || disk.Blocks == 0 {
		return math.MaxInt64 / 2
	}
	return int64(disk.Bavail * uint64(disk.Bsize))
}

// Size returns the bytes in the log, and those that are pinned in RAM.
func (j *Journal) Size() (onDisk, inRAM int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	inRAM, _ = j.ram.counts()
	return j.size + int64(len(j.log.codec.buf)), inRAM
}

// SetLayouts gives the points at which a path came to belong to another store.
// What is known of a path before such a point says nothing of it afterwards.
func (j *Journal) SetLayouts(points []uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.layouts = points
}

// Hold keeps everything that the journal has, on disk and in RAM, until release is called.
func (j *Journal) Hold() (release func()) {
	j.pruning.Lock()
	defer j.pruning.Unlock()
	j.addHolds(1)
	return func() { j.addHolds(-1) }
}

func (j *Journal) addHolds(n int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.holds += n
	j.ram.hold(j.holds > 0)
	j.startUpkeep()
}

// needsPruning and startUpkeep need j.mu held.
func (j *Journal) needsPruning() bool {
	inRAM, _ := j.ram.counts()
	isOld := j.limits.Age > 0 && time.Since(j.pruned) > min(ageChecks, j.limits.Age)
	return j.holds == 0 && (j.headroom < 0 || inRAM > j.limits.RAM/4+j.ramHeadroom || isOld)
}

func (j *Journal) startUpkeep() {
	if j.busy || j.closed || j.revision == 0 || j.backlog < maxBacklog && !j.needsPruning() {
		return
	}
	work := j.fold
	if j.needsPruning() {
		work = j.Prune
	}
	j.busy = true
	j.jobs.Go(func() {
		err := work()
		j.mu.Lock()
		defer j.mu.Unlock()
		j.busy = false
		if err != nil {
			j.failure = err
		} else if j.headroom < 0 {
			j.startUpkeep()
		}
	})
}

// Prune drops the oldest steps until the journal is within its limits. What pins
// and running steps need stays, and does not count. It does nothing during a hold.
func (j *Journal) Prune() error {
	j.pruning.Lock()
	defer j.pruning.Unlock()
	j.mu.Lock()
	held, before := j.holds > 0, j.headroom
	j.mu.Unlock()
	if held {
		return nil
	}
	use, err := j.prune(before < 0)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.pruned, j.pinned = time.Now(), use.pinned
	// What was written meanwhile counts, and the next round is some way off in any case.
	j.headroom += max(j.limits.Size-use.steps-j.garbageLimit(), j.limits.Size/8) - before
	inRAM, _ := j.ram.counts()
	j.ramHeadroom = inRAM + inRAM/2
	return err
}

func (j *Journal) garbageLimit() int64 { return j.limits.Size / 16 }

func (j *Journal) prune(isFull bool) (use usage, err error) {
	var oldest int64
	if j.limits.Age > 0 {
		oldest = time.Now().Add(-j.limits.Age).UnixNano()
	}
	target := j.limits.Size
	if isFull {
		target -= target / 4
	}
	for excess := int64(0); ; excess = use.steps - target {
		var cut cut
		if err := j.View(func(v *View) { cut = v.cut(excess, oldest, j.FirstStep) }); err != nil {
			return use, err
		}
		if err := j.drop(cut); err != nil {
			return use, err
		}
		use, err = j.measure()
		if err != nil {
			return use, err
		}
		if use.steps <= target || excess > 0 && len(cut.steps) == 0 {
			break
		}
	}
	if err := j.edit(func(b *batch) { b.state.pruned, b.state.pinned = time.Now().UnixNano(), use.pinned }); err != nil {
		return use, err
	}
	if onDisk, _ := j.Size(); onDisk-use.blobs <= j.garbageLimit() {
		return use, nil
	}
	return use, j.sweep(j.garbageLimit())
}

// usage is what the journal takes on disk, garbage aside.
type usage struct {
	// pinned is what pins and running steps need, and steps the rest.
	pinned, steps int64
	// blobs is the part of both that is in the log.
	blobs int64
}

// Repin has the RAM keep exactly what the pins need, as it must once a pin is
// made at an earlier point.
func (j *Journal) Repin() error {
	_, err := j.measure()
	return err
}

// measure also tells the RAM what to keep.
func (j *Journal) measure() (usage, error) {
	j.mu.Lock()
	inRAM, puts := j.ram.counts()
	held := j.holds > 0
	j.mu.Unlock()
	var use usage
	var pins []Checkpoint
	var live hashes
	var old, all surplus
	err := j.View(func(v *View) {
		pins, live = v.Checkpoints(), v.referenced()
		horizon, now := v.Bounds()
		old = v.surplus(horizon, j.boundaries(v))
		if inRAM > 0 || held {
			all = v.surplus(now, j.boundaries(v))
		}
		records := v.tx.Bucket(changesBucket).Stats().KeyN + v.tx.Bucket(stepsBucket).Stats().KeyN
		use.pinned, use.steps = old.records*recordCost, (int64(records)-old.records)*recordCost
	})
	if err != nil {
		return use, err
	}
	pinned, err := j.copied(pins)
	if err != nil {
		return use, err
	}
	for _, ref := range old.needed {
		pinned.add(ref)
	}
	pinnedSize, _ := pinned.sizes()
	for _, ref := range pinned {
		live.add(ref)
	}
	use.blobs, _ = live.sizes()
	use.pinned, use.steps = use.pinned+pinnedSize, use.steps+use.blobs-pinnedSize
	for _, ref := range all.needed {
		pinned.add(ref)
	}
	if held { // a pin may be in the making, with content that nothing refers to yet
		puts = 0
	}
	j.ram.sort(puts, pinned, live)
	return use, nil
}

// referenced returns the blobs of all changes and steps.
func (v *View) referenced() hashes {
	live := hashes{}
	for _, value := range v.scan(blocksBucket, nil, nil) {
		if ref := new(Ref); v.load(value, ref) {
			live.add(*ref)
		}
	}
	for s := range v.StepsAfter(0) {
		for _, ref := range s.Texts {
			live.add(ref)
		}
	}
	return live
}

func (j *Journal) boundaries(v *View) []boundary {
	var all []boundary
	for _, pin := range v.Checkpoints() {
		if !pin.IsScan() {
			all = append(all, boundary{seq: pin.Seq, isPin: true})
		}
	}
	for _, seq := range v.state().anchors {
		all = append(all, boundary{seq: seq, isAnchor: true})
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, seq := range j.layouts {
		all = append(all, boundary{seq: seq})
	}
	return all
}

// cut says what to drop: some steps, and the changes before horizon.
type cut struct {
	steps   []uint64
	horizon uint64
	anchors []uint64
}

// cut takes the oldest steps until they add up to excess bytes and none began
// before a time. It passes over the running ones, which are from firstStep on, and
// over those that ended after one that stays began: a long step is as new as its end.
func (v *View) cut(excess, oldest int64, firstStep uint64) cut {
	c := cut{horizon: v.state().horizon}
	var anchors []uint64
	spare := func(s *Step) {
		if s.First < s.End && (!s.Done || v.Knows(s.First)) {
			anchors = append(anchors, s.First, s.End)
		}
	}
	var taken []Step
	keptSince := int64(math.MaxInt64)
	for s := range v.StepsAfter(0) {
		if !s.Done && s.ID >= firstStep {
			spare(s)
			continue
		}
		if excess <= 0 && s.Time >= oldest {
			keptSince = min(keptSince, s.Time)
			if s.First < c.horizon {
				spare(s)
			}
			continue
		}
		excess -= recordCost
		for _, text := range s.Texts {
			excess -= text.diskSize()
		}
		for change := range v.Changes(c.horizon, s.End) {
			excess -= recordCost
			for _, block := range v.Blocks(change.Seq) {
				excess -= block.Ref.diskSize()
			}
		}
		taken = append(taken, Step{ID: s.ID, Time: s.Time, Duration: s.Duration, First: s.First, End: s.End, Done: true})
		c.horizon = max(c.horizon, s.End)
	}
	for i, s := range taken {
		if s.Time+s.Duration > keptSince {
			spare(&taken[i])
		} else {
			c.steps = append(c.steps, s.ID)
		}
	}
	c.anchors = slices.DeleteFunc(anchors, func(seq uint64) bool { return seq >= c.horizon })
	return c
}

func (r Ref) diskSize() int64 {
	if r.InRAM || r.Size == 0 {
		return 0
	}
	return int64(r.Size) + blobCost
}

// drop moves the horizon first, so that a crash leaves only garbage behind.
func (j *Journal) drop(c cut) error {
	j.horizon.Store(c.horizon)
	if err := j.edit(func(b *batch) { b.state.horizon, b.state.anchors = c.horizon, c.anchors }); err != nil {
		return err
	}
	var s surplus
	if err := j.View(func(v *View) { s = v.surplus(c.horizon, j.boundaries(v)) }); err != nil {
		return err
	}
	if err := editEach(j, c.steps, func(b *batch, id uint64) { b.set(stepsBucket, key(nil, id), nil) }); err != nil {
		return err
	}
	// The changes go in one commit, since those that stay are right only without the others.
	return j.edit(func(b *batch) {
		for _, k := range s.blocks {
			b.set(blocksBucket, key(nil, k[:]...), nil)
		}
		for seq, merged := range s.merged {
			if c := b.change(seq); c != nil {
				c.After = merged.After
			}
		}
		for _, seq := range s.changes {
			if c := b.change(seq); c != nil {
				b.remove(c)
			}
		}
	})
}

func (j *Journal) edit(fill func(*batch)) error {
	j.folding.Lock()
	defer j.folding.Unlock()
	return guard(func() error {
		return j.update(func(b *batch) error { fill(b); return nil })
	})
}

// editEach spreads a long edit over commits, so that queries get their turn.
func editEach[T any](j *Journal, items []T, edit func(*batch, T)) error {
	for chunk := range slices.Chunk(items, batchSize) {
		err := j.edit(func(b *batch) {
			for _, item := range chunk {
				edit(b, item)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}
