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
	"github.com/deepmount/deepmount/internal/host/project"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/review"
)

// ErrNotOverlay is wrapped by the error for a path that is in no overlay route.
var ErrNotOverlay = errors.New("not an overlay route")

func overlayKinds() []kind {
	return []kind{{name: "overlay", example: "overlay:./repo", target: pathTarget, options: []string{"upper", "touch"}, pathOptions: []string{"upper"}, open: openOverlay}}
}

func openOverlay(_ context.Context, s spec.Spec, at site) (backends.Backend, error) {
	dir, err := state.Canonical(s.Target)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory: an overlay lies over one that exists", s.Target)
	}
	touch, err := s.Bool("touch")
	if err != nil {
		return nil, err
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
	if touch {
		b.TouchOnApply()
	}
	return b, nil
}

// overlayView is an overlay route, or some parts of one.
type overlayView struct {
	route
	layer *overlay.Backend
	// top is the route's workspace path, and paths are the parts, from there.
	top   string
	paths []string
}

// name returns the path by which users know one in the route.
func (v *overlayView) name(at string) string {
	if v.top == review.GitRoute {
		return path.Join("/.git", at)
	}
	return path.Join(v.top, at)
}

func (v *overlayView) workspacePaths() (paths []string) {
	for _, at := range v.paths {
		paths = append(paths, path.Join(v.top, at))
	}
	return paths
}

// overlaysAt returns one view for each route that some paths are in. The repository
// of a linked worktree at the root counts as its .git.
func (w *Workspace) overlaysAt(given []string) (views []*overlayView, err error) {
	given = slices.Clone(given)
	if slices.ContainsFunc(w.routes, func(r route) bool { return r.match == review.GitRoute+"/" }) {
		for _, at := range given {
			if part, _ := tree.FromHost(w.config.Dir, path.Join("/", at)); part == "/" || tree.Within(part, "/.git") {
				given = append(given, review.GitRoute+strings.TrimPrefix(part, "/.git"))
			}
		}
	}
	for _, at := range given {
		v, err := w.overlayAt(at)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(views, func(other *overlayView) bool { return other.match == v.match }); i >= 0 {
			views[i].paths = append(views[i].paths, v.paths...)
		} else {
			views = append(views, &v)
		}
	}
	if len(views) == 0 {
		return nil, backends.Errorf(syscall.EINVAL, "no path is given: name an overlay route, or paths in one")
	}
	return views, nil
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
			return overlayView{r, layer, "/", []string{""}}, nil
		} else if !m.IsRule() && tree.Within(part, top) && len(top) > len(found.top) {
			found = overlayView{r, layer, top, []string{strings.TrimPrefix(part[len(top):], "/")}}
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

// whileOpen runs f unless the workspace has ended, and keeps it from ending.
func (w *Workspace) whileOpen(f func() error) error {
	w.inUse.RLock()
	defer w.inUse.RUnlock()
	if w.ended() {
		return errors.New("the workspace has ended")
	}
	return f()
}

// WritePending writes an overlay's pending changes at and below a workspace path as a
// patch for git apply, with a line for each git directory. With brief, binary files
// are only said to differ.
func (w *Workspace) WritePending(ctx context.Context, out io.Writer, at string, brief bool) error {
	views, err := w.overlaysAt([]string{at})
	if err != nil {
		return err
	}
	return review.Filtered(ctx, out, func(filter *review.Filter) error {
		for _, v := range views {
			if err := w.writePending(ctx, filter, v, brief); err != nil {
				return err
			}
		}
		return nil
	})
}

func (w *Workspace) writePending(ctx context.Context, out *review.Filter, v *overlayView, brief bool) error {
	risks, reasons := project.NewRisks(v.layer.Dir()), map[string]string{}
	noteRisk := func(shown backends.Backend, c overlay.Change) string {
		if risk := risks.Of(ctx, shown, c.Path, c.Old, c.New); risk.Reason != "" {
			reasons[c.Path] = risk.Reason
		} else if c.Replaced != "" {
			reasons[c.Path] = "it keeps what " + patch.Quote(c.Replaced) + " was, which is rewritten or deleted"
		}
		return ""
	}
	var changes []overlay.Change
	err := w.whileOpen(func() (err error) {
		changes, err = v.layer.ApplyChoice(ctx, overlay.Choice{Paths: v.paths, Hold: noteRisk, DryRun: true, TypesOnly: true})
		return err
	})
	// Nothing is held while out is written to, which may be a pager.
	for i := 0; err == nil && i < len(changes); i++ {
		c, name := changes[i], v.name(changes[i].Path)
		if reason := reasons[c.Path]; reason != "" {
			err = out.Warn(name, reason)
		}
		if c.Old.IsDir() != c.New.IsDir() || err != nil { // a patch has no directories
			continue
		}
		var text bytes.Buffer
		switch omitted := out.Omit(name); {
		case omitted:
			continue
		case w.policy.Allows(policy.Read, path.Join(v.top, c.Path)):
			if c.Conflict {
				_ = patch.Note(&text, name, "conflict: it undoes a change in the directory") // a buffer takes all
			}
			err = w.whileOpen(func() error { return v.layer.Diff(ctx, &text, c, name, brief) })
		default:
			err = patch.Note(&text, name, "the policy denies reading it")
		}
		if err == nil {
			_, err = out.Write(text.Bytes())
		}
	}
	return err
}

// warnOfWorktree notes a route whose repository is outside it.
func (w *Workspace) warnOfWorktree(match, dir string) {
	gitDir := project.LinkedGitDir(dir)
	shown := slices.ContainsFunc(w.config.Routes, func(r Route) bool { return r.Match == review.GitRoute+"/" })
	if gitDir != "" && !shown {
		w.warnings = append(w.warnings, fmt.Sprintf("route %s is a linked worktree or a submodule, whose repository %s is outside it: git fails there in a sandbox, "+
			"and elsewhere changes that repository directly. Use `deepmount run` in %s, or mount a clone", match, gitDir, dir))
	}
}

// joinWorktree tells the overlay of a linked worktree at the root where its repository is.
func (w *Workspace) joinWorktree() {
	layers := map[string]*overlay.Backend{}
	for _, r := range w.routes {
		layers[r.match], _ = backends.As[*overlay.Backend](r.store)
	}
	if work, git := layers["/"], layers[review.GitRoute+"/"]; work != nil && git != nil && project.LinkedGitDir(work.Dir()) == git.Dir() {
		work.UseRepository(git)
	}
}
