package upkeep

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/tree"
)

var errDiffers = errors.New("the copy differs from the source, which may be in use; run this again")

// compare fails with errDiffers unless an item's two nodes hold the same.
func (m *migration) compare(ctx context.Context, it *item) error {
	src, srcErr := m.from.Stat(ctx, it.src.ID)
	dst, dstErr := m.to.Stat(ctx, it.dst.ID)
	if err := cmp.Or(srcErr, dstErr); err != nil {
		return err
	}
	same, err := tree.SameContent(ctx, tree.Node{Attr: src, Backend: m.from}, tree.Node{Attr: dst, Backend: m.to})
	if err == nil && !same {
		return errDiffers
	}
	return err
}

// Loss is one thing that the target did not keep of the nodes copied to it.
type Loss struct {
	What    string `json:"what"`
	Count   int64  `json:"count"`
	Example string `json:"example"`
}

const lostLinks = "hard links"

// losses names what an item's copy lacks.
func (m *migration) losses(ctx context.Context, it *item) ([]string, error) {
	src := it.src
	dst, statErr := m.to.Stat(ctx, it.dst.ID)
	want, srcErr := src.Xattrs(ctx)
	got, dstErr := it.dst.Xattrs(ctx)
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
	add("holes", tree.HasHoles(src.Attr) && dst.Used >= dst.Size)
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
