package state

import "context"

type lastStepKey struct{}

// WithLastStep adds a step to the start of a workspace, of type W, that is given
// the context. If the step fails, so does the start, which unlike an unmount
// leaves alone what an earlier mount left.
func WithLastStep[W any](ctx context.Context, step func(W) error) context.Context {
	return context.WithValue(ctx, lastStepKey{}, step)
}

// LastStep runs that step, if there is one.
func LastStep[W any](ctx context.Context, w W) error {
	if step, ok := ctx.Value(lastStepKey{}).(func(W) error); ok {
		return step(w)
	}
	return nil
}
