package journal

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"
)

// sweep deletes segments, the emptiest first, until no more than some bytes of
// garbage are left. It copies the blobs that are still needed to the end of the log.
func (j *Journal) sweep(tolerated int64) error {
	// From here on, new records refer only to blobs in new segments.
	j.mu.Lock()
	j.sweeps++
	err := errors.Join(j.flush(), j.log.close())
	clear(j.recent)
	firstNew := j.log.at.segment
	j.mu.Unlock()
	defer func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.sweeps++
	}()
	if err != nil {
		return err
	}
	sizes, err := j.segments()
	if err != nil {
		return err
	}
	maps.DeleteFunc(sizes, func(id uint64, _ int64) bool { return id >= firstNew })
	contents, err := j.blobsBySegment(sizes)
	if err != nil {
		return err
	}
	var garbage int64
	for id, size := range sizes {
		garbage += size - contents[id].liveSize
	}
	fill := func(id uint64) float64 { return float64(contents[id].liveSize) / float64(sizes[id]+1) }
	for _, id := range slices.SortedFunc(maps.Keys(sizes), func(a, b uint64) int { return cmp.Compare(fill(a), fill(b)) }) {
		if garbage <= tolerated && contents[id].liveSize > 0 {
			break
		}
		garbage -= sizes[id] - contents[id].liveSize
		if err := j.evacuate(id, sizes[id], contents[id]); err != nil {
			return err
		}
	}
	return nil
}

type segmentBlobs struct {
	live, dead [][hashSize]byte
	liveSize   int64
}

func (j *Journal) blobsBySegment(sizes map[uint64]int64) (map[uint64]*segmentBlobs, error) {
	var pins []Checkpoint
	var live hashes
	if err := j.View(func(v *View) { pins, live = v.Checkpoints(), v.referenced() }); err != nil {
		return nil, err
	}
	copied, err := j.copied(pins)
	if err != nil {
		return nil, err
	}
	segments := map[uint64]*segmentBlobs{}
	for id := range sizes {
		segments[id] = new(segmentBlobs)
	}
	return segments, j.View(func(v *View) {
		for k, value := range v.scan(blobsBucket, nil, nil) {
			var at location
			if !v.load(value, &at) || segments[at.segment] == nil {
				continue
			}
			s := segments[at.segment]
			if hash := [hashSize]byte(k); live.has(hash) || copied.has(hash) {
				s.live, s.liveSize = append(s.live, hash), s.liveSize+headerSize+hashSize+int64(at.size)
			} else {
				s.dead = append(s.dead, hash)
			}
		}
	})
}

func (j *Journal) evacuate(id uint64, size int64, blobs *segmentBlobs) error {
	var copied [][hashSize]byte
	for _, hash := range blobs.live {
		at, _ := j.indexedAt(hash)
		data, err := j.readAt(hash, at)
		if isDamage(err) {
			blobs.dead = append(blobs.dead, hash)
			continue
		} else if err != nil {
			return err
		}
		j.mu.Lock()
		j.appendBlob(&blob{ref: Ref{Hash: hash, Size: at.size}, data: data})
		j.headroom += int64(len(data)) // it is only moved
		j.noteWrite()
		j.mu.Unlock()
		copied = append(copied, hash)
	}
	if err := j.fold(); err != nil {
		return err
	}
	for _, hash := range copied {
		if at, _ := j.indexedAt(hash); at.segment == id {
			return errors.New("the history could not be compacted, since its log cannot be written")
		}
	}
	err := editEach(j, blobs.dead, func(b *batch, hash [hashSize]byte) {
		// The same content may have been stored again since it was found dead.
		if at := new(location); b.view.load(b.view.tx.Bucket(blobsBucket).Get(hash[:]), at) && at.segment == id {
			b.set(blobsBucket, hash[:], nil)
		}
	})
	if err == nil {
		err = os.Remove(segmentPath(j.dir, id))
	}
	if err == nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.size -= size
	}
	return err
}
