package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/wholefile"
)

const (
	// timeLayout is how touch takes a time and stat prints one, in UTC.
	timeLayout = "2006-01-02 15:04:05.999999999"
	// maxInlineFile is the largest file that travels inside a script.
	maxInlineFile = 128 << 10
	// plainMode is what a new file has without a call to chmod.
	plainMode       = 0o644
	parallelUploads = 3
)

// commit turns changes into as few scripts as will hold them.
type commit struct {
	files
	changes []wholefile.Change
	results []wholefile.Result

	ops    *operations
	owners []int // the change behind each of the operations
	// dirs are the directories whose attributes wait until their entries are put:
	// that would change their times, and their modes may forbid it.
	dirs  []int
	parts []string // what has been uploaded
}

func (f files) Commit(ctx context.Context, changes []wholefile.Change) ([]wholefile.Result, error) {
	c := &commit{files: f, changes: changes, results: make([]wholefile.Result, len(changes)), ops: newOperations()}
	defer func() { f.box.discard(c.parts...) }()
	for i := range changes {
		if err := c.add(ctx, i); err != nil {
			return nil, err
		}
		if len(c.ops.body) >= chunkSize {
			if err := c.flush(ctx); err != nil {
				return nil, err
			}
		}
	}
	c.settleDirs()
	return c.results, c.flush(ctx)
}

func (c *commit) act(i int, name string, args ...string) {
	c.owners = append(c.owners, i)
	c.ops.act(name, args...)
}

func (c *commit) add(ctx context.Context, i int) error {
	change := &c.changes[i]
	target := c.remote(change.Path)
	if change.Op == wholefile.Remove || change.Op == wholefile.Rename {
		c.settleDirs()
	}
	switch op, isDir := change.Op, change.Mode.IsDir(); {
	case op == wholefile.Put && isDir:
		c.act(i, "make_dir", target)
		c.dirs = append(c.dirs, i)
	case op == wholefile.SetAttr && isDir:
		c.dirs = append(c.dirs, i)
	case op == wholefile.Put:
		return c.put(ctx, i)
	case op == wholefile.SetAttr:
		c.setAttr(i)
	case op == wholefile.Remove && isDir:
		c.act(i, "remove_dir", target)
	case op == wholefile.Remove:
		c.act(i, "remove_file", target)
	case op == wholefile.Rename && change.Again:
		c.act(i, "rename_again", c.remote(change.From), target)
	case op == wholefile.Rename:
		c.act(i, "rename", c.remote(change.From), target)
	default:
		c.results[i].Err = syscall.ENOTSUP
	}
	return nil
}

func (c *commit) setAttr(i int) {
	e := c.changes[i].Entry
	c.act(i, "set_attr", c.remote(e.Path), modeText(e.Mode), timeText(e.Mtime), timeText(e.Atime))
}

func (c *commit) settleDirs() {
	for _, i := range slices.Backward(c.dirs) {
		c.setAttr(i)
	}
	c.dirs = nil
}

// modeText has five digits, without which chmod leaves a directory's setgid bit.
func modeText(m backends.Mode) string { return fmt.Sprintf("%05o", m.Perm()) }

func timeText(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(timeLayout)
}

func (c *commit) put(ctx context.Context, i int) error {
	change := &c.changes[i]
	target, mode := c.remote(change.Path), modeText(change.Mode)
	if change.Mode.Perm() == plainMode {
		mode = ""
	}
	args := []string{target, path.Join(path.Dir(target), tempName()), mode, timeText(change.Mtime), timeText(change.Atime)}
	switch {
	case change.Mode.IsSymlink():
		args = append(args, "symlink", change.Target)
	case len(change.Data) <= maxInlineFile:
		args = append(args, "inline", printfFormat(change.Data))
	default:
		parts, err := c.uploadParts(ctx, change.Data)
		c.parts = append(c.parts, parts...)
		if err != nil {
			return err
		}
		args = append(append(args, "parts", itoa(int64(len(change.Data)))), parts...)
	}
	c.act(i, "put", args...)
	return nil
}

// uploadParts returns the scratch files that hold data, also those made before a failure.
func (c *commit) uploadParts(ctx context.Context, data []byte) ([]string, error) {
	chunks := slices.Collect(slices.Chunk(data, chunkSize))
	parts := make([]string, len(chunks))
	var group errgroup.Group
	group.SetLimit(parallelUploads)
	for i, chunk := range chunks {
		group.Go(func() (err error) {
			parts[i], err = c.box.upload(ctx, chunk)
			return err
		})
	}
	return parts, group.Wait()
}

// flush runs the operations gathered so far, and learns the versions of what they put.
func (c *commit) flush(ctx context.Context) error {
	ops, owners := c.ops, c.owners
	c.ops, c.owners = newOperations(), nil
	if len(owners) == 0 {
		return nil
	}
	put := map[string]int{}
	for _, i := range owners {
		if change := &c.changes[i]; change.Op == wholefile.Put && change.Mode.IsFile() {
			put[c.remote(change.Path)] = i
		}
	}
	if len(put) > 0 {
		ops.try("describe", slices.Collect(maps.Keys(put))...)
	}
	outcomes, err := ops.run(ctx, c.box.change)
	if err != nil {
		return err
	}
	for n, i := range owners {
		c.results[i].Err = cmp.Or(c.results[i].Err, outcomes[n].err())
	}
	if len(put) == 0 {
		return nil
	}
	entries, err := parseEntries(outcomes[len(owners)].data)
	for _, e := range entries {
		if i, ok := put[e.Path]; ok && c.results[i].Err == nil && isAsPut(e, &c.changes[i]) {
			c.results[i].Version = e.Version
		}
	}
	return err
}

// isAsPut reports whether no one has written to the file since it was put.
func isAsPut(e wholefile.Entry, put *wholefile.Change) bool {
	return e.Size == int64(len(put.Data)) && (e.Mtime.Equal(put.Mtime) || e.Mtime.Equal(put.Mtime.Truncate(time.Second)))
}
