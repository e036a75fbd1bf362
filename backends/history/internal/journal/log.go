package journal

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A frame is a kind, a length, a checksum and a payload. A blob's payload is its
// hash and its bytes, and the checksum leaves the bytes to the hash.
const (
	frameStep byte = iota + 1
	frameChange
	frameBlock
	frameAmend
	frameCheckpoint
	frameBlob
	frameStamp
	frameNote
	frameSeed

	headerSize = 9
	hashSize   = 16
	maxFrame   = 4 << 20
)

const (
	flushSize  = 256 << 10
	flushDelay = 100 * time.Millisecond

	// KindGap is the kind of a step that marks where records may be missing.
	KindGap = "gap"
	// KindUndo is the kind of a step that takes another back.
	KindUndo = "undo"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(kind byte, payload []byte) uint32 {
	return crc32.Update(uint32(kind), castagnoli, payload)
}

// writer appends frames to numbered segment files.
type writer struct {
	dir   string
	limit int64
	file  *os.File
	at    position // where the buffer will go
	codec codec    // holds the buffer
	start int      // of the frame being written
	// unsynced holds the segments written since the last sync.
	unsynced []uint64
}

func (w *writer) begin(kind byte) *codec {
	w.start = len(w.codec.buf)
	w.codec.buf = append(w.codec.buf, kind, 0, 0, 0, 0, 0, 0, 0, 0)
	return &w.codec
}

// end finishes a frame with bytes that the checksum skips, and returns their place.
func (w *writer) end(unchecked []byte) position {
	frame := w.codec.buf[w.start:]
	binary.LittleEndian.PutUint32(frame[1:], uint32(len(frame)-headerSize+len(unchecked)))
	binary.LittleEndian.PutUint32(frame[5:], checksum(frame[0], frame[headerSize:]))
	at := position{w.at.segment, w.at.offset + int64(len(w.codec.buf))}
	w.codec.buf = append(w.codec.buf, unchecked...)
	return at
}

func (w *writer) write() (err error) {
	data := w.codec.buf
	w.codec.buf = data[:0]
	if w.file == nil {
		err = os.WriteFile(filepath.Join(w.dir, runningFile), nil, 0o600)
		if err == nil {
			w.file, err = os.OpenFile(segmentPath(w.dir, w.at.segment), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		}
	}
	if err == nil {
		_, err = w.file.Write(data)
		if !slices.Contains(w.unsynced, w.at.segment) {
			w.unsynced = append(w.unsynced, w.at.segment)
		}
	}
	w.at.offset += int64(len(data))
	if err != nil || w.at.offset >= w.limit {
		err = errors.Join(err, w.close())
	}
	return err
}

// close ends the segment. The next write starts another.
func (w *writer) close() (err error) {
	if w.file != nil {
		err = w.file.Close()
	}
	w.file, w.at = nil, position{segment: w.at.segment + 1}
	return err
}

func segmentPath(dir string, id uint64) string {
	return filepath.Join(dir, fmt.Sprintf("%08d.log", id))
}

// segments returns the size of each segment.
func (j *Journal) segments() (map[uint64]int64, error) {
	entries, err := os.ReadDir(j.dir)
	sizes := map[uint64]int64{}
	for _, e := range entries {
		name, isLog := strings.CutSuffix(e.Name(), ".log")
		if id, err := strconv.ParseUint(name, 10, 64); isLog && err == nil {
			if info, err := e.Info(); err == nil {
				sizes[id] = info.Size()
			}
		}
	}
	return sizes, err
}

// finishRecord ends the frame that was begun. Like flush, it needs j.mu held.
func (j *Journal) finishRecord() {
	j.log.end(nil)
	j.backlog++
	j.headroom -= recordCost / 2
	j.noteWrite()
}

func (j *Journal) noteWrite() {
	j.revision++
	if j.changed != nil {
		close(j.changed)
		j.changed = nil
	}
	switch {
	case len(j.log.codec.buf) >= flushSize:
		_ = j.flush() // kept in j.failure
	case j.timerSet:
	case j.timer == nil:
		j.timer, j.timerSet = time.AfterFunc(flushDelay, j.flushOnTime), true
	default:
		j.timer.Reset(flushDelay)
		j.timerSet = true
	}
}

func (j *Journal) flushOnTime() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.timerSet = false
	if !j.closed {
		_ = j.flush() // kept in j.failure
	}
}

// Flush hands all records to the kernel, after which they survive the process.
// A failure shows in [Journal.Health], and later as a gap.
func (j *Journal) Flush() {
	j.mu.Lock()
	defer j.mu.Unlock()
	_ = j.flush()
}

// Sync makes all records so far survive a power loss.
func (j *Journal) Sync() error {
	j.syncing.Lock()
	defer j.syncing.Unlock()
	j.mu.Lock()
	err := j.flush()
	segments := j.log.unsynced
	j.log.unsynced = nil
	j.mu.Unlock()
	for _, id := range segments {
		err = errors.Join(err, syncPath(segmentPath(j.dir, id)))
		if id > j.linked {
			err = errors.Join(err, syncPath(j.dir))
		}
		if j.linked == 0 {
			err = errors.Join(err, syncPath(filepath.Dir(j.dir)))
		}
		j.linked = id
	}
	return err
}

// syncPath takes a segment that has been swept away for synced.
func syncPath(path string) error {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

func (j *Journal) flush() error {
	for seq, after := range j.stamps {
		(&stampRecord{seq, after}).layout(j.log.begin(frameStamp))
		j.log.end(nil)
	}
	clear(j.stamps)
	size := int64(len(j.log.codec.buf))
	if size == 0 {
		return nil
	}
	j.failure = j.log.write()
	if j.failure != nil {
		clear(j.recent)
		j.appendGap("some changes were not recorded: " + j.failure.Error())
		return j.failure
	}
	j.revision++ // notes and stamps count as no record until here
	j.size += size
	j.headroom -= size
	j.backlog += size / backlogUnit
	j.startUpkeep()
	return nil
}

// AddGap stores a step that says why changes may be missing, unless the last
// record says just that.
func (j *Journal) AddGap(why string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if gap := j.lastGap; gap.Name != why || gap.ID != j.lastStep || gap.End+1 != j.nextSeq {
		j.appendGap(why)
		j.noteWrite()
	}
}

func (j *Journal) appendGap(why string) {
	j.lastStep++
	step := Step{ID: j.lastStep, Kind: KindGap, Name: why, Time: time.Now().UnixNano(), Done: true, First: j.nextSeq, End: j.nextSeq}
	j.lastGap = step
	step.layout(j.log.begin(frameStep))
	j.log.end(nil)
	change := GapChange(step.ID, why)
	change.Seq = j.nextSeq
	j.nextSeq++
	change.layout(j.log.begin(frameChange))
	j.log.end(nil)
}

// frame is one frame of a segment. For a blob, payload is only the hash.
type frame struct {
	kind    byte
	payload []byte
	blob    location
}

// readFrames calls f for the frames from a position on. It stops quietly at the
// first one that is torn or damaged.
func readFrames(r io.Reader, at position, f func(frame)) error {
	in := bufio.NewReaderSize(r, 32<<10)
	var header [headerSize]byte
	var payload []byte
	for {
		if _, err := io.ReadFull(in, header[:]); err != nil {
			return unlessTorn(err)
		}
		kind, size := header[0], int(binary.LittleEndian.Uint32(header[1:]))
		checked := size
		if kind == frameBlob {
			checked = hashSize
		}
		if size > maxFrame || size < checked {
			return nil
		}
		payload = append(payload[:0], make([]byte, checked)...)
		if _, err := io.ReadFull(in, payload); err != nil {
			return unlessTorn(err)
		}
		if kind == 0 || checksum(kind, payload) != binary.LittleEndian.Uint32(header[5:]) {
			return nil
		}
		if _, err := in.Discard(size - checked); err != nil {
			return unlessTorn(err)
		}
		f(frame{kind, payload, location{position{at.segment, at.offset + headerSize + int64(checked)}, uint32(size - checked)}})
		at.offset += headerSize + int64(size)
	}
}

func unlessTorn(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil
	}
	return err
}
