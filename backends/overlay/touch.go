package overlay

import (
	"context"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/review"
)

// TouchOnApply has Apply give each file the present time, as git checkout does, unless
// git ignores it. With the time of its edit, make and cargo would take for fresh what
// has been built in the directory since.
func (b *Backend) TouchOnApply() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.touches = true
}

// touchSources sets the times in the layer, from which they are copied.
func (b *Backend) touchSources(ctx context.Context, changes []tree.Change) error {
	if !b.touches {
		return nil
	}
	now, ignored := time.Now(), review.NewIgnored(ctx, locked{b})
	for _, c := range changes {
		if path := "/" + c.Path; !c.New.Mode.IsFile() || review.GitDir(path) != "" || ignored.From(path, false) != "" {
			continue
		}
		err := tree.Dir(b.upper, b.root.upper, "").At(ctx, c.Path, func(n tree.Node) error {
			_, err := b.upper.SetAttr(ctx, n.ID, backends.Update{Mtime: &now})
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
