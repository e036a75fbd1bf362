package history

import (
	"context"
	"path"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// An overlay hides what others add to a directory that it has removed, and shows that
// once the directory is made again. No comparison with the present can foresee it.

const addedWhileRemoved = "it was added behind the mount, and would show once its directory is back"

// joiner is an overlay.
type joiner interface {
	WouldJoin(ctx context.Context, dir backends.ID, name string) ([]string, error)
}

// checkRevealed adds a conflict for each path that the plan's new directories would bring
// into view. An undo leaves others' work alone, and so minds only those that it needs.
func (j *job) checkRevealed(ctx context.Context) error {
	made, planned := map[string]bool{}, map[string]bool{}
	for _, c := range j.plan.Changes {
		planned[c.Path] = true
		if c.New.Mode.IsDir() && !c.Old.Mode.IsDir() {
			made[c.Path] = true
		}
	}
	for dir := range made {
		rt, parent := j.routeAt(dir, true), path.Dir(dir)
		overlay, ok := backends.As[joiner](rt.store)
		if !ok || made[parent] || rt.match.IsRule() || dir == rt.dir() {
			continue
		}
		var found []string
		err := tree.Dir(rt.store, backends.Root, "/").At(ctx, rt.inStore(parent), func(n tree.Node) (err error) {
			if n.Mode.IsDir() {
				found, err = overlay.WouldJoin(ctx, n.ID, path.Base(dir))
			}
			return err
		})
		if err != nil {
			return err
		}
		for _, name := range found {
			p := tree.Join(parent, name)
			if made[path.Dir(p)] && (planned[p] || j.record.Kind != KindUndo) && !j.excluded(p) && j.readable(p) {
				j.conflict(p, addedWhileRemoved)
				j.revealed = append(j.revealed, p)
			}
		}
	}
	return nil
}

// applyWithRevealed is apply, and then the same for what that has brought into view.
func (j *job) applyWithRevealed(ctx context.Context) ([]Problem, error) {
	failed, err := j.apply(ctx)
	if err != nil || len(j.revealed) == 0 {
		return failed, err
	}
	if err := j.replan(ctx, j.revealed); err != nil {
		return failed, err
	}
	return j.apply(ctx) // whose plan has what failed, too
}
