package mount

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/backends/policy"
	"github.com/deepmount/deepmount/internal/format/globs"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/tools"
)

// History bounds the record of changes. Zero fields have their defaults.
type History struct {
	// Off records nothing.
	Off bool `toml:"off"`
	// MaxSize bounds the history on disk; 1 GiB by default.
	MaxSize Size `toml:"max-size"`
	// MaxAge bounds the age of steps; 30 days by default.
	MaxAge Duration `toml:"max-age"`
	// MaxMemory bounds the RAM that holds memory routes' old content; 64 MiB by default.
	MaxMemory Size `toml:"max-memory"`
	// Exclude holds globs for the paths to leave out, along with all below them.
	// One that does not start with a slash matches at any depth.
	Exclude []string `toml:"exclude"`
}

type historyState struct {
	exclude func(path string) bool
	wrapper *history.History // nil if off
	// suspended carries the history of memory routes from a workspace to the next one that has them.
	suspended *history.Suspended
}

// History returns the record of changes, or nil if it is off. It answers the
// rarer queries, such as a file's versions; the workspace has the rest.
func (w *Workspace) History() *history.History { return w.history.wrapper }

// checkHistory refuses bad settings before anything is opened.
func (w *Workspace) checkHistory() (err error) {
	c := w.config.History
	if c.MaxSize != 0 && c.MaxSize < 1<<20 {
		return fmt.Errorf("history's max-size is %s, and must be at least 1MiB; to keep none, turn history off", spec.FormatSize(int64(c.MaxSize)))
	}
	w.history.exclude, err = compileExcludes(c.Exclude)
	return err
}

func compileExcludes(texts []string) (func(path string) bool, error) {
	var patterns []*globs.Pattern
	for _, text := range texts {
		anchored := text
		if !strings.HasPrefix(text, "/") {
			anchored = "**/" + text
		}
		pattern, err := globs.Compile(anchored)
		if err != nil {
			return nil, fmt.Errorf("history's exclude %q: %w", text, err)
		} else if pattern.Tree().Match("/") {
			return nil, fmt.Errorf("history's exclude %q matches everything: turn history off instead", text)
		}
		patterns = append(patterns, pattern.Tree())
	}
	if len(patterns) == 0 {
		return nil, nil
	}
	return func(path string) bool {
		return slices.ContainsFunc(patterns, func(p *globs.Pattern) bool { return p.Match(path) })
	}, nil
}

// wrapHistory puts the history around the router.
func (w *Workspace) wrapHistory(_ context.Context, b backends.Backend) (backends.Backend, error) {
	c, dir := w.config.History, filepath.Join(w.config.State, "history")
	if err := w.checkForksKeepTheirStart(); err != nil {
		return nil, err
	}
	if c.Off {
		if err := history.Skip(dir); err != nil { // a full disk must not stop a mount
			w.warnings = append(w.warnings, fmt.Sprintf("the earlier history will not show that it misses this mount's changes: %v", err))
		}
		return b, nil
	}
	opts := history.Options{
		Dir: dir, Exclude: w.history.exclude, Excluded: c.Exclude, Stores: map[string]history.Store{}, Resume: w.history.suspended,
		MaxSize: int64(c.MaxSize), MaxAge: c.MaxAge.Duration, MaxMemory: int64(c.MaxMemory), Run: w.config.Exec.Project != nil,
		AllPersistent: !slices.ContainsFunc(w.routes, func(r route) bool { return !r.store.Info().Persistent }),
	}
	for _, r := range w.routes {
		_, direct := w.directStore(r.match)
		opts.Stores[r.match] = history.Store{ID: storeID(r.spec), Shared: r.shared, Direct: direct && !r.store.Info().ReadOnly}
	}
	if w.policy != nil {
		opts.PolicyID = fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %t", w.config.Policy.Rules, w.config.Policy.Default == "deny")))
		opts.Allows, opts.AllowsApproved = allowsOf(w.policy), allowsOf(w.policy.Approved())
	}
	wrapper, err := history.Open(b, opts)
	if err != nil {
		return nil, err
	}
	w.history.wrapper = wrapper
	return wrapper, nil
}

func allowsOf(rules *policy.Policy) func(path string, write bool) bool {
	return func(path string, write bool) bool {
		if write {
			return rules.Allows(policy.Write, path)
		}
		return rules.Allows(policy.Read, history.Alias(path))
	}
}

