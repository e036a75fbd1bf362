package overlay

import (
	"context"
	"path"
	"regexp"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/merge"
)

// A working file in the layer rests on the commit that was checked out when it was
// copied up. Committed on a later HEAD, it would take back what was done to it since.
// So a change to a working file takes the snapshot too, and keeps it from catching up
// with a commit that changes the same file.

// UseRepository says that b lies over a linked worktree, and repository over its git
// directory. It is called before either is used.
func (b *Backend) UseRepository(repository *Backend) {
	b.mu.Lock()
	b.gitLayer = repository
	b.mu.Unlock()
	repository.mu.Lock()
	defer repository.mu.Unlock()
	repository.workLayer = b
	if r := repository.repositories[""]; r != nil {
		_ = repository.catchUp(context.Background(), r) // it is only left as it is
	}
}

// snapshotCheckout ensures a snapshot of the repository that is checked out in d, and
// reports whether there is one.
func (b *Backend) snapshotCheckout(ctx context.Context, d *node) (bool, error) {
	if d == b.root && b.gitLayer != nil {
		b.gitLayer.admit(ctx)
		defer b.gitLayer.mu.Unlock()
		if b.gitLayer.repositories[""] != nil {
			return true, nil
		}
		return true, b.gitLayer.ensureSnapshot(ctx, b.gitLayer.root)
	}
	dir := tree.Join(d.source, ".git")
	if b.repositories[dir] != nil {
		return true, nil
	}
	if target := b.readSetting(ctx, dir, gitDirLine); target != "" { // a submodule
		dir = path.Join(d.source, target)
		if path.IsAbs(target) || strings.HasPrefix(dir, "..") {
			return false, nil
		}
	}
	gitDir, _ := b.inPlace(ctx, &repository{dir: dir}) // what cannot be read is no use to git either
	defer b.put(gitDir)
	if gitDir == nil || b.repositories[dir] != nil || !b.needsSnapshot(ctx, gitDir) {
		return gitDir != nil, nil
	}
	return true, b.takeSnapshot(ctx, gitDir)
}

var (
	gitDirLine   = regexp.MustCompile(`^gitdir: (.+)`)
	worktreeLine = regexp.MustCompile(`(?m)^\s*worktree = (.+)`)
)

// readSetting returns what a pattern captures in a file below, or "".
func (b *Backend) readSetting(ctx context.Context, file string, line *regexp.Regexp) string {
	n, _ := tree.Open(ctx, b.lower, file)
	defer n.Release()
	text, _ := n.Content(ctx, maxPreImage)
	if match := line.FindSubmatch(text); match != nil {
		return strings.TrimSpace(string(match[1]))
	}
	return ""
}

// checkout is a repository's working files, in one layer or another.
type checkout struct {
	layer *Backend
	// top is their directory, and index its path in the repository's layer.
	top, index string
}

// checkoutOf returns no layer for a bare repository. The caller holds the work layer's mu too.
func (b *Backend) checkoutOf(ctx context.Context, r *repository) checkout {
	index := tree.Join(r.dir, "index")
	switch parent, name := tree.Split(r.dir); {
	case r.dir == "" && b.workLayer != nil:
		if own := b.workLayer.readSetting(ctx, ".git", gitDirLine); path.Base(path.Dir(own)) == "worktrees" {
			index = path.Join("worktrees", path.Base(own), "index")
		}
		return checkout{b.workLayer, "", index}
	case name == ".git":
		return checkout{b, parent, index}
	}
	if top := b.readSetting(ctx, tree.Join(r.dir, "config"), worktreeLine); top != "" {
		return checkout{b, path.Join("/", r.dir, top)[1:], index}
	}
	return checkout{}
}

// followFiles makes the working files show what has been staged or committed below
// since the snapshot, unless the layer has changed one of those. It reports which.
func (b *Backend) followFiles(ctx context.Context, r *repository, base backends.Backend) (bool, error) {
	c := b.checkoutOf(ctx, r)
	if c.layer == nil || c.layer.root.upper == 0 {
		return true, nil
	}
	changed, readable, err := merge.IndexChanges(ctx, base, b.lower, "/"+c.index)
	if !readable || err != nil {
		return false, err
	}
	var touched []string
	for name := range changed {
		at := tree.Join(c.top, name)
		switch how, err := c.layer.coverOf(ctx, at); {
		case how == changedCover || err != nil:
			return false, err
		case how == touchedCover:
			touched = append(touched, at)
		}
	}
	for _, at := range touched {
		if err := c.layer.dropTouched(ctx, at); err != nil {
			return false, err
		}
	}
	return true, nil
}

// cover is what the layer does to a file below.
type cover uint8

const (
	noCover      cover = iota // it shows as it is
	touchedCover              // the layer has an unchanged copy of what it was
	changedCover
)

func (b *Backend) coverOf(ctx context.Context, at string) (cover, error) {
	var sides [3]tree.Node
	for i, side := range []struct {
		store backends.Backend
		path  string
	}{{locked{b}, at}, {b.lower, at}, {bare{b.upper}, preImagePath(at)}} {
		var err error
		sides[i], err = tree.Open(ctx, side.store, side.path)
		if err != nil {
			return noCover, err
		}
		defer sides[i].Release()
	}
	shown, below, saved := sides[0], sides[1], sides[2]
	if shown.Exists() && b.byID[shown.ID].upper == 0 || shown.Mode.IsDir() && below.Mode.IsDir() {
		return noCover, nil
	}
	if same, err := tree.Same(ctx, shown, below, 0); same || err != nil {
		return noCover, err
	}
	if same, err := tree.Same(ctx, shown, saved, tree.Xattrs); !same || !shown.Mode.IsFile() {
		return changedCover, err
	}
	if d := b.byID[shown.ID].links[0].parent; !d.merges || tree.Join(d.source, shown.Name()) != at {
		return changedCover, nil // it has been moved
	}
	return touchedCover, nil
}

func (b *Backend) dropTouched(ctx context.Context, at string) error {
	parent, name := tree.Split(at)
	dir, err := tree.Open(ctx, locked{b}, parent)
	if err != nil {
		return err
	}
	defer dir.Release()
	err = b.dropWhiteouts(ctx, func(path string) bool { return path == at })
	if err == nil {
		err = b.dropEntry(ctx, link{b.byID[dir.ID], name})
	}
	if err != nil {
		return err
	}
	b.announce([]tree.Change{modified(at)})
	return b.dropPreImage(ctx, at)
}
