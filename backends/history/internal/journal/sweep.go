package journal

import (
	"errors"
	"os"
)

// sweep deletes the segments that are at least a fifth garbage, having copied
// the blobs that are still needed to the end of the log.
func (j *Journal) sweep() error {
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
	var contents map[uint64]*segmentBlobs
	if err := j.View(func(v *View) { contents = v.blobsBySegment() }); err != nil {
		return err
	}
	for id, size := range sizes {
		blobs := contents[id]
		if blobs == nil {
			blobs = new(segmentBlobs)
		}
		if id < firstNew && blobs.liveSize <= size-size/5 {
			if err := j.evacuate(id, size, blobs); err != nil {
				return err
			}
		}
	}
	return nil
}

type segmentBlobs struct {
	live, dead [][hashSize]byte
	liveSize   int64
}

func (v *View) blobsBySegment() map[uint64]*segmentBlobs {
	live := map[[hashSize]byte]bool{}
	for _, value := range v.scan(blocksBucket, nil, nil) {
		if ref := new(Ref); v.load(value, ref) && !ref.InRAM {
			live[ref.Hash] = true
		}
	}
	for s := range v.StepsAfter(0) {
		for _, ref := range s.Texts {
			live[ref.Hash] = true
		}
	}
	segments := map[uint64]*segmentBlobs{}
	for k, value := range v.scan(blobsBucket, nil, nil) {
		var at location
		if !v.load(value, &at) {
			continue
		}
		s := segments[at.segment]
		if s == nil {
			s = new(segmentBlobs)
			segments[at.segment] = s
		}
		if hash := [hashSize]byte(k); live[hash] {
			s.live, s.liveSize = append(s.live, hash), s.liveSize+headerSize+hashSize+int64(at.size)
		} else {
			s.dead = append(s.dead, hash)
		}
	}
	return segments
}

func (j *Journal) evacuate(id uint64, size int64, blobs *segmentBlobs) error {
	var copied [][hashSize]byte
	for _, hash := range blobs.live {
		at, _ := j.indexedAt(hash)
		data, err := j.readAt(hash, at)
		if errors.Is(err, ErrGone) {
			blobs.dead = append(blobs.dead, hash)
			continue
		} else if err != nil {
			return err
		}
		j.mu.Lock()
		j.appendBlob(&blob{ref: Ref{Hash: hash, Size: at.size}, data: data})
		j.noteRecord()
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
