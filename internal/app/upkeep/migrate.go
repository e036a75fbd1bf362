package upkeep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

const (
	tempPrefix = backends.TempPrefix + "migrate-"
	// unfinished is private, writable, and a mode that no directory has by design.
	unfinished backends.Mode = 0o1700

	// So many files or bytes share one sync.
	batchFiles = 256
	batchBytes = 64 << 20
)

// Migrated is what a run did. Copied and Present count all names but directories'.
type Migrated struct {
	Copied      int64 `json:"copied"`
	Present     int64 `json:"present"`
	Directories int64 `json:"directories"`
	Bytes       int64 `json:"bytes"`
	// Failed names what was not copied, and Lost what was copied in part.
	Failed   []Problem `json:"failed"`
	Lost     []Loss    `json:"lost"`
	Warnings []string  `json:"warnings"`
}

// Migrate copies all of from into to, and calls progress with the result so far as
// it goes. An error means that it stopped early; a later run goes on from there.
//
// It keeps no journal, as the target itself shows how far a run got. A file is
// copied under a temporary name, synced, read back and only then renamed, so a
// file that has its name is whole. A directory has the mode [unfinished] until
// all of it is there. Whatever else the target holds is never changed. That order,
// in which hundreds of files share a sync, is why it applies no [tree.Plan].
func Migrate(ctx context.Context, from, to backends.Backend, progress func(Migrated)) (Migrated, error) {
	m := &migration{from: from, to: to, progress: progress, links: map[uint64]*linked{}}
	m.Failed, m.Lost = []Problem{}, []Loss{}
	err := m.note(ctx, "/", m.copyEntries(ctx, tree.Dir(from, backends.Root, "/"), tree.Dir(to, backends.Root, "/")))
	if err == nil {
		err = m.publish(ctx)
	}
	if err == nil {
		err = to.Sync(ctx, backends.All)
	}
	m.cleanUp(context.WithoutCancel(ctx))
	m.Warnings = warnings(from)
	if stop, ok := errors.AsType[stopped](err); ok {
		err = stop.error
	}
	return m.Migrated, err
}

// Count returns what [Migrated.Copied] and [Migrated.Present] will add up to if
// all goes well. It leaves out what it cannot list, which [Migrate] reports.
func Count(ctx context.Context, from backends.Backend) (files int64) {
	_ = tree.Walker{
		Select: func(_ tree.Node, e backends.Entry) bool {
			if !e.Type.IsDir() {
				files++
			}
			return e.Type.IsDir()
		},
		Failed: func(tree.Node, error) error { return nil },
	}.Walk(ctx, tree.Dir(from, backends.Root, "/"))
	return files
}

type migration struct {
	Migrated
	from, to backends.Backend
	progress func(Migrated)

	// queue is what waits for the next sync, in the order of the walk.
	queue       []*item
	queuedBytes int64
	temps       int
	// links holds the files with names still to come, by the source's inode number.
	links map[uint64]*linked
}

// item is a node on its way. It holds a reference to src and to dst.
type item struct {
	src, dst tree.Node
	// dir is the target's directory, and temp dst's name there until it is published.
	dir  backends.ID
	temp string
	// ready marks a file that is to get its name, or a directory its attributes.
	ready bool
	// unlinked marks a copy that should have been a link.
	unlinked bool
}

// linked is the target's copy of a file with several names. It holds a reference.
type linked struct {
	id   backends.ID
	left uint32
}

// stopped is an error that ends the run.
type stopped struct{ error }

func (s stopped) Unwrap() error { return s.error }

// note records an error against a path, or returns it if it ends the run.
func (m *migration) note(ctx context.Context, name string, err error) error {
	if _, ok := errors.AsType[stopped](err); ok {
		return err
	}
	switch errno := backends.Errno(err); {
	case ctx.Err() != nil:
		return stopped{ctx.Err()}
	case err == nil:
	case errno == syscall.ENOSPC, errno == syscall.EDQUOT, errno == syscall.EROFS,
		unreachable(m.to, err), unreachable(m.from, err):
		return stopped{fmt.Errorf("%s: %w", name, err)}
	case errno == syscall.ENOTSUP, errno == syscall.EFBIG, errno == syscall.EILSEQ:
		m.Failed = append(m.Failed, newProblem(name, fmt.Errorf("the target cannot hold it: %w", err)))
	default:
		m.Failed = append(m.Failed, newProblem(name, err))
	}
	return nil
}

