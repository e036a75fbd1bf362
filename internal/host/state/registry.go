package state

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/internal/host/process"
)

// Running is a workspace whose daemon is listening.
type Running struct {
	Mountpoint, Socket string

	pid uint32 // 0 if not known
}

// Suspended returns an error if the daemon is stopped, as by Ctrl-Z. Whatever
// called it or its mount would wait until it runs again.
func (w Running) Suspended() error {
	if process.Read(w.pid).State != process.Stopped {
		return nil
	}
	return fmt.Errorf("the daemon of %s is suspended: let it run again with `fg` or `kill -CONT %d`", w.Mountpoint, w.pid)
}

// A running workspace is listed in a file of three fields, split by NULs.
const registryFormat = "deepmount-running-1"

func registries(create bool) []string {
	var dirs []string
	if home := Home(); home != "" {
		dirs = append(dirs, filepath.Join(home, "running"))
	}
	if err := trustSpare(create); err == nil {
		dirs = append(dirs, filepath.Join(Spare(), "running"))
	}
	return dirs
}

// Register lists a workspace, so that commands find it, until unregister is
// called. It is listed twice: the home may be read-only or differ from one shell
// to the next, and /tmp may be cleaned.
func Register(w Running) (unregister func(), err error) {
	var files []string
	for _, dir := range registries(true) {
		file := filepath.Join(dir, fmt.Sprintf("%s-%d", digest(w.Mountpoint), os.Getpid()))
		failure := os.MkdirAll(dir, 0o700)
		if failure == nil {
			failure = os.WriteFile(file, []byte(registryFormat+"\x00"+w.Mountpoint+"\x00"+w.Socket+"\x00"), 0o600)
		}
		err = errors.Join(err, failure)
		if failure == nil {
			files = append(files, file)
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("cannot list the workspace as running: set XDG_STATE_HOME to a directory that you may write to: %w", err)
	}
	return func() {
		for _, file := range files {
			_ = os.Remove(file) // List clears what is left
		}
	}, nil
}

// listed yields the registry's files, and what each says.
func listed(yield func(file string, w Running) bool) {
	for _, dir := range registries(false) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			file := filepath.Join(dir, entry.Name())
			text, _ := os.ReadFile(file)
			fields := strings.Split(string(text), "\x00")
			if len(fields) == 4 && fields[0] == registryFormat && !yield(file, Running{Mountpoint: fields[1], Socket: fields[2]}) {
				return
			}
		}
	}
}

// Sockets returns the sockets on the list, without asking who still listens.
func Sockets() []string {
	var sockets []string
	for _, w := range listed {
		sockets = append(sockets, w.Socket)
	}
	return sockets
}

// Forget takes the earlier users of a socket off the list.
func Forget(socket string) {
	for file, w := range listed {
		if w.Socket == socket {
			_ = os.Remove(file)
		}
	}
}

// List returns this user's running workspaces for which keep is true, by
// mountpoint, and forgets those that have died.
func List(keep func(mountpoint string) bool) []Running {
	var all []Running
	for file, w := range listed {
		same := func(seen Running) bool { return seen.Mountpoint == w.Mountpoint && seen.Socket == w.Socket }
		if !keep(w.Mountpoint) || slices.ContainsFunc(all, same) {
			continue
		}
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: w.Socket})
		switch {
		case err == nil:
			w.pid = peer(conn)
			_ = conn.Close()
		case errors.Is(err, syscall.ENOENT) && !process.HasExited(pidIn(file)):
			continue // its socket may be in another mount namespace
		case errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ECONNREFUSED):
			_ = os.Remove(file)
			continue
		}
		all = append(all, w)
	}
	slices.SortFunc(all, func(a, b Running) int { return strings.Compare(a.Mountpoint, b.Mountpoint) })
	return all
}

// pidIn returns the process id that ends the name of a file of the registry.
func pidIn(file string) uint32 {
	pid, _ := strconv.ParseUint(file[strings.LastIndexByte(file, '-')+1:], 10, 32)
	return uint32(pid)
}
