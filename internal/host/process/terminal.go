package process

import (
	"context"
	"io"
)

type terminalKey struct{}

// OfferTerminal is for the owner of a command's terminal. Once the command has returned,
// heir returns what is to get the terminal's further output, or nil if it may be closed.
func OfferTerminal(ctx context.Context) (_ context.Context, heir func() io.Writer) {
	var to io.Writer
	return context.WithValue(ctx, terminalKey{}, &to), func() io.Writer { return to }
}

// LeaveTerminal asks that the command's terminal, if one was offered, stay open for
// the processes that the command leaves.
func LeaveTerminal(ctx context.Context, heir io.Writer) {
	if to, ok := ctx.Value(terminalKey{}).(*io.Writer); ok {
		*to = heir
	}
}
