package tools

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/backends"
)

const (
	newFileMode = backends.TypeFile | 0o644
	newDirMode  = backends.TypeDir | 0o755
)

// WriteArgs are the arguments of write_file.
type WriteArgs struct {
	FilePath string  `json:"file_path" jsonschema:"The file to create or overwrite. Missing directories are created."`
	Content  string  `json:"content" jsonschema:"The whole new content, stored as given."`
	Encoding string  `json:"encoding,omitzero" jsonschema:"The encoding to store the text in if not UTF-8, such as latin-1, gbk or shift_jis. With base64, content stands for bytes."`
	Version  string  `json:"version,omitzero" jsonschema:"A version from read_file. The call fails if the file has changed since."`
	Dialect  Dialect `json:"dialect,omitzero" jsonschema:"With js, content for a binary extension is base64 by default."`
}

// WriteResult is the result of write_file and of an upload.
type WriteResult struct {
	Path    string `json:"path,omitzero" jsonschema:"The path as it was given."`
	Version string `json:"version,omitzero" jsonschema:"The file's new version."`
}

// WriteFile creates or overwrites a file, atomically. An existing file keeps
// its mode and links.
func (t *Toolbox) WriteFile(ctx context.Context, args WriteArgs) (WriteResult, error) {
	in := invocation{tool: "write_file", args: args, paths: []string{args.FilePath}, dialect: args.Dialect}
	return invoke(ctx, t, in, func(ctx context.Context, paths []string, _ Step) (WriteResult, error) {
		if args.Encoding == "" && args.Dialect == JavaScript && namedAsMedia(paths[0], args.Dialect) {
			args.Encoding = asBase64
		}
		return t.write(ctx, args.FilePath, paths[0], args.Version, func(tr *trail) (io.Reader, uint64, error) {
			data, err := t.encodeFile(tr, args.FilePath, args.Content, args.Encoding)
			return bytes.NewReader(data), xxh3.Hash(data), err
		})
	})
}

// source gives the content for the end of a trail, and its hash. After a race
// with another writer it is asked again.
type source func(*trail) (content io.Reader, hash uint64, err error)

func (t *Toolbox) write(ctx context.Context, given, path, want string, from source) (result WriteResult, err error) {
	if err := checkFilePath(given); err != nil {
		return result, err
	}
	err = t.change(ctx, path, func(tr *trail) error {
		content, hash, err := from(tr)
		if err != nil {
			return err
		}
		attr, err := t.put(ctx, tr, path, want, backends.Node{Mode: newFileMode, Content: content})
		if err == nil {
			result = WriteResult{Path: given, Version: version(attr, hash)}
		}
		return err
	})
	return result, err
}

