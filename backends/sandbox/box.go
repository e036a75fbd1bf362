package sandbox

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/pace"
	"github.com/deepmount/deepmount/internal/format"
)

const (
	// maxInline is the longest program that fits a command line once it is encoded.
	maxInline = 35 << 10
	// chunkSize is the most content that one request or answer carries.
	chunkSize = 4 << 20
	// maxCalls leaves room for commands under the lowest limit of any provider.
	maxCalls    = 6
	maxAttempts = 5
	callTimeout = 30 * time.Second
)

// tempPrefix starts the names of the backend's own half-made files, which it does
// not list. Its callers' temporary files are files like any other.
const tempPrefix = backends.TempPrefix + "box-"

func tempName() string { return tempPrefix + rand.Text() }

// box runs scripts in one sandbox, and knows how long that has to live.
type box struct {
	provider Provider
	id       string
	lifetime time.Duration
	scratch  string // a directory in the sandbox that is ours alone
	calls    chan struct{}

	changing pace.Lock // held while a script with a change number runs; taken before mu
	changes  uint64

	mu       sync.Mutex
	deadline time.Time
	gone     error    // never cleared
	trash    []string // scratch files for the next script to delete
}

func newBox(p Provider, id string, lifetime time.Duration, deadline time.Time) *box {
	return &box{
		provider: p, id: id, lifetime: lifetime, deadline: deadline,
		scratch: "/tmp/" + tempName(), calls: make(chan struct{}, maxCalls), changing: pace.NewLock(),
	}
}

func (b *box) String() string { return b.provider.Kind() + ":" + b.id }

func (b *box) state() (deadline time.Time, gone error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.deadline, b.gone
}

// connect wakes the sandbox and renews its life, or learns that it is gone.
func (b *box) connect(ctx context.Context) error {
	if _, gone := b.state(); gone != nil {
		return gone
	}
	deadline, err := b.provider.Connect(ctx, b.id, b.lifetime)
	b.mu.Lock()
	defer b.mu.Unlock()
	if errors.Is(err, ErrGone) {
		b.gone = fmt.Errorf("%s: %w", b, ErrGone)
		return b.gone
	}
	if err == nil && !deadline.IsZero() {
		b.deadline = deadline
	}
	return err
}

func isBusy(err error) bool {
	_, ok := errors.AsType[*BusyError](err)
	return ok
}

func isPassing(err error) bool {
	errno := backends.Errno(err)
	return errno != syscall.EACCES && errno != syscall.EINVAL && errno != syscall.ESTALE
}

func never(error) bool { return false }

// persist repeats attempt while it is turned away, for as long as ctx allows, and
// a few times after a failure for which again is true.
func persist(ctx context.Context, again func(error) bool, attempt func() error) error {
	for tries, failures := 1, 0; ; tries++ {
		err := attempt()
		if err == nil || ctx.Err() != nil {
			return err
		}
		pause := pace.Backoff(tries)
		if busy, ok := errors.AsType[*BusyError](err); ok {
			pause = max(pause, busy.RetryAfter)
		} else {
			failures++
			if failures == maxAttempts || !again(err) {
				return err
			}
		}
		if !pace.Fits(ctx, pause) || pace.Sleep(ctx, pause) != nil {
			return err
		}
	}
}

// request sends something to the sandbox that may arrive twice. A failure is
// followed by connecting, which mends a sleeping sandbox or a broken socket, and
// is the only way to tell that a sandbox is gone.
func (b *box) request(ctx context.Context, send func() error) error {
	if _, gone := b.state(); gone != nil {
		return gone
	}
	select {
	case b.calls <- struct{}{}:
		defer func() { <-b.calls }()
	case <-ctx.Done():
		return ctx.Err()
	}
	failed := false
	return b.failure(persist(ctx, isPassing, func() error {
		if failed {
			if err := b.connect(ctx); isBusy(err) || !isPassing(err) {
				return err
			}
		}
		err := send()
		failed = err != nil && !isBusy(err)
		if failed && ctx.Err() == nil {
			return errors.New(err.Error()) // Even a refusal may pass once the sandbox is awake.
		}
		return err
	}))
}

// failure keeps the errno of a connection from being taken for that of a file.
func (b *box) failure(err error) error {
	switch {
	case err == nil || errors.Is(err, ErrGone):
		return err
	case errors.Is(err, context.DeadlineExceeded):
		return backends.Errorf(syscall.ETIMEDOUT, "%s does not answer", b)
	}
	return backends.Errorf(syscall.EIO, "%s: %v", b, err)
}

// discard has scratch files deleted along with the next call.
func (b *box) discard(paths ...string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.trash = append(b.trash, paths...)
}

func (b *box) upload(ctx context.Context, data []byte) (path string, err error) {
	err = b.request(ctx, func() error {
		// Each attempt has its own name, as one that failed may still be writing.
		path, err = b.provider.Upload(ctx, tempName(), data)
		if err != nil && path != "" {
			b.discard(path)
		}
		return err
	})
	return path, err
}

// send hands deliver a function that runs s once, and returns the sections of the answer.
func (b *box) send(ctx context.Context, s *script, deliver func(context.Context, func() error) error) (sections [][]byte, err error) {
	b.mu.Lock()
	trash := b.trash
	b.trash = nil
	b.mu.Unlock()
	defer func() {
		if err != nil {
			b.discard(trash...)
		}
	}()

	program, mark := s.text(b.scratch, trash)
	var line string
	if len(program) <= maxInline {
		line = "echo " + base64.StdEncoding.EncodeToString(program) + " | base64 -d | sh"
	} else {
		path, err := b.upload(ctx, program)
		if err != nil {
			return nil, err
		}
		defer b.discard(path)
		line = "sh " + format.ShellWord(path) + " </dev/null"
	}
	err = deliver(ctx, func() error {
		output, err := b.provider.Run(ctx, line)
		if err == nil {
			sections, err = unframe(output, mark)
		}
		return err
	})
	return sections, err
}

// ask runs a script that may run twice.
func (b *box) ask(ctx context.Context, s *script) ([][]byte, error) { return b.send(ctx, s, b.request) }

// change runs a script that takes effect at most once, however often it is sent.
func (b *box) change(ctx context.Context, s *script) ([][]byte, error) {
	if err := b.changing.Acquire(ctx); err != nil {
		return nil, err
	}
	defer b.changing.Release()
	b.changes++
	s.change = b.changes
	sections, err := b.ask(ctx, s)
	if err == nil {
		// The one before is now too old to run, and so needs its answer no more.
		b.discard(fmt.Sprintf("%s/change-%d", b.scratch, s.change-1))
	}
	return sections, err
}
