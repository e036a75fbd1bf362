// Package sandbox is a backend whose files are in a remote sandbox, and which runs
// commands there. The packages below it hold a [Provider] for each vendor.
//
// Everything is done by shell scripts, because the vendors' own file calls follow
// links, delete whole trees or refuse to replace. The image needs sh, base64, grep,
// find and the core utilities, from GNU or BusyBox.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/pace"
	"github.com/deepmount/deepmount/backends/internal/wholefile"
	"github.com/deepmount/deepmount/internal/host/remote"
	"github.com/deepmount/deepmount/internal/tree"
)

const (
	defaultCacheTTL = 2 * time.Second
	// startTimeout allows for an image to be pulled or built.
	startTimeout = 10 * time.Minute
	// storeTimeout allows for a search of a large tree, or thousands of changes.
	storeTimeout  = time.Minute
	renewInterval = time.Minute
	maxLifetime   = 365 * 24 * time.Hour
)

// Options say which sandbox to use, and how.
type Options struct {
	// ID names a sandbox to attach to, which is never destroyed. If it is empty, a
	// sandbox is created.
	ID string
	// Image is what to create it from, in the provider's terms.
	Image string
	// Lifetime is how long the sandbox outlives the backend where the provider can
	// keep it alive, and else its whole life. Zero is the provider's default.
	Lifetime time.Duration
	// Keep leaves a created sandbox running at Close.
	Keep bool
	// Path is where the backend is in the workspace. Empty means "/".
	Path string
	// Dir is the sandbox's directory to show, which is made if it is missing. Empty means Path.
	Dir string
	// CacheTTL is how long a listing is trusted between commands. Zero means 2 s.
	CacheTTL time.Duration
	// StateDir is a directory for this backend alone. A created sandbox is noted
	// there until it is destroyed, so that the next Open finds it again, and files
	// that could not be stored are saved there. If it is empty, neither happens.
	StateDir string
}

// backend is a directory in a sandbox.
type backend struct {
	*wholefile.FS
	box        *box
	path, root string // the directory's path in the workspace, and in the sandbox
	aligned    atomic.Bool

	origin     origin
	keep       atomic.Bool
	recordFile string // empty if the sandbox is not noted

	stopRenewing func()
}

var _ remote.Sandbox = (*backend)(nil)

// origin says how a sandbox was come by.
type origin string

const (
	attached origin = "attached"
	created  origin = "created"
	resumed  origin = "resumed" // created by an earlier Open
)

// Open creates a sandbox, finds the one that it created before, or attaches to
// one. It takes p over, also if it fails.
//
// The backend is also a [backends.Executor], a [backends.Finder], a
// [backends.Watcher] and a [backends.Reporter]. Commands take no input. Close
// destroys the sandbox, unless it was attached to or is to be kept.
func Open(ctx context.Context, p Provider, o Options) (backends.Backend, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	b := &backend{path: path.Clean(cmp.Or(o.Path, "/"))}
	b.keep.Store(o.Keep)
	if err := b.acquire(ctx, p, o); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", p.Kind(), err), p.Close())
	}
	if err := b.prepare(ctx, cmp.Or(o.Dir, b.path)); err != nil {
		b.Abandon()
		return nil, errors.Join(err, b.release())
	}
	options := wholefile.Options{
		Info:        backends.Info{Kind: p.Kind(), Persistent: o.Keep || b.origin == attached, Remote: true, SyncOnClose: true},
		TTL:         cmp.Or(o.CacheTTL, defaultCacheTTL),
		MaxFileSize: maxFileSize,
		Timeout:     storeTimeout,
	}
	if o.StateDir != "" {
		options.RescueDir = filepath.Join(o.StateDir, "rescued")
	}
	b.FS = wholefile.New(files{b.box, b.root}, options)
	b.startRenewing()
	return b, nil
}

func (o Options) check() error {
	for _, p := range []string{o.Path, o.Dir} {
		if p != "" && !path.IsAbs(p) || strings.ContainsRune(p, 0) {
			return fmt.Errorf("the directory %q must be an absolute path", p)
		}
	}
	switch {
	case o.ID != "" && o.Image != "":
		return errors.New("an image is for a new sandbox; leave out either it or the id")
	case o.Lifetime < 0 || o.Lifetime > maxLifetime:
		return fmt.Errorf("the lifetime %s is not between 0 and %s", o.Lifetime, maxLifetime)
	case o.CacheTTL < 0:
		return errors.New("the time to cache for cannot be negative")
	}
	return nil
}

