package overlay

import (
	"context"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/internal/tree"
)

// Choice is a part of the pending changes. The zero value is all of them.
type Choice struct {
	// Paths, if there are any, limit it to what is at and below them.
	Paths []string
	// Hold, if set, returns a reason to leave a change pending, or "". It must not
	// call the overlay, but may read shown, which is the same tree.
	Hold func(shown backends.Backend, c Change) string
	// Force also overwrites what has changed in the directory, and DryRun changes nothing.
	Force, DryRun bool
	// TypesOnly speeds up a dry run: a file in a new directory comes without its permissions.
	TypesOnly bool
}

func (c Choice) covers(path string) bool { return len(c.Paths) == 0 || withinAny(path, c.Paths) }

// choose sorts the changes into those to make and those that stay pending.
func (p *plan) choose(ctx context.Context, choice Choice) error {
	all := p.Changes
	for _, path := range choice.Paths {
		if r := p.b.ownerOf(path); r != nil && !choice.covers(r.dir) && !choice.DryRun {
			return backends.Errorf(syscall.EINVAL, "%s is only part of a git repository's commits, refs and index, which go together: name the whole git directory", path)
		}
	}
	if len(choice.Paths) > 0 {
		p.Plan = p.Only(choice.Paths...)
	}
	p.listed = make([]Change, len(p.Changes))
	for i, c := range p.Changes {
		var err error
		p.listed[i], err = p.describe(ctx, c)
		if err != nil {
			return err
		}
		if choice.Hold != nil {
			p.listed[i].Held = choice.Hold(locked{p.b}, p.listed[i])
		}
	}
	p.holdDependents()
	var chosen []tree.Change
	for _, c := range all {
		p.left[c.Path]++
	}
	for i, c := range p.Changes {
		if p.listed[i].Held == "" {
			chosen = append(chosen, c)
			p.left[c.Path]--
			p.taken[c.Path] = true
		}
	}
	p.Changes = chosen
	return nil
}

// holdDependents holds each change that cannot be made without one that is held.
func (p *plan) holdDependents() {
	// These have the reason, by a path that has to stay, that is not made, and by repository.
	stays, missing, repositories := map[string]string{}, map[string]string{}, map[*repository]string{}
	for _, c := range p.listed {
		if c.Held == "" {
			continue
		}
		reason := "it goes with " + patch.Quote(c.Path)
		if r := p.b.ownerOf(c.Path); r != nil {
			repositories[r] = reason
		}
		if c.Old == 0 || c.New == 0 {
			missing[c.Path] = reason
		}
		for dir := range tree.Above(c.Path) {
			if c.New == 0 {
				stays[dir] = reason
			}
		}
	}
	if len(stays)+len(missing)+len(repositories) == 0 {
		return
	}
	for i := range p.listed {
		c := &p.listed[i]
		reasons := []string{c.Held, repositories[p.b.ownerOf(c.Path)]}
		if c.New == 0 {
			reasons = append(reasons, stays[c.Path], missing[c.Path])
		} else if c.Old == 0 {
			parent, _ := tree.Split(c.Path)
			reasons = append(reasons, missing[c.Path], missing[parent])
		}
		if first := slices.IndexFunc(reasons, func(reason string) bool { return reason != "" }); first > 0 {
			c.Held = reasons[first]
			missing[c.Path] = c.Held // for what takes its place, or is in it, which comes later
		}
	}
}

func (p *plan) describe(ctx context.Context, c tree.Change) (Change, error) {
	out := Change{
		Path: c.Path, Old: c.Old.Mode, New: c.New.Mode, Conflict: c.IsConflict(),
		Merged: p.lined[c.Path], SetAside: p.setAside[c.Path], Replaced: p.replaced[c.Path],
	}
	result := p.mergedBy[c.Path]
	if r := p.b.ownerOf(c.Path); result == nil || !c.New.Mode.IsFile() || r != nil && !r.isState(c.Path) {
		return out, nil
	}
	merged, err := load(ctx, result.Source, c.Path, c.New.Mode)
	out.merged = &merged
	if err == syscall.EFBIG { //nolint:errorlint // never wrapped
		out.merged, err = nil, nil
	}
	return out, err
}

// settled reports whether the layer has nothing more to give at a path.
func (p *plan) settled(choice Choice, path string) bool {
	return (choice.covers(path) || p.taken[path]) && p.left[path] == 0
}

// leavesAny reports whether a change stays pending at a path that matches.
func (p *plan) leavesAny(matches func(path string) bool) bool {
	for path, count := range p.left {
		if count > 0 && matches(path) {
			return true
		}
	}
	return false
}
