// Package check reads all that a backend holds, and names what it cannot read.
package check

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/tree"
)

// Verifier is a backend that can examine its own structure.
type Verifier interface {
	Verify(ctx context.Context) (faults []error, err error)
}

// Problem is why one path could not be dealt with.
type Problem struct {
	Path  string `json:"path"`
	Error string `json:"error"`
}

// NewProblem returns a problem that JSON can carry, whatever the path.
func NewProblem(path string, err error) Problem {
	return Problem{format.EscapePath(path), strings.ReplaceAll(err.Error(), "\n", "; ")}
}

// Result is what a check found. Files counts all names but directories'.
type Result struct {
	Files       int64     `json:"files"`
	Directories int64     `json:"directories"`
	Bytes       int64     `json:"bytes"`
	Damaged     []Problem `json:"damaged"`
	Structure   []string  `json:"structure"`
	Warnings    []string  `json:"warnings"`
}

// OK reports whether nothing is wrong.
func (r Result) OK() bool { return len(r.Damaged)+len(r.Structure) == 0 }

// Run checks a backend, and calls progress with the result so far as it goes.
func Run(ctx context.Context, b backends.Backend, progress func(Result)) (Result, error) {
	c := checker{b: b, progress: progress, buf: make([]byte, 1<<20), Result: Result{Damaged: []Problem{}, Structure: []string{}}}
	if v, ok := backends.As[Verifier](b); ok {
		faults, err := v.Verify(ctx)
		if err != nil {
			return c.Result, err
		}
		for _, fault := range faults {
			c.Structure = append(c.Structure, fault.Error())
		}
	}
	root, err := b.Stat(ctx, backends.Root)
	if err == nil {
		err = c.read(ctx, "/", root)
	}
	err = c.note(ctx, "/", err)
	c.Warnings = Warnings(b)
	return c.Result, err
}

type checker struct {
	Result
	b        backends.Backend
	progress func(Result)
	buf      []byte
}

// note records an error against a path, or returns it if it ends the check.
func (c *checker) note(ctx context.Context, name string, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err == nil:
	case Unreachable(c.b, err):
		return err
	default:
		c.Damaged = append(c.Damaged, NewProblem(name, err))
	}
	return nil
}

func (c *checker) read(ctx context.Context, name string, node backends.Attr) (err error) {
	switch {
	case node.Mode.IsDir():
		err = c.readDir(ctx, name, node.ID)
	case node.Mode.IsSymlink():
		_, err = c.b.Readlink(ctx, node.ID)
	case node.Mode.IsFile():
		err = EachBlock(ctx, c.b, node.ID, c.buf, func(data []byte, _ int64) error {
			c.Bytes += int64(len(data))
			c.progress(c.Result)
			return nil
		})
	}
	if err == nil {
		_, err = Xattrs(ctx, c.b, node.ID)
	}
	return err
}

func (c *checker) readDir(ctx context.Context, dirPath string, dir backends.ID) error {
	entries, err := Entries(ctx, c.b, dir)
	for _, e := range entries {
		if e.Type.IsDir() {
			c.Directories++
		} else {
			c.Files++
		}
		c.progress(c.Result)
		name := path.Join(dirPath, e.Name)
		node, err := c.b.Lookup(ctx, dir, e.Name)
		if err == nil {
			err = c.read(ctx, name, node)
			c.b.Forget(node.ID, 1)
		}
		if err := c.note(ctx, name, err); err != nil {
			return err
		}
	}
	return err
}

// Unreachable reports whether an error means that a backend's server is gone,
// so that it says nothing of the file at hand.
func Unreachable(b backends.Backend, err error) bool {
	if !b.Info().Remote {
		return false
	}
	switch backends.Errno(err) {
	case syscall.EIO, syscall.ETIMEDOUT, syscall.ENOTCONN, syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EHOSTUNREACH:
		return true
	}
	return false
}

// Entries lists a directory in order, without half-made files.
func Entries(ctx context.Context, b backends.Backend, dir backends.ID) ([]backends.Entry, error) {
	entries, err := b.List(ctx, dir)
	entries = slices.DeleteFunc(entries, func(e backends.Entry) bool { return strings.HasPrefix(e.Name, backends.TempPrefix) })
	slices.SortFunc(entries, func(a, b backends.Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, err
}

// Xattrs returns a node's extended attributes; a backend that holds none has none.
func Xattrs(ctx context.Context, b backends.Backend, id backends.ID) (map[string]string, error) {
	xattrs, err := b.Xattrs(ctx, id)
	if errors.Is(err, syscall.ENOTSUP) {
		return nil, nil
	}
	return xattrs, err
}

// Warnings returns what a backend says that it had to leave alone.
func Warnings(b backends.Backend) []string {
	warnings := []string{}
	if r, ok := backends.As[backends.Reporter](b); ok {
		warnings = append(warnings, r.Report().Warnings...)
	}
	return warnings
}

// EachBlock reads a file through buf, and skips its holes.
func EachBlock(ctx context.Context, b backends.Backend, id backends.ID, buf []byte, visit func(data []byte, off int64) error) error {
	for off, end := int64(0), int64(0); ctx.Err() == nil; {
		var err error
		if off >= end {
			if off, end, err = tree.NextData(ctx, b, id, off); errors.Is(err, syscall.ENXIO) {
				return nil
			} else if err != nil {
				return err
			}
		}
		n, err := b.ReadAt(ctx, id, buf[:min(int64(len(buf)), end-off)], off)
		if err != nil || n == 0 {
			return err
		}
		if err := visit(buf[:n], off); err != nil {
			return err
		}
		off += int64(n)
	}
	return ctx.Err()
}
