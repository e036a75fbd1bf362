package mount

import (
	"cmp"
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree"
)

// Threads bounds what the threads of a [Host] may use. Zero fields have their defaults.
type Threads struct {
	// MaxAge deletes a thread that has not been used for so long. By default none is.
	MaxAge Duration `toml:"max-age"`
	// Idle closes the stores of a thread that has not been used for so long; a
	// minute by default. Its next call opens them again.
	Idle Duration `toml:"idle"`
	// MaxOpen bounds the threads that are open at once, and with them the
	// descriptors. By default it is 256, or an eighth of the descriptor limit.
	MaxOpen int `toml:"max-open"`
	// MaxMemory bounds the content of all memory routes; half of the RAM by
	// default. MaxMemoryEach bounds one thread's; an eighth of that by default.
	MaxMemory     Size `toml:"max-memory"`
	MaxMemoryEach Size `toml:"max-memory-each"`
	// MaxCommands bounds the commands that run at once; a quarter of MaxOpen by
	// default. MaxCommandsEach bounds one thread's; an eighth of that by default,
	// and at least two. Further commands wait their turn.
	MaxCommands     int `toml:"max-commands"`
	MaxCommandsEach int `toml:"max-commands-each"`
}

// budgets are those bounds, with the defaults filled in.
type budgets struct {
	open         int
	idle, maxAge time.Duration
	memory       *tree.Quota
	memoryEach   int64
	commands     slots
	commandsEach int
}

// historyMemoryEach is the default for the RAM of one thread's history.
const historyMemoryEach = 8 << 20

func newBudgets(c Threads) (budgets, error) {
	if c.MaxAge.Duration < 0 || c.Idle.Duration < 0 || min(c.MaxOpen, c.MaxCommands, c.MaxCommandsEach) < 0 || min(c.MaxMemory, c.MaxMemoryEach) < 0 {
		return budgets{}, errors.New("a limit for threads is negative: use 0 for the default")
	}
	descriptors := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors)                          // else the usual limit stands
	usual, _ := memory.New(memory.Options{}).Usage(context.Background(), backends.Root) // cannot fail
	b := budgets{
		open: cmp.Or(c.MaxOpen, int(min(256, max(1, descriptors.Cur/8)))), idle: cmp.Or(c.Idle.Duration, time.Minute), maxAge: c.MaxAge.Duration,
		memory: &tree.Quota{Limit: cmp.Or(int64(c.MaxMemory), int64(usual.Free))},
	}
	if b.maxAge > 0 {
		b.idle = min(b.idle, b.maxAge/2) // only a closed thread expires
	}
	b.memoryEach = cmp.Or(int64(c.MaxMemoryEach), b.memory.Limit/8)
	b.commands = make(slots, cmp.Or(c.MaxCommands, max(2, b.open/4)))
	b.commandsEach = cmp.Or(c.MaxCommandsEach, max(2, cap(b.commands)/8))
	return b, nil
}

// slots is a semaphore whose waiters are served in order.
type slots chan struct{}

// queuedExecutor runs a command once there is a free slot in each of the queues.
// The thread's own comes first, so that its backlog stands in no other's way.
type queuedExecutor struct {
	backends.Executor
	queues []slots
}

func (e queuedExecutor) Execute(ctx context.Context, c backends.Command) (int, error) {
	var timeUp <-chan time.Time
	if c.Timeout > 0 {
		timeUp = time.After(c.Timeout)
	}
	for _, queue := range e.queues {
		select {
		case queue <- struct{}{}:
			defer func() { <-queue }()
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		case <-timeUp:
			return 0, backends.Errorf(syscall.EAGAIN, "the command did not start: for %s, %d others were running, which is the limit; try again later", c.Timeout, cap(queue))
		}
	}
	return e.Executor.Execute(ctx, c)
}