// copyEntries is no [tree.Walker], since its nodes wait in the queue after their visit.
func (m *migration) copyEntries(ctx context.Context, srcDir, dstDir tree.Node) error {
	entries, srcErr := srcDir.Entries(ctx)
	there, dstErr := dstDir.Entries(ctx)
	if err := cmp.Or(srcErr, dstErr); err != nil {
		return err
	}
	taken := map[string]bool{}
	for _, e := range there {
		taken[e.Name] = true
		if strings.HasPrefix(e.Name, tempPrefix) { // of a run that was killed
			if err := m.to.Unlink(ctx, dstDir.ID, e.Name); err != nil {
				return err
			}
		}
	}
	for _, e := range entries {
		if tree.IsTemp(e.Name) {
			continue
		}
		src, err := srcDir.Child(ctx, e.Name)
		if src.Exists() {
			it := &item{src: src, dst: tree.Node{Backend: m.to}, dir: dstDir.ID}
			err = m.copyEntry(ctx, it, taken[e.Name])
			m.queue = append(m.queue, it)
		}
		if err := m.note(ctx, src.Path, err); err != nil {
			return err
		}
		m.progress(m.Migrated)
		if len(m.queue) >= batchFiles || m.queuedBytes >= batchBytes {
			if err := m.publish(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

var errConflict = errors.New("the target has something else of that name, which is kept; delete that to have this copied")

// copyEntry does all for a name that comes before the sync.
func (m *migration) copyEntry(ctx context.Context, it *item, taken bool) error {
	src, name := it.src, it.src.Name()
	if taken {
		if err := it.keep(m.to.Lookup(ctx, it.dir, name)); err != nil {
			return err
		}
	}
	switch {
	case taken && it.dst.Mode.Type() != src.Mode.Type():
		return errConflict
	case src.Mode.IsDir():
		return m.copyDir(ctx, it)
	case !taken:
		return m.stage(ctx, it)
	}
	if err := m.compare(ctx, it); errors.Is(err, errDiffers) {
		return errConflict
	} else if err != nil {
		return err
	}
	m.Present++
	if first := m.links[src.Ino]; first != nil && first.id != it.dst.ID {
		m.lose(it.src.Path, []string{lostLinks})
	}
	return m.remember(ctx, it, name)
}

// keep takes over the reference that a call to the target hands out.
func (it *item) keep(dst backends.Attr, err error) error {
	if err == nil {
		it.dst.Attr = dst
	}
	return err
}

func (m *migration) copyDir(ctx context.Context, it *item) error {
	created := it.dst.ID == 0
	if created {
		node := backends.Node{Mode: backends.TypeDir | unfinished, UID: it.src.UID, GID: it.src.GID}
		if err := it.keep(m.to.Create(ctx, it.dir, it.src.Name(), node)); err != nil {
			return err
		}
	}
	m.Directories++
	err := m.copyEntries(ctx, it.src, it.dst)
	// A setgid parent may have added its bit.
	ours := created || it.dst.Mode.Perm()&^syscall.S_ISGID == unfinished
	// One that an earlier run finished gets its times back, should files be added.
	it.ready = err == nil && (ours || it.dst.Mode == it.src.Mode && it.dst.Mtime.Equal(it.src.Mtime))
	return err
}

// stage copies or links a node to a temporary name.
func (m *migration) stage(ctx context.Context, it *item) error {
	m.temps++
	temp := tempPrefix + strconv.Itoa(m.temps)
	var err error
	first := m.links[it.src.Ino]
	if first != nil {
		err = it.keep(m.to.Link(ctx, first.id, it.dir, temp))
	}
	// ENOENT is for a first copy that turned out wrong.
	if first == nil || slices.Contains([]syscall.Errno{syscall.ENOTSUP, syscall.EPERM, syscall.EMLINK, syscall.EXDEV, syscall.ENOENT}, backends.Errno(err)) {
		it.unlinked = first != nil
		err = it.keep(tree.Copy(ctx, metered{m.from, m}, it.src.ID, lenient{m.to}, it.dir, temp))
	}
	if err != nil {
		return err
	}
	it.temp = temp
	if it.dst.Mode != it.src.Mode && modeComesLast(it.src.Mode) {
		if _, err := m.to.SetAttr(ctx, it.dst.ID, backends.Update{Perm: new(it.src.Mode.Perm())}); err != nil && !errors.Is(err, syscall.ENOTSUP) {
			return err
		}
	}
	it.ready = true
	return m.remember(ctx, it, temp)
}

// remember keeps a file of the target at hand while it has names to come.
func (m *migration) remember(ctx context.Context, it *item, name string) error {
	if first := m.links[it.src.Ino]; first != nil {
		first.left--
		if first.left == 0 {
			m.to.Forget(first.id, 1)
			delete(m.links, it.src.Ino)
		}
	} else if it.src.Nlink > 1 {
		again, err := m.to.Lookup(ctx, it.dir, name)
		if err != nil {
			return err
		}
		m.links[it.src.Ino] = &linked{again.ID, it.src.Nlink - 1}
	}
	return nil
}

// publish makes the queued copies durable, and gives those that are right their names.
func (m *migration) publish(ctx context.Context) error {
	if err := m.syncQueue(ctx); err != nil {
		return stopped{err}
	}
	for m.queuedBytes = 0; len(m.queue) > 0; m.queue = m.queue[1:] {
		it := m.queue[0]
		var err error
		if it.ready && it.src.Mode.IsDir() {
			err = m.finishDir(ctx, it)
		} else if it.ready {
			err = m.publishFile(ctx, it)
		}
		if err := m.note(ctx, it.src.Path, err); err != nil {
			return err
		}
		m.release(ctx, it)
		m.progress(m.Migrated)
	}
	return nil
}

// syncQueue syncs the target. A remote one may say only now that a file is too
// large; such files are given up, or else no run would get past them.
func (m *migration) syncQueue(ctx context.Context) error {
	err := m.to.Sync(ctx, backends.All)
	if !errors.Is(err, syscall.EFBIG) {
		return err
	}
	for _, it := range slices.SortedFunc(slices.Values(m.queue), func(a, b *item) int { return cmp.Compare(b.src.Size, a.src.Size) }) {
		if it.temp == "" {
			continue
		}
		if refusal := m.to.Sync(ctx, it.dst.ID); errors.Is(refusal, syscall.EFBIG) {
			if err := cmp.Or(m.note(ctx, it.src.Path, refusal), m.to.Unlink(ctx, it.dir, it.temp)); err != nil {
				return err
			}
			it.temp, it.ready = "", false
		}
	}
	return m.to.Sync(ctx, backends.All)
}

func (m *migration) publishFile(ctx context.Context, it *item) error {
	if err := m.compare(ctx, it); err != nil {
		return err
	}
	lost, err := m.losses(ctx, it)
	if err != nil {
		return err
	}
	if err := m.to.Rename(ctx, it.dir, it.temp, it.dir, it.src.Name(), backends.RenameNoReplace); err != nil {
		return err
	}
	it.temp = ""
	m.Copied++
	m.lose(it.src.Path, lost)
	return nil
}

func (m *migration) finishDir(ctx context.Context, it *item) error {
	xattrs, srcErr := it.src.Xattrs(ctx)
	there, dstErr := it.dst.Xattrs(ctx)
	if err := cmp.Or(srcErr, dstErr); err != nil {
		return err
	}
	for name, value := range xattrs {
		if _, kept := there[name]; kept {
			continue
		}
		if err := (lenient{m.to}).SetXattr(ctx, it.dst.ID, name, []byte(value)); err != nil {
			return err
		}
	}
	update := backends.Update{Perm: new(it.src.Mode.Perm()), Atime: &it.src.Atime, Mtime: &it.src.Mtime}
	if _, err := m.to.SetAttr(ctx, it.dst.ID, update); err != nil && !errors.Is(err, syscall.ENOTSUP) {
		return err
	}
	lost, err := m.losses(ctx, it)
	m.lose(it.src.Path, lost)
	return err
}

// release lets an item go. A copy that cannot be removed now is, by the next run.
func (m *migration) release(ctx context.Context, it *item) {
	if it.temp != "" {
		_ = m.to.Unlink(ctx, it.dir, it.temp)
	}
	it.src.Release()
	it.dst.Release()
}

func (m *migration) cleanUp(ctx context.Context) {
	for _, it := range m.queue {
		if m.to.Info().Remote { // whose server may be what stopped the run
			it.temp = ""
		}
		m.release(ctx, it)
	}
	for _, first := range m.links {
		m.to.Forget(first.id, 1)
	}
}
