package tree

import (
	"context"
	"errors"
	"io/fs"
	"slices"
)

// Comparison finds the differences between two trees. Any of its functions may
// be nil. They let a caller who knows where to look pay only for what changed.
// An entry that vanishes meanwhile is absent, as it is for a [Walker].
type Comparison struct {
	Aspects Aspects
	// Names returns the names in which two directories may differ, in any order
	// and maybe twice. By default they are [AllNames].
	Names func(have, want Node) ([]string, error)
	// Skip leaves a path alone, with all below it. One side may be absent.
	Skip func(have, want Node) bool
	// Same takes the place of [Same], for a caller who can tell without reading.
	Same func(have, want Node) (bool, error)
	// Failed is told of a path that could not be compared. If it returns nil,
	// the path is left out, with all below it. By default the comparison ends.
	Failed func(path string, err error) error
}

// Plan returns the changes that make have what want is. Both have one path.
func (c Comparison) Plan(ctx context.Context, have, want Node) (Plan, error) {
	p := planner{c, Plan{Aspects: c.Aspects, Placed: map[uint64]string{}}}
	err := p.compare(ctx, have, want)
	return p.plan, err
}

// AllNames returns the entries of whichever sides are directories.
func AllNames(ctx context.Context, sides ...Node) ([]string, error) {
	var names []string
	for _, side := range sides {
		entries, err := side.Entries(ctx)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			names = append(names, e.Name)
		}
	}
	return names, nil
}

type planner struct {
	Comparison
	plan Plan
}

func (p *planner) compare(ctx context.Context, have, want Node) error {
	if ctx.Err() != nil || !have.Exists() && !want.Exists() || p.Skip != nil && p.Skip(have, want) {
		return ctx.Err()
	}
	if !have.Exists() || !want.Exists() || have.Mode.IsDir() == want.Mode.IsDir() {
		return p.compareAlike(ctx, have, want)
	}
	if err := p.compareAlike(ctx, have, Node{Backend: want.Backend, Path: want.Path}); err != nil {
		return err
	}
	return p.compareAlike(ctx, Node{Backend: have.Backend, Path: have.Path}, want)
}

// compareAlike takes two directories, two other nodes, or one node alone.
func (p *planner) compareAlike(ctx context.Context, have, want Node) error {
	same, sameErr := p.same(ctx, have, want)
	names, namesErr := p.names(ctx, have, want)
	if err := errors.Join(sameErr, namesErr); err != nil {
		return p.fail(ctx, have.Path, err)
	}
	change := Change{Path: have.Path, Old: have.Attr, New: want.Attr}
	change.Old.ID, change.New.ID = 0, 0
	switch {
	case !same && want.Exists():
		p.plan.Changes = append(p.plan.Changes, change)
	case same && change.hasOtherNames():
		p.plan.Placed[want.Ino] = want.Path
	}
	for _, name := range names {
		if err := p.compareEntry(ctx, have, want, name); err != nil {
			return err
		}
	}
	if !want.Exists() {
		p.plan.Changes = append(p.plan.Changes, change)
	}
	return nil
}

func (p *planner) compareEntry(ctx context.Context, haveDir, wantDir Node, name string) error {
	have, haveErr := haveDir.Child(ctx, name)
	defer have.Release()
	want, wantErr := wantDir.Child(ctx, name)
	defer want.Release()
	if err := errors.Join(haveErr, wantErr); err != nil {
		return p.fail(ctx, have.Path, err)
	}
	return p.compare(ctx, have, want)
}

func (p *planner) same(ctx context.Context, have, want Node) (bool, error) {
	if p.Same != nil && have.Exists() && want.Exists() {
		return p.Same(have, want)
	}
	return Same(ctx, have, want, p.Aspects)
}

func (p *planner) names(ctx context.Context, have, want Node) (names []string, err error) {
	switch {
	case !have.Mode.IsDir() && !want.Mode.IsDir():
	case p.Names != nil:
		names, err = p.Names(have, want)
	default:
		names, err = AllNames(ctx, have, want)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), IsTemp), err
}

func (p *planner) fail(ctx context.Context, path string, err error) error {
	if p.Failed == nil || ctx.Err() != nil {
		return &fs.PathError{Op: "comparing", Path: path, Err: err}
	}
	return p.Failed(path, err)
}