// change resolves a path and calls apply, again for as long as that races.
func (t *Toolbox) change(ctx context.Context, path string, apply func(*trail) error) error {
	start := time.Now()
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		tr, err := t.resolve(ctx, path, follow)
		if err != nil {
			return err
		}
		err = apply(tr)
		tr.release()
		switch {
		case !errors.Is(err, errRaced):
			return err
		case time.Since(start) > patience:
			return fail(CodeBusy, "%s: another writer keeps changing the file, so nothing was written; try again later", t.show(path))
		}
		select {
		case <-time.After(rand.N(pause)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// put gives the file at the end of a trail its content, creating it if need be.
func (t *Toolbox) put(ctx context.Context, tr *trail, path, want string, file backends.Node) (backends.Attr, error) {
	if !tr.exists() {
		if want != "" {
			return backends.Attr{}, t.stale(path)
		}
		return t.createFile(ctx, tr, file)
	}
	n := tr.last()
	if err := t.checkFile(ctx, n, mayWrite); err != nil {
		return backends.Attr{}, err
	}
	unlock, err := t.lock(ctx, &n)
	if err != nil {
		return backends.Attr{}, err
	}
	defer unlock()
	if err := t.checkVersion(ctx, n, want); err != nil {
		return backends.Attr{}, err
	}
	if want == "" {
		n.Version = backends.AnyVersion
	}
	return t.replace(ctx, n, file.Content)
}

// replace swaps a file's content if it is still at n.Version.
func (t *Toolbox) replace(ctx context.Context, n node, content io.Reader) (backends.Attr, error) {
	attr, err := t.b.Replace(ctx, n.ID, content, n.Version)
	// A file without a name was saved over, as editors do, and the path has a new one.
	if errors.Is(err, backends.ErrChanged) || errors.Is(err, syscall.ESTALE) || err == nil && attr.Nlink == 0 {
		return attr, errRaced
	}
	if err != nil {
		return attr, err
	}
	return attr, t.sync(ctx, n)
}

// sync makes changes durable and visible, also if the call is cancelled by now.
func (t *Toolbox) sync(ctx context.Context, changed ...node) error {
	for _, n := range changed {
		if err := t.b.Sync(context.WithoutCancel(ctx), n.ID); err != nil {
			return explain(err, t.show(n.Path)).reword("; the change was made, but is not safely stored yet")
		}
	}
	return nil
}

func (t *Toolbox) createFile(ctx context.Context, tr *trail, file backends.Node) (attr backends.Attr, err error) {
	err = t.install(ctx, tr, func(dir node, name string) error {
		err := tr.create(ctx, name, file)
		attr = tr.last().Attr
		// Another writer made the file, or removed its directory.
		if errno := backends.Errno(err); errno == syscall.EEXIST || errno == syscall.ENOENT && t.isGone(ctx, dir) {
			return errRaced
		}
		return err
	})
	return attr, err
}

func (t *Toolbox) isGone(ctx context.Context, n node) bool {
	attr, err := t.b.Stat(ctx, n.ID)
	return err == nil && attr.Nlink == 0
}

// create adds a node to the directory at the end of the trail, and to the trail.
func (tr *trail) create(ctx context.Context, name string, n backends.Node) error {
	n.UID, n.GID = tr.t.uid, tr.t.gid
	dir := tr.last()
	attr, err := tr.t.b.Create(ctx, dir.ID, name, n)
	if err == nil {
		tr.nodes = append(tr.nodes, entryOf(dir, name, attr))
	}
	return err
}

// install makes the directories that a trail lacks and has add make the last
// name. Then it syncs the trail's new part, or on failure takes it back.
func (t *Toolbox) install(ctx context.Context, tr *trail, add func(dir node, name string) error) (err error) {
	if err := t.checkMode(tr.last(), mayWrite); err != nil {
		return err
	}
	base, last := len(tr.nodes)-1, len(tr.missing)-1
	var made []int // positions in the trail
	for _, name := range tr.missing[:last] {
		err = tr.create(ctx, name, backends.Node{Mode: newDirMode})
		if err == nil {
			made = append(made, len(tr.nodes)-1)
		} else if backends.Errno(err) == syscall.EEXIST {
			err = tr.enterNew(ctx, name)
		}
		if err != nil {
			break
		}
	}
	if err == nil {
		err = add(tr.last(), tr.missing[last])
	}
	if err == nil {
		changed := slices.Clone(tr.nodes[base:])
		slices.Reverse(changed)
		return t.sync(ctx, changed...)
	}
	for _, i := range slices.Backward(made) {
		// This fails if another writer has moved in, and then the directory stays.
		_ = t.b.Rmdir(context.WithoutCancel(ctx), tr.nodes[i-1].ID, tr.nodes[i].Name())
		_ = t.sync(ctx, tr.nodes[i-1]) // the first error is the one to tell
	}
	return err
}

// enterNew extends the trail by a directory that another writer has just made.
func (tr *trail) enterNew(ctx context.Context, name string) error {
	dir, err := tr.t.lookup(ctx, tr.last(), name)
	if err == nil {
		tr.nodes = append(tr.nodes, dir)
	}
	if err == nil && !dir.Mode.IsDir() || backends.Errno(err) == syscall.ENOENT {
		return errRaced
	}
	return err
}

// AppendArgs are the arguments of append.
type AppendArgs struct {
	FilePath string `json:"file_path" jsonschema:"The file to add to. It is created if it is missing."`
	Content  string `json:"content" jsonschema:"What to add at the end. No newline is added."`
	Encoding string `json:"encoding,omitzero" jsonschema:"The file's encoding if it is not UTF-8, such as latin-1, gbk or shift_jis. With base64, content stands for bytes."`
}

// PathResult is the result of append, delete, move and copy.
type PathResult struct {
	Path string `json:"path,omitzero" jsonschema:"The path as it was given; for move and copy, the destination."`
}

// Append adds to the end of a file, in one piece. Text is stored in the file's
// encoding, and refused if the file is not in the one that it is taken for.
func (t *Toolbox) Append(ctx context.Context, args AppendArgs) (PathResult, error) {
	in := invocation{tool: "append", args: args, paths: []string{args.FilePath}}
	return invoke(ctx, t, in, func(ctx context.Context, paths []string, _ Step) (PathResult, error) {
		if err := checkFilePath(args.FilePath); err != nil {
			return PathResult{}, err
		}
		return pathResult(args.FilePath, t.change(ctx, paths[0], func(tr *trail) error {
			if tr.exists() {
				return t.extend(ctx, tr, args)
			}
			data, err := t.encodeFile(tr, args.FilePath, args.Content, args.Encoding)
			if err != nil {
				return err
			}
			_, err = t.createFile(ctx, tr, backends.Node{Mode: newFileMode, Content: bytes.NewReader(data)})
			return err
		}))
	})
}

func (t *Toolbox) extend(ctx context.Context, tr *trail, args AppendArgs) error {
	n := tr.last()
	if err := t.checkFile(ctx, n, mayWrite); err != nil {
		return err
	}
	data, err := t.encodeAddition(ctx, tr, args)
	if err != nil {
		return err
	}
	if _, err := t.b.Append(ctx, n.ID, data); err != nil {
		return err
	}
	return t.sync(ctx, n)
}

func pathResult(path string, err error) (PathResult, error) {
	if err != nil {
		return PathResult{}, err
	}
	return PathResult{Path: path}, nil
}
