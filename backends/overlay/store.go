package overlay

import (
	"context"

	"github.com/deepmount/deepmount/backends"
)

// forget gives back one reference to each ID that is not zero.
func forget(store backends.Backend, ids ...backends.ID) {
	for _, id := range ids {
		if id != 0 {
			store.Forget(id, 1)
		}
	}
}

// bare is a store whose nodes show no origin.
type bare struct{ backends.Backend }

func (s bare) Unwrap() backends.Backend { return s.Backend }

func (s bare) Xattrs(ctx context.Context, id backends.ID) (map[string]string, error) {
	xattrs, err := s.Backend.Xattrs(ctx, id)
	delete(xattrs, originXattr)
	return xattrs, err
}

// emptied is a store whose files look empty.
type emptied struct{ backends.Backend }

func (s emptied) Stat(ctx context.Context, id backends.ID) (backends.Attr, error) {
	attr, err := s.Backend.Stat(ctx, id)
	attr.Size = 0
	return attr, err
}
