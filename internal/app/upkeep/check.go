// Package upkeep checks a store that is not mounted, and copies one into another.
package upkeep

import (
	"context"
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

// newProblem returns a problem that JSON can carry, whatever the path.
func newProblem(path string, err error) Problem {
	return Problem{format.EscapePath(path), strings.ReplaceAll(err.Error(), "\n", "; ")}
}

// Checked is what a check found. Files counts all names but directories'.
type Checked struct {
	Files       int64     `json:"files"`
	Directories int64     `json:"directories"`
	Bytes       int64     `json:"bytes"`
	Damaged     []Problem `json:"damaged"`
	Structure   []string  `json:"structure"`
	Warnings    []string  `json:"warnings"`
}

// OK reports whether nothing is wrong.
func (r Checked) OK() bool { return len(r.Damaged)+len(r.Structure) == 0 }

// Check reads all that a backend holds, and names what it cannot read. It calls
// progress with the result so far as it goes.
func Check(ctx context.Context, b backends.Backend, progress func(Checked)) (Checked, error) {
	c := checker{progress: progress, buf: make([]byte, 1<<20), Checked: Checked{Damaged: []Problem{}, Structure: []string{}}}
	if v, ok := backends.As[Verifier](b); ok {
		faults, err := v.Verify(ctx)
		if err != nil {
			return c.Checked, err
		}
		for _, fault := range faults {
			c.Structure = append(c.Structure, fault.Error())
		}
	}
	err := tree.Walker{
		Select: c.count,
		Enter:  func(n tree.Node) error { return c.read(ctx, n) },
		Failed: c.note,
	}.Walk(ctx, tree.Dir(b, backends.Root, "/"))
	c.Warnings = warnings(b)
	return c.Checked, err
}

type checker struct {
	Checked
	progress func(Checked)
	buf      []byte
}

func (c *checker) count(_ tree.Node, e backends.Entry) bool {
	if e.Type.IsDir() {
		c.Directories++
	} else {
		c.Files++
	}
	c.progress(c.Checked)
	return true
}

// note records an error against a path, or returns it if it ends the check.
func (c *checker) note(n tree.Node, err error) error {
	if unreachable(n.Backend, err) {
		return err
	}
	c.Damaged = append(c.Damaged, newProblem(n.Path, err))
	return nil
}

func (c *checker) read(ctx context.Context, n tree.Node) error {
	var err error
	switch {
	case n.Mode.IsSymlink():
		_, err = n.Backend.Readlink(ctx, n.ID)
	case n.Mode.IsFile():
		err = n.EachBlock(ctx, c.buf, func(data []byte, _ int64) error {
			c.Bytes += int64(len(data))
			c.progress(c.Checked)
			return nil
		})
	}
	if err == nil {
		_, err = n.Xattrs(ctx)
	}
	if err != nil && n.Mode.IsDir() {
		return c.note(n, err) // its entries may still be readable
	}
	return err
}

// unreachable reports whether an error means that a backend's server is gone,
// so that it says nothing of the file at hand.
func unreachable(b backends.Backend, err error) bool {
	if !b.Info().Remote {
		return false
	}
	switch backends.Errno(err) {
	case syscall.EIO, syscall.ETIMEDOUT, syscall.ENOTCONN, syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EHOSTUNREACH:
		return true
	}
	return false
}

// warnings returns what a backend says that it had to leave alone.
func warnings(b backends.Backend) []string {
	if r, ok := backends.As[backends.Reporter](b); ok {
		return append([]string{}, r.Report().Warnings...)
	}
	return []string{}
}
