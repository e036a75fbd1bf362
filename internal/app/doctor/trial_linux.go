package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/fusefs"
	"github.com/deepmount/deepmount/internal/host/mounts"
)

// trialMount finds what only trying does, such as a missing capability or an
// AppArmor rule. Those go by the place, so it tries the one that the user means.
func trialMount(dir string) (Status, string, string) {
	if fusefs.Available() != nil {
		return Problem, "not tried", "mend the problems above"
	}
	place, remove, err := prepare(dir)
	defer remove()
	if err != nil {
		return Problem, "not tried: " + err.Error(), "name an empty or new directory that you can write to"
	}
	if m, ok := mounts.At(place); ok && m.Type == mounts.Type {
		return Note, "not tried: " + place + " is a mounted workspace", "unmount it, or name another directory"
	}
	err = mountAndList(place)
	if err != nil {
		cause, fix, _ := strings.Cut(err.Error(), "; ")
		if fix == "" || errors.Is(err, fusefs.ErrUnavailable) {
			fix = containerFix
		}
		return Problem, cause, fix
	}
	if dir == "" {
		return OK, "a trial mount in " + filepath.Dir(place) + " worked", ""
	}
	return OK, "a trial mount on " + place + " worked", ""
}

// prepare returns the real path to mount on, and what removes all that it made.
func prepare(dir string) (place string, remove func(), err error) {
	var made []string
	remove = func() {
		for _, path := range made {
			_ = os.Remove(path) // one that has gained another's files stays
		}
	}
	if dir == "" {
		dir, err = os.MkdirTemp(nearby(), "deepmount-doctor-")
		made = []string{dir}
	} else {
		for path := filepath.Clean(dir); isMissing(path); path = filepath.Dir(path) {
			made = append(made, path)
		}
		err = os.MkdirAll(dir, 0o777)
	}
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return "", remove, err
	}
	// A mount, however brief, would hide the directory's files from their users.
	entries, err := os.ReadDir(dir)
	if m, _ := mounts.At(dir); len(entries) > 0 && m.Type != mounts.Type {
		err = fmt.Errorf("%s is not empty", dir)
	}
	return dir, remove, err
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return os.IsNotExist(err) && path != "."
}

// nearby returns where a mountpoint is likely to be: in the working directory,
// unless that cannot be written to or is itself served by FUSE.
func nearby() string {
	var volume unix.Statfs_t
	err := cmp.Or(unix.Statfs(".", &volume), unix.Access(".", unix.W_OK))
	if err != nil || volume.Type == unix.FUSE_SUPER_MAGIC {
		return os.TempDir()
	}
	return "."
}

func mountAndList(dir string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	store := memory.New(memory.Options{})
	_, err := store.Create(ctx, backends.Root, "trial", backends.Node{Mode: backends.TypeFile | 0o644})
	if err != nil {
		return err
	}
	server, err := fusefs.Mount(dir, store, fusefs.Options{})
	if err != nil {
		return err
	}
	// The process that serves a mount must not use it.
	list := exec.CommandContext(ctx, "/bin/sh", "-c", `cd "$0" && echo *`, dir)
	list.Dir = "/"
	listing, err := list.CombinedOutput()
	if err != nil || string(listing) != "trial\n" {
		err = fmt.Errorf("a mount on %s could be made, but not listed (%q)", dir, listing)
	}
	return cmp.Or(err, server.Unmount(true))
}
