package mount

import (
	"context"
	"io"
	"path"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/tree"
)

// shown is a child's backend as its tools use it. The two calls that must be in
// step with the kernel go through the parent, under the IDs that the kernel knows.
type shown struct {
	backends.Backend
	branch *tree.Branch
	parent *Workspace
	routes []route
}

func (s shown) Unwrap() backends.Backend { return s.Backend }

func (s shown) Replace(ctx context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	// No wait for a client's bytes may keep the branch from being detached.
	content, release, err := tree.Receive(ctx, s.Backend, id, "", content)
	if err != nil {
		return backends.Attr{}, err
	}
	defer release()
	outer, giveBack := s.branch.Lend(id)
	defer giveBack()
	attr, err := s.parent.backend.Replace(ctx, outer, content, version)
	return s.branch.Inner(attr, id), err
}

func (s shown) Sync(ctx context.Context, id backends.ID) error {
	if id == backends.All {
		err := s.Backend.Sync(ctx, id)
		s.settle(ctx)
		return err
	}
	outer, giveBack := s.branch.Lend(id)
	defer giveBack()
	return s.parent.backend.Sync(ctx, outer)
}

// settle waits until the mount shows the changes on each of the child's routes.
// The parent's own wait would also be for siblings, whose stores may hang.
func (s shown) settle(ctx context.Context) {
	router := tree.Innermost(s.Backend) // where a lookup is nobody's denied attempt
	for _, r := range s.routes {
		if m, _ := spec.ParseMatch(r.match); m.IsRule() {
			s.parent.fuse.Settle(ctx) // No one node stands for a rule's files.
			return
		}
		if top, err := tree.Resolve(ctx, router, path.Clean(r.match)); err == nil {
			_ = s.Sync(ctx, top.ID) // only for its wait
			router.Forget(top.ID, 1)
		}
	}
}
