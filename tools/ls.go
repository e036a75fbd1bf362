package tools

import (
	"cmp"
	"context"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/deepmount/deepmount/backends"
)

// LsArgs are the arguments of ls.
type LsArgs struct {
	Path    string  `json:"path,omitzero" jsonschema:"The directory to list; / by default."`
	Dialect Dialect `json:"dialect,omitzero" jsonschema:"With js, a path that is missing or a file gives no entries instead of an error."`
}

// FileInfo describes a file or a directory. For a symlink it describes the target.
type FileInfo struct {
	Path       string `json:"path" jsonschema:"Absolute. A directory's ends in a slash."`
	IsDir      bool   `json:"is_dir"`
	Size       int64  `json:"size" jsonschema:"In bytes; 0 for all but regular files."`
	ModifiedAt string `json:"modified_at,omitzero" jsonschema:"ISO 8601, in UTC."`
}

// LsResult is the result of ls.
type LsResult struct {
	Entries []FileInfo `json:"entries,omitzero" jsonschema:"Sorted by path."`
}

// Ls lists one directory, dotfiles included. If some entry cannot be examined,
// it returns the listing together with an error.
func (t *Toolbox) Ls(ctx context.Context, args LsArgs) (LsResult, error) {
	given := cmp.Or(args.Path, "/")
	in := invocation{tool: "ls", args: args, paths: []string{given}, readOnly: true, dialect: args.Dialect}
	return invoke(ctx, t, in, func(ctx context.Context, paths []string, _ Step) (LsResult, error) {
		entries, err := t.ls(ctx, paths[0])
		switch {
		case args.Dialect == JavaScript && hasCode(err, CodeNotFound, CodeNotDirectory):
			return LsResult{Entries: []FileInfo{}}, t.missingButAlike(ctx, paths[0])
		case hasCode(err, CodeNotFound):
			// Deep Agents looks for these words, here and for a file.
			return LsResult{}, failAs(syscall.ENOENT, "%s: not found (path_not_found); list its parent to see what exists", given)
		}
		return LsResult{Entries: entries}, err
	})
}

func (t *Toolbox) ls(ctx context.Context, path string) ([]FileInfo, error) {
	tr, err := t.find(ctx, path, follow)
	if err != nil {
		return nil, err
	}
	defer tr.release()
	dir := tr.last()
	if !dir.Mode.IsDir() {
		return nil, failAs(syscall.ENOTDIR, "%s: not a directory (not_a_directory); use read_file for a file", t.show(path))
	}
	if err := t.checkMode(dir, mayRead|mayEnter); err != nil {
		return nil, err
	}
	entries, err := t.b.List(ctx, dir.ID)
	if err != nil {
		return nil, err
	}
	dir.Path = path
	infos := make([]FileInfo, len(entries))
	workers := 1
	if t.place(dir.ID).Info.Remote {
		workers = remoteWorkers
	}
	var group errgroup.Group
	for worker := range workers {
		group.Go(func() (first error) {
			for i := worker; i < len(entries); i += workers {
				var err error
				infos[i], err = t.describe(ctx, dir, entries[i])
				first = cmp.Or(first, err)
			}
			return first
		})
	}
	err = group.Wait()
	infos = slices.DeleteFunc(infos, func(info FileInfo) bool { return info.Path == "" })
	slices.SortFunc(infos, func(a, b FileInfo) int { return cmp.Compare(a.Path, b.Path) })
	return infos, err
}

// describe returns the zero FileInfo for an entry that is gone or may not be read.
func (t *Toolbox) describe(ctx context.Context, dir node, entry backends.Entry) (FileInfo, error) {
	n, err := t.lookup(ctx, dir, entry.Name)
	if err == nil {
		defer n.Release()
		err = t.checkRules(ctx, n, mayRead)
	}
	switch {
	case isAbsent(err):
		return FileInfo{}, nil
	case err != nil && t.guard != nil:
		return FileInfo{}, explain(err, t.show(dir.Path)).reword("; some entries are left out")
	case err != nil:
		return t.fileInfo(n.Path, backends.Attr{Mode: entry.Type}), explain(err, t.show(n.Path))
	}
	return t.fileInfo(n.Path, t.target(ctx, n)), nil
}

// isAbsent reports whether a listing or a search passes over an entry in silence:
// it went away meanwhile, or the rules keep it secret.
func isAbsent(err error) bool {
	if err == nil {
		return false
	}
	errno := backends.Errno(err)
	return errno == syscall.ENOENT || errno == syscall.ESTALE || errno == syscall.ENOTDIR || errno == syscall.EACCES
}

// target returns the attributes of what a symlink leads to, if that may be read,
// and otherwise the node's own.
func (t *Toolbox) target(ctx context.Context, n node) backends.Attr {
	if !n.Mode.IsSymlink() {
		return n.Attr
	}
	tr, err := t.trace(ctx, n.Path, follow)
	if err != nil {
		return n.Attr
	}
	defer tr.release()
	if !tr.exists() || t.checkRules(ctx, tr.last(), mayRead) != nil {
		return n.Attr
	}
	return tr.last().Attr
}

func (t *Toolbox) fileInfo(path string, attr backends.Attr) FileInfo {
	info := FileInfo{Path: t.show(path), IsDir: attr.Mode.IsDir()}
	if !attr.Mtime.IsZero() {
		info.ModifiedAt = timestamp(attr.Mtime)
	}
	if info.IsDir {
		info.Path += "/"
	} else if attr.Mode.IsFile() {
		info.Size = attr.Size
	}
	return info
}
