package state

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/internal/process"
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
	if trustSpare(create) == nil {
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
		if err = errors.Join(err, failure); failure == nil {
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

// List returns this user's running workspaces for which keep is true, by
// mountpoint, and forgets those that have died.
func List(keep func(mountpoint string) bool) []Running {
	var all []Running
	for _, dir := range registries(false) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			file := filepath.Join(dir, entry.Name())
			text, _ := os.ReadFile(file)
			fields := strings.Split(string(text), "\x00")
			if len(fields) != 4 || fields[0] != registryFormat || !keep(fields[1]) {
				continue
			}
			w := Running{Mountpoint: fields[1], Socket: fields[2]}
			if slices.ContainsFunc(all, func(seen Running) bool { return seen.Mountpoint == w.Mountpoint && seen.Socket == w.Socket }) {
				continue
			}
			conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: w.Socket})
			if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT) {
				_ = os.Remove(file)
				continue
			}
			if err == nil {
				w.pid = peer(conn)
				_ = conn.Close()
			}
			all = append(all, w)
		}
	}
	slices.SortFunc(all, func(a, b Running) int { return strings.Compare(a.Mountpoint, b.Mountpoint) })
	return all
}
