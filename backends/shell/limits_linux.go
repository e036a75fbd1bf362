package shell

import (
	"context"
	"encoding/binary"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/internal/host/process"
)

// An ordinary user seldom has a cgroup to subdivide, so a limit is held twice.
// An rlimit is exact, but covers the memory of one process only, and does not
// count root's processes. The totals are therefore watched as well.

const watchInterval = 25 * time.Millisecond

// overLimit says why a command was killed.
type overLimit string

func (o overLimit) Error() string { return string(o) }

// setLimits limits a sandbox's process 1, from which the others inherit. By now
// it has a user namespace, so that only the sandbox's processes count.
func (s *sandbox) setLimits(pid int) error {
	limits := map[int]uint64{}
	if s.opts.MaxMemory > 0 {
		limits[unix.RLIMIT_DATA] = uint64(s.opts.MaxMemory)
	}
	if s.opts.MaxProcesses > 0 {
		limits[unix.RLIMIT_NPROC] = uint64(s.opts.MaxProcesses) + 1
	}
	for resource, n := range limits {
		var old unix.Rlimit
		if err := unix.Prlimit(pid, resource, nil, &old); err != nil {
			return err
		}
		if err := unix.Prlimit(pid, resource, &unix.Rlimit{Cur: min(n, old.Cur), Max: min(n, old.Max)}, nil); err != nil {
			return err
		}
	}
	return nil
}

// watch returns nil once the command has ended, or the reason to kill it.
func (s *sandbox) watch(ctx context.Context, pid int, ended <-chan struct{}) error {
	var tick <-chan time.Time
	if s.opts.MaxMemory > 0 || s.opts.MaxProcesses > 0 {
		tick = time.Tick(watchInterval)
	}
	for {
		select {
		case <-ended:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-tick:
			if err := s.checkTotals(pid); err != nil {
				return err
			}
		}
	}
}

func (s *sandbox) checkTotals(pid int) error {
	pids, threads := process.Descendants(pid)
	if limit := s.opts.MaxProcesses; limit > 0 && threads > limit {
		return overLimit(fmt.Sprintf("the command was killed: it had over %d processes and threads", limit))
	}
	// The first sum is quick, and counts twice what a fork shares.
	if limit := s.opts.MaxMemory; limit > 0 && sumKB(pids, "status", "RssAnon", "RssShmem") > limit &&
		sumKB(pids, "smaps_rollup", "Pss_Anon", "Pss_Shmem") > limit {
		return overLimit(fmt.Sprintf("the command was killed: it used over %d MiB of memory", limit>>20))
	}
	return nil
}

// seccompFilter returns a program that takes the kernel's keyrings away, since
// no namespace does, and new user namespaces, which bubblewrap does only from 0.8.
// It cannot see the flags of clone3, so that is said not to exist, and programs
// fall back on clone. System calls of another ABI would pass it by, and fail too.
func seccompFilter() []byte {
	const (
		load, equals, atLeast     = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_JMP | unix.BPF_JGE
		hasBits                   = unix.BPF_JMP | unix.BPF_JSET
		numberAt, archAt, flagsAt = 0, 4, 16 // in struct seccomp_data
		x32                       = 1 << 30
	)
	program := []unix.SockFilter{
		{Code: load, K: archAt},
		{Code: equals, K: unix.AUDIT_ARCH_X86_64, Jf: 12},
		{Code: load, K: numberAt},
		{Code: atLeast, K: x32, Jt: 10},
		{Code: equals, K: unix.SYS_KEYCTL, Jt: 9},
		{Code: equals, K: unix.SYS_ADD_KEY, Jt: 8},
		{Code: equals, K: unix.SYS_REQUEST_KEY, Jt: 7},
		{Code: equals, K: unix.SYS_CLONE3, Jt: 6},
		{Code: equals, K: unix.SYS_CLONE, Jt: 1},
		{Code: equals, K: unix.SYS_UNSHARE, Jf: 3},
		{Code: load, K: flagsAt},
		{Code: hasBits, K: unix.CLONE_NEWUSER, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
	}
	switch runtime.GOARCH {
	case "amd64":
	case "arm64":
		program[1].K = unix.AUDIT_ARCH_AARCH64
	default:
		program = program[2:]
	}
	encoded, _ := binary.Append(nil, binary.NativeEndian, program) // the type has a fixed size
	return encoded
}
