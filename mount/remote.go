package mount

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/sandbox"
	"github.com/deepmount/deepmount/backends/sandbox/daytona"
	"github.com/deepmount/deepmount/backends/sandbox/deno"
	"github.com/deepmount/deepmount/backends/sandbox/e2b"
	"github.com/deepmount/deepmount/backends/sandbox/langsmith"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/remote"
	"github.com/deepmount/deepmount/internal/tree"
)

// providers are the vendors of remote sandboxes.
var providers = []struct {
	name string
	new  func() (sandbox.Provider, error)
}{
	{"modal", newModal}, {"daytona", daytona.New}, {"deno", deno.New},
	{"e2b", e2b.New}, {"langsmith", langsmith.New}, {"agentcore", newAgentCore},
}

func remoteKinds() (all []kind) {
	for _, p := range providers {
		all = append(all, remoteKind(p.name, p.new))
	}
	return all
}

func remoteKind(name string, newProvider func() (sandbox.Provider, error)) kind {
	return kind{
		name: name, example: name + ":?lifetime=30m", target: optionalTarget,
		options: []string{"image", "lifetime", "dir", "keep", "cache"},
		open: func(ctx context.Context, s spec.Spec, at site) (backends.Backend, error) {
			options, err := sandboxOptions(s, at)
			if err != nil {
				return nil, err
			}
			provider, err := newProvider()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			opened, err := sandbox.Open(ctx, provider, options)
			if err != nil {
				return nil, err
			}
			b, _ := backends.As[remote.Sandbox](opened)
			details := b.Report().Details
			if at.readOnly && details["origin"] == "resumed" {
				b.Abandon() // Looking at an earlier mount's files must not destroy them.
			}
			at.log.Info("sandbox", "id", details["id"], "origin", details["origin"])
			return b, nil
		},
	}
}

func sandboxOptions(s spec.Spec, at site) (sandbox.Options, error) {
	o := sandbox.Options{ID: s.Target, Image: s.Options["image"], Dir: s.Options["dir"]}
	var errs [3]error
	o.Keep, errs[0] = s.Bool("keep")
	o.Lifetime, errs[1] = s.Duration("lifetime")
	o.CacheTTL, errs[2] = s.Duration("cache")
	if err := errors.Join(errs[:]...); err != nil {
		return o, err
	}
	if at.match == "" {
		if o.ID == "" || o.Dir == "" {
			return o, fmt.Errorf("outside a workspace, name a sandbox and a directory: write it like %s:ID?dir=/box", s.Kind)
		}
		return o, nil
	}
	m, err := spec.ParseMatch(at.match)
	if err != nil {
		return o, err
	}
	if !m.IsRule() {
		o.Path = m.String()
	} else if o.Dir == "" {
		return o, fmt.Errorf("a glob rule's files need a directory in the sandbox: write it like %s:?dir=/tmp/files", s.Kind)
	}
	o.StateDir = sandboxState(at.state, m)
	return o, nil
}

// sandboxState returns the directory in which a route notes the sandbox it created.
func sandboxState(state string, m spec.Match) string {
	return filepath.Join(state, "sandboxes", fmt.Sprintf("%016x", xxh3.HashString(m.String())))
}

// destroyNotedSandboxes ends every sandbox that is noted in the state directory of a
// workspace, which is not open.
func destroyNotedSandboxes(ctx context.Context, state string) error {
	top := filepath.Join(state, "sandboxes")
	dirs, _ := os.ReadDir(top) // There is none if no route was ever a sandbox.
	var errs []error
	for _, dir := range dirs {
		noted := filepath.Join(top, dir.Name())
		for _, p := range providers {
			if !remote.IsNoted(noted, p.name) {
				continue
			}
			provider, err := p.new()
			if err == nil {
				err = sandbox.Destroy(ctx, provider, sandbox.Options{StateDir: noted})
			}
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// abandonSandboxes keeps a failed start from destroying what an earlier mount left.
func (w *Workspace) abandonSandboxes() {
	for _, r := range w.routes {
		abandonSandbox(r.store)
	}
}

func abandonSandbox(store backends.Backend) {
	if b, ok := backends.As[remote.Sandbox](store); ok {
		b.Abandon()
	}
}

// warnOfSandboxes names the sandboxes that earlier mounts left and no route has.
func (w *Workspace) warnOfSandboxes() {
	used := map[string]bool{}
	for _, r := range w.routes {
		if b, ok := backends.As[remote.Sandbox](r.store); ok {
			used[b.Info().Kind+":"+b.Report().Details["id"]] = true
		}
	}
	top := filepath.Join(w.config.State, "sandboxes")
	dirs, _ := os.ReadDir(top) // There is none if no route was ever a sandbox.
	for _, dir := range dirs {
		noted := filepath.Join(top, dir.Name())
		for _, name := range remote.Noted(noted) {
			if !used[name] {
				w.warnings = append(w.warnings, fmt.Sprintf(
					"an earlier mount left the sandbox %s, which may still be running: mount its route again, or end it at the provider and delete %s", name, noted))
			}
		}
	}
}

// remoteExecutor returns the executor of the route at prefix. The routes to copy in
// are read through the top of the stack, so that the policy holds.
func (w *Workspace) remoteExecutor(ctx context.Context, prefix string, copyIn []string) (backends.Executor, error) {
	store := w.prefixRoute(prefix).store
	b, ok := backends.As[remote.Sandbox](store)
	if !ok {
		if e, ok := backends.As[backends.Executor](store); ok && len(copyIn) == 0 {
			return e, nil
		}
		return nil, fmt.Errorf("the route %s is not a remote sandbox, so it cannot run commands", prefix)
	}
	for _, dir := range copyIn {
		if w.prefixRoute(dir).match == prefix {
			return nil, fmt.Errorf("%s is in the sandbox already: drop it from --exec-copy", dir)
		}
		if a, err := tree.Resolve(ctx, w.backend, path.Clean(dir)); err == nil {
			w.backend.Forget(a.ID, 1)
		} else {
			w.warnings = append(w.warnings, fmt.Sprintf("%s, which is to be copied into the sandbox, could not be read at the start: %v", dir, err))
		}
	}
	e, err := b.Executor(ctx, w.backend, copyIn...)
	return withoutInput{e}, err
}

// withoutInput lets a command run whose input is an idle pipe, as under ssh and in
// CI. Only one that is given data is left for the sandbox to refuse.
type withoutInput struct{ backends.Executor }

func (e withoutInput) Execute(ctx context.Context, c backends.Command) (int, error) {
	if c.Stdin == nil || c.Script == "" {
		return e.Executor.Execute(ctx, c)
	}
	const patience = 500 * time.Millisecond
	read := make(chan error, 1)
	go func(input io.Reader) {
		_, err := io.ReadFull(input, make([]byte, 1))
		read <- err
	}(c.Stdin)
	select {
	case err := <-read:
		if errors.Is(err, io.EOF) {
			c.Stdin = nil
		}
	case <-time.After(patience):
		c.Stdin = nil
		if c.Stderr != nil {
			_, _ = io.WriteString(c.Stderr, "deepmount: a remote sandbox takes no standard input, so the command runs without\n")
		}
	}
	return e.Executor.Execute(ctx, c)
}

// prefixRoute returns the route with the longest prefix of a directory.
func (w *Workspace) prefixRoute(dir string) (longest route) {
	for _, r := range w.routes {
		if strings.HasPrefix(path.Clean(dir)+"/", r.match) && len(r.match) > len(longest.match) {
			longest = r
		}
	}
	return longest
}
