package mount

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt"
	"github.com/deepmount/deepmount/backends/overlay"
	"github.com/deepmount/deepmount/backends/policy"
	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
)

// ErrNotOverlay is wrapped by the error for a path that is in no overlay route.
var ErrNotOverlay = errors.New("not an overlay route")

func overlayKinds() []kind {
	upper := []string{"upper"}
	return []kind{{name: "overlay", example: "overlay:./repo", target: pathTarget, options: upper, pathOptions: upper, open: openOverlay}}
}

func openOverlay(_ context.Context, s spec.Spec, at site) (backends.Backend, error) {
	dir, err := state.Canonical(s.Target)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory: an overlay lies over one that exists", s.Target)
	}
	file := s.Options["upper"]
	if file == "" && at.state == "" {
		return nil, errors.New("outside a workspace, an overlay must name its layer: add ?upper=FILE")
	} else if file == "" {
		sum := sha256.Sum256([]byte(dir))
		file = filepath.Join(at.state, fmt.Sprintf("overlay-%x.db", sum[:6]))
	}
	file, err = state.Canonical(file)
	if err != nil {
		return nil, err
	}
	if tree.Within(file, dir) {
		return nil, fmt.Errorf("the layer %s would be inside %s, which is to stay untouched: name a file outside it with ?upper=FILE", file, dir)
	}
	if _, err := os.Stat(file); os.IsNotExist(err) && at.readOnly && at.state == "" {
		return nil, fmt.Errorf("the layer %s does not exist, and is to be read only: check the path", file)
	}
	upper, err := bolt.Open(file, bolt.Options{})
	if err != nil {
		return nil, fmt.Errorf("the overlay's layer (?upper=FILE names another): %w", err)
	}
	b, err := overlay.Open(dir, upper)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return b, nil
}

// ApplyOptions say what to do with an overlay route's pending changes.
type ApplyOptions struct {
	// Discard drops the changes, and leaves the directory as it is.
	Discard bool `json:"discard"`
	// Force also overwrites what has changed in the directory meanwhile.
	Force bool `json:"force"`
	// DryRun only lists the changes. It takes a path below the route, too.
	DryRun bool `json:"dry_run"`
}

// Applied is what [Workspace.Apply] did, or would do.
type Applied struct {
	Match string `json:"match"`
	// Dir is the directory under the overlay.
	Dir     string          `json:"dir"`
	Changes []PendingChange `json:"changes"`
}

// PendingChange is one difference between an overlay route and its directory.
type PendingChange struct {
	// Path is a workspace path.
	Path string `json:"path"`
	// Kind is "added", "modified" or "deleted".
	Kind  string `json:"kind"`
	IsDir bool   `json:"is_dir"`
	// Conflict is true if the entry has changed in the directory meanwhile.
	Conflict bool `json:"conflict"`
}

// overlayView is an overlay route, or a part of one.
type overlayView struct {
	route
	layer *overlay.Backend
	// top and part are the workspace paths of the route and of the part.
	top, part string
}

// overlayAt takes a route's MATCH, or a path in the workspace or in the mount.
func (w *Workspace) overlayAt(given string) (overlayView, error) {
	part, _ := tree.FromHost(w.config.Dir, path.Join("/", given))
	var found overlayView
	var all []string
	for _, r := range w.routes {
		layer, ok := backends.As[*overlay.Backend](r.store)
		if ok {
			all = append(all, r.match)
		}
		m, _ := spec.ParseMatch(r.match) // the router has taken it
		if top := path.Clean(r.match); m.IsRule() && r.match == given && ok {
			return overlayView{r, layer, "/", "/"}, nil
		} else if !m.IsRule() && tree.Within(part, top) && len(top) > len(found.top) {
			found = overlayView{r, layer, top, part}
		}
	}
	switch {
	case len(all) == 0:
		return found, fmt.Errorf("%s is %w, and this workspace has none: mount one with -r PREFIX=overlay:DIR", given, ErrNotOverlay)
	case found.layer == nil:
		return found, fmt.Errorf("%s is %w: name %s", given, ErrNotOverlay, strings.Join(all, " or "))
	}
	return found, nil
}

