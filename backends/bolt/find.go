package bolt

import (
	"context"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/sift"
)

var _ backends.Finder = (*store)(nil)

func (s *store) Find(ctx context.Context, dir backends.ID, q backends.Query) ([]backends.Found, error) {
	return sift.Find(ctx, sift.Numbered(ctx, s, dir), q)
}
