// Package state knows where a workspace keeps its own files, and which
// workspaces are running.
package state

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/internal/tree"
)

// Home returns the directory of this user's deepmount state, or "" if the user
// has no home.
func Home() string {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "deepmount")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".local", "state", "deepmount")
	}
	return ""
}

// Spare returns the directory for what has no room or no home elsewhere. It is
// the same whatever the environment says.
func Spare() string { return fmt.Sprintf("/tmp/deepmount-%d", os.Getuid()) }

// trustSpare checks that no other user has put Spare in place.
func trustSpare(create bool) error {
	if create {
		_ = os.Mkdir(Spare(), 0o700) // the check below says what is wrong
	}
	var st syscall.Stat_t
	if err := syscall.Lstat(Spare(), &st); err != nil {
		return fmt.Errorf("%s: %w", Spare(), err)
	}
	if st.Mode&syscall.S_IFMT != syscall.S_IFDIR || int(st.Uid) != os.Getuid() || st.Mode&0o077 != 0 {
		return fmt.Errorf("%s is not a private directory of yours: have it removed", Spare())
	}
	return nil
}

func digest(path string) string {
	sum := sha256.Sum256([]byte(path))
	return hex.EncodeToString(sum[:6])
}

// Default returns the state directory of the workspace at a canonical path.
// Users' stores are found by it, so it must never change.
func Default(mountpoint string) (string, error) {
	home := Home()
	if home == "" {
		return "", fmt.Errorf("neither HOME nor XDG_STATE_HOME is set: name a state directory with --state")
	}
	name := filepath.Base(mountpoint)
	name = strings.ToValidUTF8(name[:min(len(name), 24)], "")
	return Canonical(filepath.Join(home, strings.Trim(name, "/")+"-"+digest(mountpoint)))
}

// Socket returns the path of a state directory's socket, which is elsewhere if
// it would be too long for a socket's address.
func Socket(dir string) (string, error) {
	if path := filepath.Join(dir, "socket"); len(path) <= 100 {
		return path, nil
	}
	return filepath.Join(Spare(), digest(dir)+".socket"), trustSpare(true)
}

// Canonical makes a path absolute and resolves its symlinks, as far as it
// exists. It does not look into a workspace, whose daemon may be dead.
func Canonical(path string) (string, error) {
	if !filepath.IsAbs(path) {
		// Not $PWD, by which ".." may be another directory than the kernel's.
		cwd, err := syscall.Getwd()
		if err != nil {
			return "", fmt.Errorf("finding the current directory: %w", err)
		}
		path = cwd + "/" + path
	}
	workspaces, _ := mounts.Workspaces()
	inWorkspace := func(path string) bool {
		for _, dir := range workspaces {
			if tree.Within(path, dir) {
				return true
			}
		}
		return false
	}
	done, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(done, rest[0])
		rest = rest[1:]
		target := ""
		if !inWorkspace(next) {
			target, _ = os.Readlink(next)
		}
		if target == "" {
			done = next
			continue
		}
		links++
		if links > 40 {
			return "", fmt.Errorf("%s: %w", path, syscall.ELOOP)
		}
		if filepath.IsAbs(target) {
			done = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return done, nil
}

// Resolve expands a leading ~, which no shell does in the middle of a SPEC,
// and makes a path absolute. An empty path stays empty.
func Resolve(base, path string) string {
	if rest, ok := strings.CutPrefix(path+"/", "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(base, path)
}
