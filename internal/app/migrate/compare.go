package migrate

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/app/check"
	"github.com/deepmount/deepmount/internal/format"
)

var errDiffers = errors.New("the copy differs from the source, which may be in use; run this again")

// compare fails with errDiffers unless an item's two nodes hold the same.
func (m *migration) compare(ctx context.Context, it *item) error {
	src, srcErr := m.from.Stat(ctx, it.src.ID)
	dst, dstErr := m.to.Stat(ctx, it.dst.ID)
	switch {
	case srcErr != nil || dstErr != nil:
		return cmp.Or(srcErr, dstErr)
	case src.Size != dst.Size || src.Rdev != dst.Rdev:
		return errDiffers
	case src.Mode.IsSymlink():
		want, srcErr := m.from.Readlink(ctx, src.ID)
		got, dstErr := m.to.Readlink(ctx, dst.ID)
		if srcErr == nil && dstErr == nil && got != want {
			return errDiffers
		}
		return cmp.Or(srcErr, dstErr)
	case !src.Mode.IsFile():
		return nil
	}
	covered, err := m.contains(ctx, m.from, src.ID, m.to, dst.ID)
	if err == nil && covered < src.Size { // the source's holes must be zeros too
		_, err = m.contains(ctx, m.to, dst.ID, m.from, src.ID)
	}
	return err
}

// contains checks that b's file has all the data of a's, and says how much that is.
func (m *migration) contains(ctx context.Context, a backends.Backend, aID backends.ID, b backends.Backend, bID backends.ID) (covered int64, err error) {
	err = check.EachBlock(ctx, a, aID, m.bufs[0], func(want []byte, off int64) error {
		covered += int64(len(want))
		m.progress(m.Result)
		n, err := b.ReadAt(ctx, bID, m.bufs[1][:len(want)], off)
		if err == nil && !bytes.Equal(m.bufs[1][:n], want) {
			return errDiffers
		}
		return err
	})
	return covered, err
}

// Loss is one thing that the target did not keep of the nodes copied to it.
type Loss struct {
	What    string `json:"what"`
	Count   int64  `json:"count"`
	Example string `json:"example"`
}

const lostLinks = "hard links"

// holeSlack is more than any store's rounding makes of a few holes.
const holeSlack = 1 << 20

// losses names what an item's copy lacks.
func (m *migration) losses(ctx context.Context, it *item) ([]string, error) {
	src := it.src
	dst, statErr := m.to.Stat(ctx, it.dst.ID)
	want, srcErr := check.Xattrs(ctx, m.from, src.ID)
	got, dstErr := check.Xattrs(ctx, m.to, it.dst.ID)
	if err := cmp.Or(statErr, srcErr, dstErr); err != nil {
		return nil, err
	}
	var lost []string
	add := func(what string, isLost bool) {
		if isLost && !slices.Contains(lost, what) {
			lost = append(lost, what)
		}
	}
	sameSecond := src.Mtime.Unix() == dst.Mtime.Unix()
	add(lostLinks, it.unlinked)
	add("holes", src.Mode.IsFile() && src.Used+holeSlack < src.Size && dst.Used >= dst.Size)
	add("modes", src.Mode != dst.Mode && !src.Mode.IsSymlink())
	add("owners", src.UID != dst.UID || src.GID != dst.GID)
	add("modification times", !sameSecond)
	add("fractions of a second", sameSecond && !src.Mtime.Equal(dst.Mtime))
	for name, value := range want {
		kept, ok := got[name]
		add("extended attributes", !ok || kept != value)
	}
	return lost, nil
}

func (m *migration) lose(path string, lost []string) {
	for _, what := range lost {
		if i := slices.IndexFunc(m.Lost, func(l Loss) bool { return l.What == what }); i >= 0 {
			m.Lost[i].Count++
		} else {
			m.Lost = append(m.Lost, Loss{what, 1, format.EscapePath(path)})
		}
	}
}
