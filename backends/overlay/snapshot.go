package overlay

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/merge"
)

// A git directory's HEAD, index, refs and logs, its state, make sense only together:
// a commit from an old index on a new HEAD takes back what lies between them. So the
// first change in a repository copies up all its state, as a snapshot, and no more
// of it shows from below. Objects, hooks and config are entries like any other.
//
// A snapshot's record is written first and marked whole last, and the mark is the first
// thing to go. The next Open drops a snapshot that is not whole.

const (
	snapshotTries = 40
	gitPause      = 50 * time.Millisecond
	// gitQuiet is how long after its last change a repository with a lock file is
	// taken to be waiting, as for an editor, and not half way through a commit.
	gitQuiet = 300 * time.Millisecond
)

// repository is a git directory of which the layer has a snapshot.
type repository struct {
	dir string // below
	// behind is true once the state below has changed since the snapshot.
	behind bool
	// watched are the directories of the state below, which are referenced for their news.
	watched []backends.ID
}

// ctimes are those of a copy as it was made, and of its original.
type ctimes struct{ copied, original time.Time }

type snapshotRecord struct {
	Dir   []byte `json:"dir"`
	Whole bool   `json:"whole"`
}

// nameOf returns a path as it is from the git directory, or "" if it is not in there.
func (r *repository) nameOf(path string) string {
	if !tree.Within(path, r.dir) {
		return ""
	}
	return strings.TrimPrefix(path[len(r.dir):], "/")
}

func (r *repository) isState(path string) bool { return merge.IsGitState(r.nameOf(path)) }

// owns reports whether a path goes with the snapshot, and is not applied by itself.
func (r *repository) owns(path string) bool {
	name := r.nameOf(path)
	return merge.IsGitState(name) || tree.Within(name, "objects") || name == "info/refs"
}

func isLock(path string) bool { return strings.HasSuffix(path, ".lock") }

// ownerOf returns the repository that owns a path below, or nil.
func (b *Backend) ownerOf(path string) *repository {
	for _, r := range b.repositories {
		if r.owns(path) {
			return r
		}
	}
	return nil
}

// frozen reports whether a snapshot stands in for the entry below a name.
func (b *Backend) frozen(at link) bool {
	for _, r := range b.repositories {
		if tree.Within(at.parent.source, r.dir) && r.isState(at.source()) {
			return true
		}
	}
	return false
}

// ensureSnapshot comes before each change to n, or to its entries.
func (b *Backend) ensureSnapshot(ctx context.Context, n *node) error {
	for b.dir != "" {
		if r := b.repositories[n.source]; r != nil && n.merges {
			if r.behind { // the change may leave nothing of its own in the snapshot
				b.stale.Add(r)
			}
			return nil
		}
		if n.merges && !n.plain {
			if b.needsSnapshot(ctx, n) {
				return b.takeSnapshot(ctx, n)
			}
			if found, err := b.snapshotCheckout(ctx, n); found {
				return err
			}
			n.plain = !strings.HasSuffix(n.source, ".git") // which may be one soon
		}
		if len(n.links) == 0 {
			break
		}
		n = n.links[0].parent
	}
	return nil
}

// needsSnapshot is false of a git directory that the layer has changed without one,
// as 0.1.0 did.
func (b *Backend) needsSnapshot(ctx context.Context, d *node) bool {
	lower, _ := b.below(ctx, d)
	if lower == 0 || !merge.IsGitDir(ctx, tree.Dir(b.lower, lower, "")) {
		return false
	}
	if d.upper == 0 {
		return true
	}
	whiteouts, _ := b.whiteoutsOf(ctx, d)
	defer whiteouts.Release()
	names, err := tree.AllNames(ctx, tree.Dir(b.upper, d.upper, ""), whiteouts)
	return err == nil && !slices.ContainsFunc(names, (&repository{}).owns)
}

func (b *Backend) takeSnapshot(ctx context.Context, d *node) error {
	if err := b.copyNode(ctx, d, holding); err != nil {
		return err
	}
	r := &repository{dir: d.source}
	for range snapshotTries {
		before, err := b.readState(ctx, r)
		if err != nil {
			return err
		}
		if before.lock != "" && time.Since(before.changed).Abs() < gitQuiet {
			time.Sleep(gitPause)
			continue
		}
		copyErr := b.copyState(ctx, r, d)
		after, err := b.readState(ctx, r)
		moved := err == nil && !maps.Equal(before.stamps, after.stamps)
		err = errors.Join(err, copyErr)
		if err == nil && !moved {
			err = b.recordSnapshot(ctx, r, true)
		}
		if err == nil && !moved {
			b.repositories[r.dir] = r
			b.stale.Add(r) // to watch it
			return nil
		}
		if dropErr := b.dropSnapshot(ctx, r, d); dropErr != nil || !moved {
			return errors.Join(err, dropErr)
		}
	}
	return backends.Errorf(syscall.EBUSY, "the git repository %s keeps changing in the directory", r.dir)
}

// gitState is the state below, at one time.
type gitState struct {
	stamps  map[string]tree.Stamp // of all but the locks
	lock    string                // the path of any lock file
	changed time.Time
}

