package tree

import (
	"context"
	"errors"
)

// Caller is what the layers need to know of who makes a call. The zero value
// holds for the kernel, and so for every command.
type Caller struct {
	// PlainPaths marks an agent whose framework matches its own rules against a
	// path as it is spelled, and can ask a person. It gets one name for each file.
	PlainPaths bool
	// Approved says that a person has agreed, so the call passes "ask" rules.
	Approved bool
	// NotYetApproved marks an agent that can ask a person, and needs no plain paths.
	NotYetApproved bool
}

// CanAsk reports whether the caller would ask a person, if it were told to.
func (c Caller) CanAsk() bool { return c.PlainPaths || c.NotYetApproved }

// ErrNeedsApproval is wrapped by a refusal that [Caller.Approved] would lift.
var ErrNeedsApproval = errors.New("a person has to approve it")

type callerKey struct{}

// WithCaller returns a context whose calls are made by c.
func WithCaller(ctx context.Context, c Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// CallerOf returns who makes a context's calls.
func CallerOf(ctx context.Context) Caller {
	c, _ := ctx.Value(callerKey{}).(Caller)
	return c
}

type writesKey struct{}

// WithWrites returns a context whose calls look up the paths for which writes holds
// in order to change them, or something below them.
func WithWrites(ctx context.Context, writes func(path string) bool) context.Context {
	return context.WithValue(ctx, writesKey{}, writes)
}

// MeansToWrite reports whether a lookup is known to be on the way to a change.
func MeansToWrite(ctx context.Context, path string) bool {
	writes, ok := ctx.Value(writesKey{}).(func(string) bool)
	return ok && writes(path)
}
