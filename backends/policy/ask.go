package policy

import (
	"context"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// A rule that asks denies, except to a caller whom a person has approved. So such
// a policy is compiled twice, and has a guard for each reading.

// as returns the guard for a call.
func (g *guard) as(ctx context.Context) *guard {
	if g.approved != nil && tree.CallerOf(ctx).Approved {
		return g.approved
	}
	return g
}

// approvalOpens reports whether approval would allow op on a path, or on the way
// through it.
func (g *guard) approvalOpens(op Op, path string) bool {
	a := g.approved
	return a != nil && (a.allows(op, path) && !g.allows(op, path) || a.leads(op, path) && !g.leads(op, path))
}

// ask is the refusal that approval would lift.
func (g *guard) ask(ctx context.Context, op Op, path string) error {
	if g.opts.Denied != nil {
		g.opts.Denied(ctx, op.String(), path)
	}
	return backends.Errorf(syscall.EACCES, "permission denied for %s on %s: %w", op, path, tree.ErrNeedsApproval)
}

// asksFirst reports whether the caller can ask a person. It is then told to, rather
// than be given a part of a listing for the whole.
func (g *guard) asksFirst(ctx context.Context) bool {
	return g.approved != nil && tree.CallerOf(ctx).CanAsk()
}

// withholds reports whether an entry is listed only with approval.
func (g *guard) withholds(path string, mode backends.Mode) bool {
	return !g.listed(path, mode) && g.approved.listed(path, mode)
}
