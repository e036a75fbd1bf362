package tree

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format"
)

// ErrConflict marks a change whose path is no longer as the plan found it.
var ErrConflict = backends.Errorf(syscall.EBUSY, "it has changed since the plan was made")

// Plan is the changes that make one tree what another is. It references no node.
type Plan struct {
	// Changes are by name. A directory is added before its entries, and deleted
	// after them. A rename is a deletion and an addition, and so is a directory
	// that takes the place of another type, or the reverse.
	Changes []Change
	// Aspects are those that were compared, and so are applied.
	Aspects Aspects
	// Placed has, by its inode number in the source, a path at which a file with
	// several names is right already. Its other names become links to that.
	Placed map[uint64]string
}

// Change is one path of a plan.
type Change struct {
	Path string
	// Old is what the target has, and New what the source has. Either may be zero.
	Old, New backends.Attr
	// Anew forbids changing the old node in place, as other names share it.
	Anew bool
	// Err is why the change cannot be made, or was not.
	Err error
}

// Kind returns "added", "modified" or "deleted".
func (c Change) Kind() string {
	switch {
	case c.Old.Mode == 0:
		return "added"
	case c.New.Mode == 0:
		return "deleted"
	}
	return "modified"
}

func (c Change) hasOtherNames() bool { return c.New.Nlink > 1 && !c.New.Mode.IsDir() }

// String returns a line for each change.
func (p Plan) String() string {
	var text strings.Builder
	for _, c := range p.Changes {
		fmt.Fprintf(&text, "%s %s", c.Kind(), format.EscapePath(c.Path))
		if c.Err != nil {
			fmt.Fprintf(&text, ": %v", c.Err)
		}
		text.WriteByte('\n')
	}
	return text.String()
}

// Only returns the part of a plan at and below some paths. It takes along the new
// directories above that part, and the deletions that make way for those.
func (p Plan) Only(paths ...string) Plan {
	chosen := func(c Change) bool {
		return slices.ContainsFunc(paths, func(top string) bool { return Within(c.Path, top) })
	}
	needed := map[string]bool{}
	for _, c := range p.Changes {
		if c.New.Mode != 0 && chosen(c) {
			for dir := range Above(c.Path) {
				needed[dir] = true
			}
		}
	}
	p.Changes = slices.DeleteFunc(slices.Clone(p.Changes), func(c Change) bool {
		return !chosen(c) && (!needed[c.Path] || c.Kind() == "modified")
	})
	return p
}

// Check returns the changes whose paths in the target are no longer as the plan
// found them, or cannot be looked at, each with its error. It changes nothing.
func (p Plan) Check(ctx context.Context, target Node) []Change {
	var failed []Change
	deleted := map[string]bool{}
	for _, c := range p.Changes {
		if deleted[c.Path] { // to make way for this one
			continue
		}
		deleted[c.Path] = c.New.Mode == 0
		c.Err = target.At(ctx, c.Path, c.check)
		if c.Err != nil {
			failed = append(failed, c)
		}
	}
	return failed
}

func (c Change) check(now Node) error {
	if !StampOf(c.Old).Matches(StampOf(now.Attr)) {
		return ErrConflict
	}
	return nil
}

// IsConflict reports whether the change failed with [ErrConflict].
func (c Change) IsConflict() bool { return errors.Is(c.Err, ErrConflict) }
