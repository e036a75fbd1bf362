package tools

import (
	"context"
	"errors"
	"io"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// MoveArgs are the arguments of move and of copy.
type MoveArgs struct {
	Source      string `json:"source" jsonschema:"The file or directory to take."`
	Destination string `json:"destination" jsonschema:"Its full new path, not the directory to put it in. Missing directories are created."`
	Overwrite   bool   `json:"overwrite,omitzero" jsonschema:"Replace a file at the destination. A directory is never replaced."`
}

// Move renames a file, a symlink or a directory, also to another route. There a
// directory is copied and stored in full before the original is deleted.
func (t *Toolbox) Move(ctx context.Context, args MoveArgs) (PathResult, error) {
	in := invocation{tool: "move", args: args, paths: []string{args.Source, args.Destination}}
	return invoke(ctx, t, in, func(ctx context.Context, paths []string, _ Step) (PathResult, error) {
		from, err := t.findRemovable(ctx, paths[0])
		if err != nil {
			return PathResult{}, explain(err, args.Source)
		}
		defer from.release()
		to, err := t.resolve(ctx, paths[1], noFollow)
		if err != nil {
			return PathResult{}, explain(err, args.Destination)
		}
		defer to.release()
		if err := checkDestination(from.last(), to, args); err != nil {
			return PathResult{}, err
		}
		if from.last().Mode.IsSymlink() && to.exists() && t.leadsTo(ctx, paths[0], to.last()) {
			return PathResult{}, fail(CodeInvalidArgument, "%s is a symlink to %s, which the move would destroy: choose another destination, or delete the symlink", args.Source, args.Destination)
		}
		return pathResult(args.Destination, t.move(ctx, from, to))
	})
}

// leadsTo reports whether a path, with its symlinks followed, ends at n.
func (t *Toolbox) leadsTo(ctx context.Context, path string, n node) bool {
	tr, err := t.trace(ctx, path, follow)
	if err != nil {
		return false
	}
	defer tr.release()
	return tr.exists() && tr.last().Path == n.Path
}

func checkDestination(src node, to *trail, args MoveArgs) error {
	switch {
	case to.passes(src.ID):
		return fail(CodeInvalidArgument, "%s is %s itself, or inside it: choose another destination", args.Destination, args.Source)
	case to.exists() && to.last().Mode.IsDir():
		return failAs(syscall.EEXIST, "%s: already exists as a directory; give the full new path, such as %s", args.Destination, to.t.show(tree.Join(to.last().Path, src.Name())))
	case to.exists() && src.Mode.IsDir():
		return failAs(syscall.EEXIST, "%s: already exists, and a directory cannot replace it; delete it first", args.Destination)
	case to.exists() && !args.Overwrite:
		return failAs(syscall.EEXIST, "%s: already exists; set overwrite to replace it", args.Destination)
	case !src.Mode.IsDir():
		return checkFilePath(args.Destination)
	}
	return nil
}

func (t *Toolbox) move(ctx context.Context, from, to *trail) error {
	src, mode := from.last(), backends.RenameNoReplace
	if to.exists() {
		mode, to.missing = backends.RenameReplace, []string{to.last().Name()}
		to.cut(len(to.nodes) - 1)
	}
	var copied snapshot
	err := t.install(ctx, to, func(dir node, name string) error {
		err := t.b.Rename(ctx, from.parent().ID, src.Name(), dir.ID, name, mode)
		if backends.Errno(err) != syscall.EXDEV {
			return err
		}
		if mode == backends.RenameReplace {
			return fail(CodeUnsupported, "%s: has other hard links, so it cannot replace a file on another route; delete %s first", t.show(src.Path), t.show(tree.Join(dir.Path, name)))
		}
		if err := t.checkTree(ctx, src, mayRead|mayWrite); err != nil {
			return explain(err, t.show(src.Path)).reword("; nothing was moved")
		}
		return t.copyTree(ctx, src, dir, name, func(s snapshot) error {
			copied = s
			return t.checkAllSame(ctx, s, src)
		})
	})
	switch {
	case err != nil:
		return err
	case copied == nil:
		return t.sync(ctx, from.parent())
	}
	// What someone saves from now on is not in the copy, and so it stays.
	err = t.removeTree(ctx, from.parent(), src, func(n node) error { return t.checkSame(copied, n) })
	if err != nil {
		return explain(err, t.show(src.Path)).reword("; the destination has a complete copy of what was there before")
	}
	return nil
}

// snapshot has the nodes of a tree by their paths, with what shows a write to each.
type snapshot map[string]stamp

type stamp struct {
	kind        backends.Mode
	size, mtime int64
}

func stampOf(n node) stamp {
	if n.Mode.IsDir() {
		return stamp{kind: backends.TypeDir}
	}
	return stamp{n.Mode.Type(), n.Size, n.Mtime.UnixNano()}
}

// checkSame refuses a node that is not as the snapshot has it.
func (t *Toolbox) checkSame(s snapshot, n node) error {
	if s[n.Path] != stampOf(n) {
		return t.changedMeanwhile(n)
	}
	return nil
}

// checkAllSame refuses a tree that is not as the snapshot has it.
func (t *Toolbox) checkAllSame(ctx context.Context, s snapshot, top node) (err error) {
	top.Attr, err = t.b.Stat(ctx, top.ID)
	if err != nil {
		return err
	}
	count := 0
	err = t.walk(ctx, top, tree.Walker{Enter: func(n node) error {
		count++
		return t.checkSame(s, n)
	}})
	if err == nil && count != len(s) {
		return t.changedMeanwhile(top)
	}
	return err
}

func (t *Toolbox) changedMeanwhile(n node) error {
	return fail(CodeBusy, "%s: changed while it was being copied to the other route, so move it once its writers have finished", t.show(n.Path))
}

// Copy copies a file, atomically, or a directory with all in it. Symlinks within
// a directory are copied as symlinks. A copy that fails leaves nothing behind.
func (t *Toolbox) Copy(ctx context.Context, args MoveArgs) (PathResult, error) {
	in := invocation{tool: "copy", args: args, paths: []string{args.Source, args.Destination}}
	return invoke(ctx, t, in, func(ctx context.Context, paths []string, _ Step) (PathResult, error) {
		from, err := t.find(ctx, paths[0], follow)
		if err != nil {
			return PathResult{}, explain(err, args.Source)
		}
		defer from.release()
		src := from.last()
		if src.Mode.IsDir() {
			err = t.checkTree(ctx, src, mayRead)
		} else {
			err = t.checkFile(ctx, src, mayRead)
		}
		if err != nil {
			return PathResult{}, explain(err, args.Source).reword("; nothing was copied")
		}
		return pathResult(args.Destination, t.change(ctx, paths[1], func(to *trail) error {
			if err := checkDestination(src, to, args); err != nil {
				return err
			}
			if src.Mode.IsDir() {
				return t.install(ctx, to, func(dir node, name string) error { return t.copyTree(ctx, src, dir, name, nil) })
			}
			return t.copyFile(ctx, src, to)
		}))
	})
}

func (t *Toolbox) copyFile(ctx context.Context, src node, to *trail) error {
	file := backends.Node{Mode: backends.TypeFile | src.Mode&0o777}
	if tree.HasHoles(src.Attr) {
		return t.copySparse(ctx, src, to, file)
	}
	content, done, err := t.open(ctx, &src)
	if err != nil {
		return err
	}
	defer done()
	watched := &watchedReader{Reader: content}
	file.Content = watched
	_, err = t.put(ctx, to, "", "", file)
	if err != nil && watched.raced {
		return errRaced
	}
	return err
}

// copySparse keeps a file's holes, which a plain reader cannot tell of.
func (t *Toolbox) copySparse(ctx context.Context, src node, to *trail, file backends.Node) error {
	unlock, err := t.lock(ctx, &src)
	if err != nil {
		return err
	}
	content, release, err := tree.Receive(ctx, t.b, to.last().ID, strings.Join(to.missing, "/"), tree.ContentOf(ctx, t.b, src.Attr))
	unlock()
	if err != nil {
		return err
	}
	defer release()
	file.Content = content
	_, err = t.put(ctx, to, "", "", file)
	return err
}

// watchedReader remembers errRaced, which a store need not pass on as it is.
type watchedReader struct {
	io.Reader
	raced bool
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.raced = errors.Is(err, errRaced)
	return n, err
}

// copyTree makes name in dir a durable copy of src, or leaves nothing. A move
// gives confirm, which can still turn the finished copy down, and its copy must
// have all that the source has.
func (t *Toolbox) copyTree(ctx context.Context, src, dir node, name string, confirm func(snapshot) error) error {
	made, source, err := t.copyNodes(ctx, src, dir, name, confirm != nil)
	if !made.Exists() {
		return err
	}
	defer made.Release()
	// Syncing comes last, so that a store can commit the whole tree at once.
	if err == nil {
		err = t.syncTree(ctx, made)
	}
	if err == nil && confirm != nil {
		err = confirm(source)
	}
	if err == nil {
		return nil
	}
	if undo := t.removeTree(context.WithoutCancel(ctx), dir, made, nil); undo != nil {
		return explain(err, t.show(src.Path)).reword("; a partial copy remains at %s (%v)", t.show(made.Path), undo)
	}
	return explain(err, t.show(src.Path)).reword("; nothing was changed")
}

// copyNodes returns the top of the copy, also after a failure further down, and
// the source as it found it. The caller releases the former.
func (t *Toolbox) copyNodes(ctx context.Context, src, dir node, name string, exact bool) (made node, source snapshot, err error) {
	copyNode := tree.Copy
	if exact {
		copyNode = tree.CopyExact
	}
	source = snapshot{}
	var open []node // the copies of the nodes that the walk is in, below the top
	defer func() {
		for _, n := range open {
			n.Release()
		}
	}()
	current := func() node {
		if len(open) == 0 {
			return made
		}
		return open[len(open)-1]
	}
	enter := func(n node) error {
		source[n.Path] = stampOf(n)
		if made.Exists() {
			dir, name = current(), n.Name()
		}
		attr, err := copyNode(ctx, t.b, n.ID, t.b, dir.ID, name)
		switch {
		case err != nil:
		case made.Exists():
			open = append(open, entryOf(dir, name, attr))
		default:
			made = entryOf(dir, name, attr)
		}
		return err
	}
	leave := func(n node) (err error) {
		if n.Mode.IsDir() {
			_, err = t.b.SetAttr(ctx, current().ID, backends.Update{Mtime: &n.Mtime})
		}
		if len(open) > 0 {
			current().Release()
			open = open[:len(open)-1]
		}
		return err
	}
	err = t.walk(ctx, src, tree.Walker{Enter: enter, Leave: leave})
	return made, source, err
}
