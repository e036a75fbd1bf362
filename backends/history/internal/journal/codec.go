package journal

import (
	"encoding/binary"
	"errors"
)

var errDamaged = errors.New("a record is damaged")

// codec reads or writes fields, so that each record's layout is stated once.
// Numbers are varints, and strings and lists start with their length.
type codec struct {
	buf     []byte
	reading bool
	bad     bool
}

type record interface{ layout(*codec) }

func encode(r record) []byte {
	var c codec
	r.layout(&c)
	return c.buf
}

func decode(data []byte, r record) error {
	c := codec{buf: data, reading: true}
	r.layout(&c)
	if c.bad || len(c.buf) > 0 {
		return errDamaged
	}
	return nil
}

func number[T ~uint8 | ~uint32 | ~uint64 | ~int64](c *codec, field *T) {
	if !c.reading {
		c.buf = binary.AppendUvarint(c.buf, uint64(*field))
		return
	}
	v, n := binary.Uvarint(c.buf)
	if n <= 0 {
		c.bad = true
		return
	}
	*field, c.buf = T(v), c.buf[n:]
}

func (c *codec) flag(field *bool) {
	var v uint8
	if *field {
		v = 1
	}
	number(c, &v)
	if c.reading {
		*field = v != 0
	}
}

// length codes a count of items, each of which takes at least a byte.
func (c *codec) length(n int) int {
	v := uint64(n)
	number(c, &v)
	if c.reading && (c.bad || v > uint64(len(c.buf))) {
		c.bad = true
		return 0
	}
	return int(v)
}

func (c *codec) text(field *string) {
	if n := c.length(len(*field)); c.reading {
		*field, c.buf = string(c.buf[:n]), c.buf[n:]
	} else {
		c.buf = append(c.buf, *field...)
	}
}

func (c *codec) texts(field *[]string) {
	if n := c.length(len(*field)); c.reading && n > 0 {
		*field = make([]string, n)
	}
	for i := range *field {
		c.text(&(*field)[i])
	}
}

// atEnd reports whether a record ends here, as those of format 1 do.
func (c *codec) atEnd() bool { return c.reading && len(c.buf) == 0 }

func (c *codec) require(ok bool) { c.bad = c.bad || !ok }

func (r *Ref) layout(c *codec) {
	number(c, &r.Size)
	if r.Size == 0 {
		return
	}
	c.flag(&r.InRAM)
	switch {
	case !c.reading:
		c.buf = append(c.buf, r.Hash[:]...)
	case len(c.buf) < len(r.Hash) || r.Size > maxFrame:
		c.bad = true
	default:
		c.buf = c.buf[copy(r.Hash[:], c.buf):]
	}
}

func (r *Change) layout(c *codec) {
	number(c, &r.Seq)
	number(c, &r.Step)
	number(c, &r.Op)
	number(c, &r.Flags)
	number(c, &r.Loss)
	c.text(&r.Path)
	c.text(&r.Dest)
	number(c, &r.Mode)
	number(c, &r.UID)
	number(c, &r.GID)
	number(c, &r.Rdev)
	number(c, &r.Ino)
	number(c, &r.Mtime)
	number(c, &r.Size)
	number(c, &r.Keep)
	if !c.atEnd() {
		r.Before.layout(c)
		r.After.layout(c)
	} else {
		r.Before, r.After = Stamp{}, Stamp{}
	}
	c.require(r.Op >= Create && r.Op <= Touch && r.Size >= 0 && r.Keep >= 0 &&
		isPath(r.Path) && (!r.IsMove() || isPath(r.Dest)))
}

func (r *Stamp) layout(c *codec) {
	number(c, &r.Mode)
	if r.Mode == 0 {
		*r = Stamp{}
		return
	}
	number(c, &r.UID)
	number(c, &r.GID)
	number(c, &r.Nlink)
	number(c, &r.Ino)
	number(c, &r.Size)
	number(c, &r.Mtime)
	number(c, &r.Ctime)
	number(c, &r.Version)
	number(c, &r.Sum)
}

func (r *Entry) layout(c *codec) {
	c.text(&r.Name)
	r.Stamp.layout(c)
	number(c, &r.Rdev)
	number(c, &r.Loss)
	c.flag(&r.Racy)
	c.flag(&r.Passage)
	count := c.length(len(r.Blocks))
	if c.reading && count > 0 {
		r.Blocks = make([]Block, count)
	}
	for i := range r.Blocks {
		r.Blocks[i].layout(c)
	}
	c.require(r.Size >= 0)
}

