package api

import (
	"io"

	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/tree/review"
	"github.com/deepmount/deepmount/mount"
)

// sendDiff answers with the patch that write gives, or its numbers, as the query asks.
// The workspace that the patch leads to says what git ignores.
func (c *call) sendDiff(to *mount.Workspace, write func(io.Writer) error) (any, error) {
	given := func(name string) bool { return c.query.oneOf(name, "true", "false") == "true" }
	opts := review.Options{All: given("all"), SumIgnored: given("sum_ignored"), Stat: given("stat")}
	if c.query.err != nil {
		return nil, c.query.err
	}
	if !opts.Stat {
		c.Header().Set("Content-Type", "text/x-diff")
	}
	filter := review.NewFilter(c.ctx, to.Backend(), c, opts)
	if err := write(filter); err != nil {
		return nil, err
	}
	if !opts.Stat {
		return nil, filter.Close()
	}
	stat := filter.Stat()
	for i := range stat.Files {
		stat.Files[i].Path = format.EscapePath(stat.Files[i].Path)
	}
	return stat, nil
}