// acquire settles on a sandbox.
func (b *backend) acquire(ctx context.Context, p Provider, o Options) (err error) {
	if err := o.check(); err != nil {
		return err
	}
	r := remote.Record{ID: o.ID}
	b.origin = attached
	if o.ID == "" && o.StateDir != "" {
		if err := os.MkdirAll(o.StateDir, 0o700); err != nil {
			return err
		}
		b.origin, b.recordFile = resumed, remote.RecordFile(o.StateDir, p.Kind())
		r, err = remote.ReadRecord(b.recordFile)
		if err != nil {
			return err
		}
	}
	if r.ID == "" {
		b.origin = created
		r, err = create(ctx, p, o, b.recordFile)
		if err != nil {
			return err
		}
	}
	b.box = newBox(p, r.ID, o.Lifetime, r.Deadline)
	return nil
}

// prepare waits for the sandbox, and makes the directory.
func (b *backend) prepare(ctx context.Context, dir string) error {
	err := persist(ctx, isPassing, func() error { return b.box.connect(ctx) })
	if errors.Is(err, ErrGone) && b.origin == resumed {
		return fmt.Errorf("%w, with the files of the last mount; mount again to start with a new one", err)
	}
	if err != nil {
		return b.box.failure(err)
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	ops := newOperations()
	ops.try("prepare", path.Clean(dir))
	outcomes, err := ops.run(ctx, b.box.ask)
	if err != nil {
		return err
	}
	if err := outcomes[0].err(); err != nil {
		if strings.HasPrefix(outcomes[0].complaints, "the image") {
			return fmt.Errorf("%s: %s; use one with the GNU or BusyBox utilities", b.box, outcomes[0].complaints)
		}
		return fmt.Errorf("%s: cannot use %s (%w); choose a directory that the sandbox's user may write to, such as one in /tmp or, to outlast a stop, in its home directory", b.box, dir, err)
	}
	b.root = string(outcomes[0].data)
	b.aligned.Store(path.Clean(dir) == b.path)
	return nil
}

// startRenewing keeps the sandbox alive, and notices when it is not.
func (b *backend) startRenewing() {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	b.stopRenewing = func() { cancel(); <-done }
	go func() {
		defer close(done)
		for {
			pause := renewInterval
			if deadline, _ := b.box.state(); time.Until(deadline) > 0 {
				pause = max(min(pause, time.Until(deadline)/3), time.Second/2)
			}
			if pace.Sleep(ctx, pause) != nil {
				return
			}
			call, cancel := context.WithTimeout(ctx, callTimeout)
			err := persist(call, isPassing, func() error { return b.box.connect(call) })
			cancel()
			if errors.Is(err, ErrGone) {
				b.Suspect()
				return
			}
		}
	}()
}

// Report adds the sandbox's id, directory, origin and deadline to what is pending.
func (b *backend) Report() backends.Report {
	r := b.FS.Report()
	r.Details = map[string]string{"id": b.box.id, "dir": b.root, "origin": string(b.origin)}
	deadline, gone := b.box.state()
	if !deadline.IsZero() {
		r.Details["deadline"] = deadline.UTC().Format(time.RFC3339)
	}
	if stopper, ok := b.box.provider.(remote.Stopper); ok && tree.Within(b.root, stopper.VolatileDir()) {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%s loses %s when it stops, as it does once nothing has kept it awake for its lifetime; to keep the files, choose a dir outside %s",
			b.box, b.root, stopper.VolatileDir()))
	}
	if gone != nil {
		r.Error = gone.Error()
	}
	return r
}

// Abandon implements [remote.Sandbox].
func (b *backend) Abandon() { b.keep.Store(b.origin != created) }

// Close stores what is pending, and destroys the sandbox unless it was attached
// to or is to be kept.
func (b *backend) Close() error {
	err := b.FS.Close()
	b.stopRenewing()
	return errors.Join(err, b.release())
}

func (b *backend) release() error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	p := b.box.provider
	switch _, gone := b.box.state(); {
	case gone != nil:
	case b.origin == attached || b.keep.Load():
		if b.root != "" {
			b.box.discard(b.box.scratch)
			_, _ = b.box.ask(ctx, &script{}) // At worst, scratch files stay in its /tmp.
		}
		return p.Close()
	default:
		if err := destroy(ctx, p, b.box.id); err != nil {
			return errors.Join(err, p.Close())
		}
	}
	if b.recordFile == "" {
		return p.Close()
	}
	return errors.Join(os.RemoveAll(b.recordFile), p.Close())
}
