package backends

import "context"

// Caller is the process behind a call that came through the kernel.
type Caller struct {
	// PID is the calling thread's id, or 0 if the kernel acts on its own, as it
	// does when it writes back a mapped page.
	PID      uint32
	UID, GID uint32
}

type callerKey struct{}

// WithCaller marks a call as coming through the kernel. The kernel knows of the
// changes that such a call makes, so they stay out of the change feed.
func WithCaller(ctx context.Context, c Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// CallerOf returns the caller, and whether the call came through the kernel.
func CallerOf(ctx context.Context) (Caller, bool) {
	c, ok := ctx.Value(callerKey{}).(Caller)
	return c, ok
}
