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

	// recordCost is about what a step or change takes in the index.
	recordCost = 200
	batchSize  = 20_000
	ageChecks  = time.Hour

	// diskReserve is what a large journal leaves free on its disk.
	diskReserve = 256 << 20
)

// upkeep is the state of the work done in the background. Journal.mu guards it.
type upkeep struct {
	backlog         int64
	size, indexSize int64 // of the segments, and of the index when it was last measured
	pruneAt         int64
	pruned          time.Time
}

// Room returns how much more content the disk can spare. Without this bound,
// deleting files on a full disk would only move them into the journal.
func (j *Journal) Room() int64 {
	var disk syscall.Statfs_t
	if syscall.Statfs(j.dir, &disk) != nil || disk.Blocks == 0 {
		return math.MaxInt64
	}
	free := int64(disk.Bavail * uint64(disk.Bsize))
	j.mu.Lock()
	defer j.mu.Unlock()
	// A small journal may have a quarter of the space that nothing else uses.
	return max(0, free-diskReserve, (free+j.size)/4-j.size)
}

func (j *Journal) needsPruning() bool {
	return j.size+j.indexSize > j.pruneAt || j.limits.Age > 0 && time.Since(j.pruned) > min(ageChecks, j.limits.Age)
}

// startUpkeep needs j.mu held.
func (j *Journal) startUpkeep() {
	if j.busy || j.closed || j.backlog < maxBacklog && !j.needsPruning() {
		return
	}
	j.busy = true
	j.jobs.Go(func() {
		err := j.Prune()
		j.mu.Lock()
		defer j.mu.Unlock()
		j.busy = false
		if err != nil {
			j.failure = err
		} else {
			j.startUpkeep()
		}
	})
}

// Prune drops the oldest steps until the journal is within its limits. What a
// checkpoint needs stays, whatever it takes.
func (j *Journal) Prune() error {
	j.pruning.Lock()
	defer j.pruning.Unlock()
	var before int64
	if j.limits.Age > 0 {
		before = time.Now().Add(-j.limits.Age).UnixNano()
	}
	size, err := j.measure()
	target := j.limits.Size
	if size > target {
		target -= target / 4 // so that the next round is some way off
	}
	for swept := false; err == nil; swept = true {
		var cut cut
		err = j.View(func(v *View) { cut = v.cut(size-target, before) })
		if err != nil || !cut.drops && (swept || size <= target) {
			break
		}
		err = j.drop(cut)
		if err == nil {
			err = j.sweep()
		}
		if err == nil {
			size, err = j.measure()
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.pruned, j.pruneAt = time.Now(), j.limits.Size
	if size > j.limits.Size {
		j.pruneAt = size + j.limits.Size/4
	}
	return err
}

// measure returns the bytes in use.
func (j *Journal) measure() (int64, error) {
	var index int64
	err := j.View(func(v *View) {
		for _, name := range buckets {
			stats := v.tx.Bucket(name).Stats()
			index += int64(stats.BranchAlloc + stats.LeafAlloc)
		}
	})
	j.mu.Lock()
	defer j.mu.Unlock()
	j.indexSize = index
	return j.size + index, err
}

// cut says what to drop: the steps up to step, and the changes before horizon.
type cut struct {
	step, horizon uint64
	drops         bool
}

// cut takes the oldest steps until they add up to excess bytes and none began before a time.
func (v *View) cut(excess, before int64) cut {
	var c cut
	c.horizon, _ = v.Bounds()
	for s := range v.StepsAfter(0) {
		if excess <= 0 && s.Time >= before {
			break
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
		c = cut{s.ID, max(c.horizon, s.End), true}
	}
	// A step that is still running may have outlived its own record.
	if _, now := v.Bounds(); excess > 0 && c.horizon < now {
		c.horizon, c.drops = now, true
	}
	return c
}

func (r Ref) diskSize() int64 {
	if r.InRAM {
		return 0
	}
	return int64(r.Size)
}

// drop moves the horizon first, so that a crash leaves only garbage behind.
func (j *Journal) drop(c cut) error {
	if err := j.edit(func(b *batch) { b.state.horizon = c.horizon }); err != nil {
		return err
	}
	var steps []uint64
	var unneeded unneeded
	err := j.View(func(v *View) {
		for s := range v.StepsAfter(0) {
			if s.ID > c.step {
				break
			}
			steps = append(steps, s.ID)
		}
		unneeded = v.unneeded(c.horizon)
	})
	if err == nil {
		err = editEach(j, steps, func(b *batch, id uint64) { b.set(stepsBucket, key(nil, id), nil) })
	}
	if err == nil {
		err = editEach(j, unneeded.blocks, func(b *batch, k [2]uint64) { b.set(blocksBucket, key(nil, k[:]...), nil) })
	}
	if err == nil {
		err = editEach(j, unneeded.changes, func(b *batch, seq uint64) {
			if c := b.change(seq); c != nil {
				b.remove(c)
			}
		})
	}
	return err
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

type unneeded struct {
	changes []uint64
	blocks  [][2]uint64 // Seq and index
}

// cover is how much of a path's state at a checkpoint the changes since then hold.
type cover struct {
	keep   int64
	blocks map[int64]bool
}

// unneeded finds what no checkpoint needs of the changes before a point: all
// before the first checkpoint, and whatever an earlier change to the same path
// since the last checkpoint already says.
func (v *View) unneeded(horizon uint64) unneeded {
	var u unneeded
	checkpoints := v.Checkpoints()
	var covers map[string]*cover
	for c := range v.Changes(0, horizon) {
		for ; len(checkpoints) > 0 && checkpoints[0].Seq <= c.Seq; checkpoints = checkpoints[1:] {
			covers = map[string]*cover{}
		}
		switch known := covers[c.Path]; {
		case covers == nil:
			u.changes = append(u.changes, c.Seq)
		case c.Op == Exchange, c.Op == Move && c.Mode.IsDir():
			clear(covers)
		case c.Op == Move:
			delete(covers, c.Path)
			delete(covers, c.Dest)
		case c.Mode.IsDir() || c.Op == Modify && c.Flags&Shared != 0:
			// Other paths depend on these.
		case known == nil:
			covers[c.Path] = &cover{keep: c.Keep}
			covers[c.Path].take(v, &c, c.Size, &u)
		case known.keep == 0 || !known.take(v, &c, known.keep, &u):
			u.changes = append(u.changes, c.Seq)
		}
	}
	return u
}

// take adds a change of which the bytes before limit matter, and reports whether it said anything new.
func (k *cover) take(v *View, c *Change, limit int64, u *unneeded) bool {
	useful := c.Keep < k.keep || c.Loss != 0 || c.Op != Modify
	k.keep = min(k.keep, c.Keep)
	for _, b := range v.Blocks(c.Seq) {
		if k.blocks[b.Index] || b.Index*BlockSize >= limit {
			u.blocks = append(u.blocks, [2]uint64{c.Seq, uint64(b.Index)})
			continue
		}
		useful = true
		if k.keep > 0 {
			if k.blocks == nil {
				k.blocks = map[int64]bool{}
			}
			k.blocks[b.Index] = true
		}
	}
	return useful
}
