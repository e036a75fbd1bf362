package overlay

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/merge"
)

// merge puts a three-way merge in the place of each change that needs one: to a file
// that has changed below too, and to a git repository. The caller releases the plan.
func (p *plan) merge(ctx context.Context, force bool) error {
	b := p.b
	var files []string
	for _, c := range p.Changes {
		mergeable := c.IsConflict() && c.Old.Mode.IsFile() && c.New.Mode.IsFile() && !p.revived[c.Path] && b.ownerOf(c.Path) == nil
		if mergeable && p.bases[c.Path].Mode.IsFile() && b.preImageStamp(ctx, c.Path) == p.bases[c.Path] {
			files = append(files, c.Path)
		}
	}
	if len(files)+len(b.repositories) == 0 {
		return nil
	}
	var err error
	p.preImages, err = b.openPreImages(ctx)
	if err != nil {
		return err
	}
	if force {
		p.strategy = merge.Theirs
	}
	for _, path := range files {
		if err := p.mergeFile(ctx, path); err != nil {
			return err
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(b.repositories)) {
		if err := p.mergeRepository(ctx, b.repositories[dir]); err != nil {
			return err
		}
	}
	return nil
}

func (p *plan) release() {
	for _, result := range p.merges {
		result.Release()
	}
	p.preImages.release()
}

func (p *plan) planMerge(ctx context.Context, base backends.Backend, top string, changed []string) (*merge.Result, error) {
	result, err := merge.Plan(ctx, merge.Request{
		Ours: p.b.lower, Theirs: locked{p.b}, Base: func(string) backends.Backend { return base },
		Changed: changed, Paths: []string{"/" + top}, Strategy: p.strategy, OurName: "the directory", TheirName: "agent",
		KeepReplaced: true, // no history can undo an apply
	})
	if err == nil {
		p.merges = append(p.merges, result)
	}
	return result, err
}

func (p *plan) mergeFile(ctx context.Context, path string) error {
	result, err := p.planMerge(ctx, p.preImages, path, []string{"/" + path})
	if err != nil || len(result.Conflicts) > 0 {
		return err
	}
	i := slices.IndexFunc(p.Changes, func(c tree.Change) bool { return c.Path == path })
	p.Changes = slices.Replace(p.Changes, i, i+1, p.adopt(result)...)
	p.lined[path] = true
	return nil
}

// adopt returns a merge's changes as the plan has them.
func (p *plan) adopt(result *merge.Result) []tree.Change {
	changes := slices.Clone(result.Plan.Changes)
	for i, c := range changes {
		changes[i].Path = c.Path[1:]
		p.mergedBy[c.Path[1:]] = result
		if slices.ContainsFunc(result.Settled, func(settled merge.Conflict) bool { return settled.Path == c.Path }) {
			changes[i].Err = tree.ErrConflict
		}
	}
	return changes
}

func (p *plan) mergeRepository(ctx context.Context, r *repository) error {
	b := p.b
	d, err := b.inPlace(ctx, r)
	if d == nil {
		return err
	}
	defer b.put(d)
	lower, err := b.below(ctx, d)
	shown := tree.Dir(locked{b}, d.id, r.dir)
	if lower == 0 || !merge.CanMergeGitDir(ctx, shown) || !merge.CanMergeGitDir(ctx, tree.Dir(b.lower, lower, "")) {
		return err // it is one side's or the other's, by the usual conflicts
	}
	var base backends.Backend = p.preImages
	if slices.ContainsFunc(slices.Collect(maps.Keys(p.revived)), r.owns) {
		base = memory.New(memory.Options{}) // with no base, no ref is moved or deleted
	}
	changes, err := b.compareState(ctx, r, base, locked{b})
	if err != nil {
		return err
	}
	changes = keepWorktrees(r, changes)
	p.Changes = slices.DeleteFunc(p.Changes, func(c tree.Change) bool {
		if r.owns(c.Path) && !r.isState(c.Path) {
			changes = append(changes, c)
		}
		return r.owns(c.Path)
	})
	changed := absolutePaths(changes)
	if idle, err := merge.SameGitState(ctx, base, locked{b}, changed); idle || err != nil {
		return err
	}
	result, err := p.planMerge(ctx, base, r.dir, changed)
	if err != nil {
		return err
	}
	p.Changes = append(p.Changes, p.adopt(result)...)
	for _, c := range result.Conflicts {
		conflict := modified(c.Path[1:])
		conflict.Err = tree.ErrConflict
		p.Changes = append(p.Changes, conflict)
	}
	for _, branch := range result.Branches {
		p.setAside[tree.Join(r.dir, branch.SavedAs)] = branch.Ref
	}
	for _, branch := range result.Replaced {
		p.replaced[tree.Join(r.dir, branch.SavedAs)] = branch.Ref
	}
	return nil
}

// keepWorktrees leaves out the removal of a linked worktree's records. Git prunes
// those of each worktree that it cannot see, and in a sandbox it sees none.
func keepWorktrees(r *repository, changes []tree.Change) []tree.Change {
	var removed []string
	for _, c := range changes {
		if name := r.nameOf(c.Path); c.New.Mode == 0 && tree.Within(name, "worktrees") && strings.Count(name, "/") <= 1 {
			removed = append(removed, c.Path)
		}
	}
	return slices.DeleteFunc(changes, func(c tree.Change) bool { return withinAny(c.Path, removed) })
}

func withinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return tree.Within(path, dir) })
}