func (r *Block) layout(c *codec) {
	number(c, &r.Index)
	r.Ref.layout(c)
	c.require(r.Index >= 0 && r.Ref.Size <= BlockSize)
}

func isPath(s string) bool { return s != "" && s[0] == '/' && len(s) <= MaxPath }

func (r *Step) layout(c *codec) {
	number(c, &r.ID)
	c.text(&r.Kind)
	number(c, &r.Time)
	number(c, &r.Duration)
	c.flag(&r.Done)
	c.flag(&r.Failed)
	c.text(&r.Tool)
	c.text(&r.Thread)
	c.text(&r.CallID)
	c.text(&r.Name)
	number(c, &r.PID)
	number(c, &r.UID)
	number(c, &r.Undoes)
	c.flag(&r.Exited)
	number(c, &r.ExitCode)
	c.texts(&r.Paths)
	c.texts(&r.Denied)
	c.flag(&r.Secret)
	c.text(&r.Rules)
	for i := range r.Texts {
		r.Texts[i].layout(c)
	}
	number(c, &r.First)
	number(c, &r.End)
	number(c, &r.Changes)
	if !c.atEnd() {
		number(c, &r.UndoneBy)
	}
	if !c.atEnd() {
		c.flag(&r.Direct)
		c.text(&r.Shared)
	}
	c.require(len(r.Denied)%2 == 0)
}

// Checkpoint's Step is zero in the record that deletes it.
func (r *Checkpoint) layout(c *codec) {
	c.text(&r.Name)
	number(c, &r.Step)
	number(c, &r.Seq)
	number(c, &r.Time)
	c.require(r.Name != "")
	if c.atEnd() {
		r.Legacy = true
		return
	}
	c.flag(&r.Legacy)
	c.flag(&r.Hidden)
	r.Root.layout(c)
	c.texts(&r.Copied)
	c.texts(&r.Left)
}

// blockRecord adds a block to a change.
type blockRecord struct {
	seq uint64
	Block
}

func (r *blockRecord) layout(c *codec) {
	number(c, &r.seq)
	r.Block.layout(c)
}

// stampRecord sets a change's After.
type stampRecord struct {
	seq   uint64
	after Stamp
}

func (r *stampRecord) layout(c *codec) {
	number(c, &r.seq)
	r.after.layout(c)
}

// noteRecord sets one of the journal's notes, or deletes it if value is empty.
type noteRecord struct{ key, value string }

func (r *noteRecord) layout(c *codec) {
	c.text(&r.key)
	c.text(&r.value)
	c.require(r.key != "" && len(r.key) <= MaxPath)
}

// amendRecord lowers a change's Keep, marks it lost, unlists it, or takes it back.
type amendRecord struct {
	seq    uint64
	keep   int64
	loss   Loss
	cancel bool
	unlist bool
}

func (r *amendRecord) layout(c *codec) {
	number(c, &r.seq)
	number(c, &r.keep)
	number(c, &r.loss)
	c.flag(&r.cancel)
	if !c.atEnd() {
		c.flag(&r.unlist)
	}
	c.require(r.keep >= 0)
}

// position is a place in the log.
type position struct {
	segment uint64
	offset  int64
}

func (r *position) layout(c *codec) {
	number(c, &r.segment)
	number(c, &r.offset)
	c.require(r.offset >= 0)
}

// location is where a blob's bytes are.
type location struct {
	position
	size uint32
}

func (r *location) layout(c *codec) {
	r.position.layout(c)
	number(c, &r.size)
	c.require(r.size <= maxFrame)
}

// state is the index's own record.
type state struct {
	seed           uint64
	folded         position
	nextSeq, steps uint64
	// horizon is the earliest point that is known without a checkpoint.
	horizon uint64
	// anchors are the points before it that running steps needed at the last pruning.
	anchors []uint64
	// pruned is when that was, and pinned what pins alone took then.
	pruned, pinned int64
}

func (r *state) layout(c *codec) {
	number(c, &r.seed)
	r.folded.layout(c)
	number(c, &r.nextSeq)
	number(c, &r.steps)
	number(c, &r.horizon)
	if c.atEnd() {
		return
	}
	count := c.length(len(r.anchors))
	if c.reading && count > 0 {
		r.anchors = make([]uint64, count)
	}
	for i := range r.anchors {
		number(c, &r.anchors[i])
	}
	number(c, &r.pruned)
	number(c, &r.pinned)
}