func (b *Backend) readState(ctx context.Context, r *repository) (gitState, error) {
	state := gitState{stamps: map[string]tree.Stamp{}}
	err := b.walkState(ctx, r, func(n tree.Node) error {
		if isLock(n.Path) {
			state.lock = n.Path
		} else {
			state.stamps[n.Path] = tree.StampOf(n.Attr)
		}
		if n.Mtime.After(state.changed) {
			state.changed = n.Mtime
		}
		return nil
	})
	return state, err
}

// walkState visits a git directory below, and its state.
func (b *Backend) walkState(ctx context.Context, r *repository, visit func(tree.Node) error) error {
	top, err := tree.Open(ctx, b.lower, r.dir)
	if err != nil {
		return err
	}
	defer top.Release()
	isState := func(dir tree.Node, e backends.Entry) bool { return r.isState(tree.Join(dir.Path, e.Name)) }
	return tree.Walker{Select: isState, Enter: visit}.Walk(ctx, top)
}

// copyState copies the state twice: to be changed, and as the base to merge it by.
func (b *Backend) copyState(ctx context.Context, r *repository, d *node) error {
	if err := b.recordSnapshot(ctx, r, false); err != nil {
		return err
	}
	return tree.Walker{
		Select: func(dir tree.Node, e backends.Entry) bool {
			return r.isState(tree.Join(dir.Path, e.Name)) && !isLock(e.Name)
		},
		Enter: func(entry tree.Node) error {
			n := b.byID[entry.ID]
			if n == d {
				return nil
			}
			if err := b.savePreImage(ctx, n.lower, entry.Path); err != nil {
				return err
			}
			if err := b.copyNode(ctx, n, holding); err != nil {
				return err
			}
			copied, err := b.upper.Stat(ctx, n.upper)
			b.snapshotted[copied.Ino] = ctimes{copied.Ctime, entry.Ctime}
			return err
		},
	}.Walk(ctx, tree.Dir(locked{b}, d.id, r.dir))
}

func (b *Backend) recordSnapshot(ctx context.Context, r *repository, whole bool) error {
	dir, err := b.ensureDir(ctx, b.layer.top, snapshotsName)
	if err != nil {
		return err
	}
	defer forget(b.upper, dir)
	return b.putRecord(ctx, dir, bucketName(r.dir), snapshotRecord{[]byte(r.dir), whole})
}

// dropSnapshot makes d show the state and the objects below again. d is nil if the
// git directory has been moved or deleted.
func (b *Backend) dropSnapshot(ctx context.Context, r *repository, d *node) error {
	if err := b.recordSnapshot(ctx, r, false); err != nil {
		return err
	}
	delete(b.repositories, r.dir)
	if len(b.repositories) == 0 {
		clear(b.snapshotted)
	}
	forget(b.lower, r.watched...)
	r.watched = nil
	if err := b.dropWhiteouts(ctx, r.owns); err != nil {
		return err
	}
	saved, err := tree.Open(ctx, b.upper, preImagePath(r.dir))
	if err != nil {
		return err
	}
	defer saved.Release()
	sides := []tree.Node{saved}
	if d != nil && d.upper != 0 {
		sides = append(sides, tree.Dir(b.upper, d.upper, ""))
	}
	names, err := tree.AllNames(ctx, sides...)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		path := tree.Join(r.dir, name)
		if err == nil && r.owns(path) && len(sides) > 1 {
			err = b.dropEntry(ctx, link{d, name})
		}
		if err == nil && r.owns(path) {
			err = b.dropPreImage(ctx, path)
		}
	}
	if err != nil {
		return err
	}
	records, err := b.ensureDir(ctx, b.layer.top, snapshotsName)
	if err != nil {
		return err
	}
	defer forget(b.upper, records)
	return b.upper.Unlink(ctx, records, bucketName(r.dir))
}

// inPlace references a repository's node, unless it has been moved or deleted.
func (b *Backend) inPlace(ctx context.Context, r *repository) (*node, error) {
	shown, err := tree.Open(ctx, locked{b}, r.dir)
	d := b.byID[shown.ID]
	if d != nil && d.merges && d.source == r.dir {
		return d, nil
	}
	b.put(d)
	return nil, err
}

// loadSnapshots takes up those of an earlier Open.
func (b *Backend) loadSnapshots(ctx context.Context) error {
	records, err := readRecords[snapshotRecord](ctx, b, layerName+"/"+snapshotsName)
	if err != nil {
		return err
	}
	for _, record := range records {
		r := &repository{dir: string(record.Dir)}
		if record.Whole {
			b.repositories[r.dir] = r
			if r.dir != "" { // else its working files may be yet to come, with UseRepository
				_ = b.catchUp(ctx, r) // it is only left as it is
			} else {
				_ = b.lookForCommits(ctx, r)
			}
			continue
		}
		d, err := b.inPlace(ctx, r)
		if err == nil {
			err = b.dropSnapshot(ctx, r, d)
		}
		b.put(d)
		if err != nil {
			return err
		}
	}
	return nil
}