// storeID returns the part of a SPEC that says where its store is.
func storeID(text string) string {
	s, err := spec.Parse(text)
	if err != nil {
		return text
	}
	maps.DeleteFunc(s.Options, func(key, _ string) bool {
		return !slices.Contains([]string{"namespace", "schema", "layout", "host", "port", "dbname", "service", "upper", "dir"}, key)
	})
	if u, err := url.Parse(s.Target); err == nil && u.User != nil {
		u.User = nil
		s.Target = u.String()
	}
	return s.Text()
}

// suspendHistory makes the close that follows no unmount for the memory routes' history.
func (w *Workspace) suspendHistory() {
	if w.history.wrapper != nil {
		w.history.suspended = w.history.wrapper.Suspend()
	}
}

// historyWarnings returns what the status should say of the history.
func (w *Workspace) historyWarnings() []string {
	if w.history.wrapper == nil {
		return nil
	}
	return w.history.wrapper.Warnings()
}

// recordDenied notes an attempt that the policy refused.
func (w *Workspace) recordDenied(ctx context.Context, op, path string) {
	if w.history.wrapper != nil {
		w.history.wrapper.Denied(ctx, op, path)
	}
}

// observer returns what records tool calls, if anything does.
func (w *Workspace) observer() tools.Observer {
	if w.history.wrapper == nil {
		return nil
	}
	o := callObserver{history: w.history.wrapper}
	if mode := w.execMode(); strings.HasPrefix(mode, "/") {
		o.commandRoute = path.Clean(mode)
	}
	return o
}

type callObserver struct {
	history *history.History
	// commandRoute is the route that runs the commands, if one does.
	commandRoute string
}

func (o callObserver) Begin(ctx context.Context, call tools.Call) (context.Context, tools.Step) {
	c := history.Call{Tool: call.Tool, Thread: call.ThreadID, CallID: call.CallID, Paths: call.Paths, Arguments: abridged(call.Args)}
	if args, ok := call.Args.(tools.ExecuteArgs); ok {
		c.Command, c.Behind = args.Command, o.commandRoute
	}
	ctx, recording := o.history.Begin(ctx, c)
	return ctx, observedCall{recording, ctx}
}

type observedCall struct {
	recording *history.Recording
	ctx       context.Context // which names the call's step
}

// Changed gives execute the files that its command has changed.
func (c observedCall) Changed(limit int) (files []tools.ChangedFile, total int) {
	changes, total := history.ChangedBy(c.ctx, limit)
	for _, change := range changes {
		files = append(files, tools.ChangedFile{Path: change.Path, Change: change.Op, To: change.To})
	}
	return files, total
}

func (c observedCall) Started(pid int) { c.recording.Adopt(pid) }

func (c observedCall) End(result any, err error) {
	var r history.Result
	if err != nil {
		r.Error = err.Error()
	}
	if ran, ok := result.(tools.ExecuteResult); ok {
		r.Output = ran.Output
		if err == nil || ran.ExitCode != 0 {
			r.ExitCode = &ran.ExitCode
		}
	} else if err == nil {
		r.Value = abridged(result)
	}
	c.recording.End(r)
}

// abridged returns a call's arguments or result as JSON, with only the start of
// what can be long. The history has the files themselves.
func abridged(value any) json.RawMessage {
	const items = 50
	switch v := value.(type) {
	case tools.WriteArgs:
		v.Content = opening(v.Content)
		value = v
	case tools.AppendArgs:
		v.Content = opening(v.Content)
		value = v
	case tools.EditArgs:
		v.OldString, v.NewString = opening(v.OldString), opening(v.NewString)
		value = v
	case tools.ReadResult:
		v.FileData.Content = opening(v.FileData.Content)
		value = v
	case tools.LsResult:
		v.Entries = v.Entries[:min(items, len(v.Entries))]
		value = v
	case tools.GlobResult:
		v.Matches = v.Matches[:min(items, len(v.Matches))]
		value = v
	case tools.GrepResult:
		v.Matches = v.Matches[:min(items, len(v.Matches))]
		value = v
	}
	data, _ := json.Marshal(value) // What has no JSON form is recorded without.
	return data
}

func opening(text string) string {
	const limit = 4 << 10
	if len(text) <= limit {
		return text
	}
	return fmt.Sprintf("%s[%d more bytes]", strings.ToValidUTF8(text[:limit], ""), len(text)-limit)
}