func (v overlayView) pending(ctx context.Context) ([]overlay.Change, error) {
	changes, err := v.layer.Pending(ctx)
	return slices.DeleteFunc(changes, func(c overlay.Change) bool { return !tree.Within(path.Join(v.top, c.Path), v.part) }), err
}

func (v overlayView) describe(changes []overlay.Change) Applied {
	result := Applied{Match: v.match, Dir: v.layer.Dir(), Changes: make([]PendingChange, len(changes))}
	for i, c := range changes {
		out := PendingChange{Path: path.Join(v.top, c.Path), Kind: "modified", IsDir: c.Old.IsDir() || c.New.IsDir(), Conflict: c.Conflict}
		if c.Old == 0 {
			out.Kind = "added"
		} else if c.New == 0 {
			out.Kind = "deleted"
		}
		result.Changes[i] = out
	}
	return result
}

// whileOpen runs f unless the workspace has ended, and keeps it from ending.
func (w *Workspace) whileOpen(f func() error) error {
	w.inUse.RLock()
	defer w.inUse.RUnlock()
	if w.ended() {
		return errors.New("the workspace has ended")
	}
	return f()
}

// Apply writes the pending changes of the overlay route at prefix to its
// directory. If some have conflicts it makes none, and returns them all with an
// error that wraps [overlay.ErrConflict]. After another failure, or a crash,
// calling it again does the rest.
func (w *Workspace) Apply(ctx context.Context, prefix string, opts ApplyOptions) (Applied, error) {
	v, err := w.overlayAt(prefix)
	switch {
	case err != nil:
		return Applied{}, err
	case opts.Discard && opts.Force:
		return Applied{}, backends.Errorf(syscall.EINVAL, "discarding overwrites nothing, so it cannot be forced")
	case opts.DryRun:
	case v.part != v.top:
		return Applied{}, backends.Errorf(syscall.EINVAL, "%s is only part of a route, whose changes go together: name %s", prefix, v.match)
	case v.store.Info().ReadOnly:
		return Applied{}, backends.Errorf(syscall.EROFS, "route %s is read-only: mount it for writing first", v.match)
	}
	var changes []overlay.Change
	err = w.whileOpen(func() (err error) {
		if opts.DryRun {
			changes, err = v.pending(ctx)
			return err
		}
		if opts.Discard {
			changes, _ = v.pending(ctx) // a layer too damaged to list can still be dropped
			err = v.layer.Discard(ctx)
		} else {
			changes, err = v.layer.Apply(ctx, opts.Force)
		}
		if w.fuse != nil {
			w.fuse.Settle(ctx)
		}
		return err
	})
	if err == nil && !opts.DryRun {
		w.log.Info("emptied an overlay", "route", v.match, "changes", len(changes), "discarded", opts.Discard)
	}
	return v.describe(changes), err
}

// WritePending writes an overlay's pending changes at and below a workspace path
// as a patch for git apply. With brief, binary files are only said to differ.
func (w *Workspace) WritePending(ctx context.Context, out io.Writer, at string, brief bool) error {
	v, err := w.overlayAt(at)
	if err != nil {
		return err
	}
	var changes []overlay.Change
	err = w.whileOpen(func() (err error) {
		changes, err = v.pending(ctx)
		return err
	})
	// Nothing is held while out is written to, which may be a pager.
	for i := 0; err == nil && i < len(changes); i++ {
		var text bytes.Buffer
		if name := path.Join(v.top, changes[i].Path); w.policy.Allows(policy.Read, name) {
			err = w.whileOpen(func() error { return v.layer.Diff(ctx, &text, changes[i], name, brief) })
		} else {
			err = patch.Note(&text, name, "the policy denies reading it")
		}
		if err == nil && text.Len() > 0 {
			_, err = out.Write(text.Bytes())
		}
	}
	return err
}
