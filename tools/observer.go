package tools

import (
	"context"
	"strings"

	"github.com/deepmount/deepmount/internal/tree"
)

// Observer is told of each tool call, as history is.
type Observer interface {
	// Begin is called before the tool runs. The context that it returns is used
	// for all of that call's work on the backend.
	Begin(ctx context.Context, call Call) (context.Context, Step)
}

// Step is an observer's view of one call.
type Step interface {
	// Started gives the pid of a local command; see backends.Command.
	Started(pid int)
	// End is called once, with what the tool returns.
	End(result any, err error)
}

// Call describes a tool call.
type Call struct {
	// Tool is the tool's name in the API, such as "read_file".
	Tool string
	// Args is its argument struct, such as a [ReadArgs].
	Args any
	// Paths are the valid workspace paths among the arguments, byte for byte.
	Paths []string
	// ReadOnly is true for a tool that never changes the workspace.
	ReadOnly bool
	Origin
}

// Origin names the conversation and the model's tool call behind a call.
type Origin struct {
	ThreadID, CallID string
}

type originKey struct{}

// WithOrigin returns a context whose tool calls are observed with that origin.
func WithOrigin(ctx context.Context, o Origin) context.Context {
	return context.WithValue(ctx, originKey{}, o)
}

type unobserved struct{}

func (unobserved) Started(int)    {}
func (unobserved) End(any, error) {}

// invocation is a call on its way in.
type invocation struct {
	tool     string
	args     any
	paths    []string // as the caller wrote them
	readOnly bool
	dialect  Dialect
}

// invoke does what all tools share: it checks the paths and the dialect, tells
// the observer, and words the error.
func invoke[R any](ctx context.Context, t *Toolbox, in invocation, tool func(context.Context, []string, Step) (R, error)) (result R, err error) {
	if !t.admit() {
		return result, fail(CodeCancelled, "the workspace is closed: mount it again")
	}
	defer t.running.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.closing, cancel)()

	call := Call{Tool: in.tool, Args: in.args, ReadOnly: in.readOnly}
	call.Origin, _ = ctx.Value(originKey{}).(Origin)
	call.Paths, err = t.cleanAll(in.paths, wantsPlainPaths(ctx) && in.tool != "execute")
	if in.dialect != "" && in.dialect != Python && in.dialect != JavaScript {
		err = fail(CodeInvalidArgument, "dialect is %q: use %q or %q", in.dialect, Python, JavaScript)
	}
	if !in.readOnly && len(call.Paths) > 0 {
		ctx = tree.WithWrites(ctx, func(path string) bool { return in.tool != "copy" || !tree.Within(call.Paths[0], path) })
	}
	var step Step = unobserved{}
	if t.opts.Observer != nil {
		ctx, step = t.opts.Observer.Begin(ctx, call)
	}
	if err == nil {
		err = ctx.Err()
	}
	if err == nil {
		result, err = tool(ctx, call.Paths, step)
	}
	if err != nil {
		err = explain(err, strings.Join(in.paths, " to "))
	}
	if hasCode(err, CodeNotFound) && len(call.Paths) > 0 {
		if hint := t.lookalikeHint(ctx, call.Paths[0]); hint != "" {
			err = explain(err, "").reword("; %s", hint)
		}
	}
	step.End(result, err)
	return result, err
}
