package shell

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/deepmount/deepmount/internal/host/process"
	"github.com/deepmount/deepmount/internal/tree"
)

const hostname = "sandbox"

// publicEtc is what programs need of /etc and holds no secret. Configuration
// that often does, such as gitconfig, pip.conf and npmrc, is not here.
var publicEtc = []string{
	"ld.so.cache", "ld.so.conf", "ld.so.conf.d", "ld-musl-*.path", "localtime", "timezone", "locale.alias",
	"os-release", "debian_version", "protocols", "services", "mime.types", "magic", "inputrc", "terminfo",
	"fonts", "python3*", "perl", "java*", "R", "texmf", "ImageMagick-*", "papersize", "chromium.d",
	"ssl/openssl.cnf", "ssl/cert.pem", "ssl/certs/ca-certificates.crt", "ca-certificates/extracted", "crypto-policies/back-ends",
	"pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf", "pki/ca-trust/extracted/pem/*.pem",
}

var networkEtc = []string{"resolv.conf", "hosts", "gai.conf"}

// identity is who a command is inside the sandbox. On the host it is this user.
type identity struct {
	name, home, shell string
	uid, gid          int
}

// sandboxUser gives root another id, or tar and its like would try to use
// powers that the sandbox has taken away.
func sandboxUser() identity {
	id := identity{"agent", "/tmp", "/bin/sh", os.Geteuid(), os.Getegid()}
	if id.uid == 0 {
		id.uid, id.gid = 1000, 1000
	} else if u, err := user.Current(); err == nil {
		id.name = u.Username
	}
	return id
}

// etc keeps the directory that a sandbox has as /etc. It is a copy, because one
// mount for each file would double the cost of a command.
type etc struct {
	scratch string
	user    identity
	network bool
	points  []point
	// patterns and files are what it has beside the usual.
	patterns []string
	files    map[string]string
	// kept, if set, is a directory in which the first copy stays for later sandboxes.
	kept string

	mu      sync.Mutex // guards the rest
	dir     string
	sources []string
	stamp   string
}

// current returns the copy, a new one if the host's files have changed. Older
// ones stay, for the commands that have them.
func (e *etc) current() (string, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.dir != "" && stamp(e.sources) == e.stamp {
		return e.dir, nil
	}
	patterns := slices.Concat(publicEtc, e.patterns)
	if e.network {
		patterns = append(patterns, networkEtc...)
	}
	var sources []string
	for _, pattern := range patterns {
		found, _ := filepath.Glob("/etc/" + pattern) // the patterns are well formed
		sources = append(sources, found...)
	}
	before := stamp(sources)
	obtain := e.newCopy
	if e.kept != "" && e.dir == "" {
		obtain = e.keptCopy
	}
	dir, err := obtain(sources)
	if err != nil {
		return "", fmt.Errorf("cannot make the sandbox's /etc: %w", err)
	}
	e.dir, e.sources, e.stamp = dir, sources, before
	return dir, nil
}

func (e *etc) newCopy(sources []string) (string, error) {
	dir, err := os.MkdirTemp(e.scratch, "etc-")
	if err != nil {
		return "", err
	}
	return dir, e.fill(dir, sources)
}

// keptCopy finds a copy by all that went into it. None is synced, so none is trusted after a reboot.
func (e *etc) keptCopy(sources []string) (string, error) {
	var paths []string
	for _, source := range sources {
		paths = append(paths, source)
		_ = filepath.WalkDir(source+"/", func(path string, _ os.DirEntry, _ error) error { // the slash follows a symlink
			paths = append(paths, path)
			return nil
		})
	}
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	sum := sha256.Sum256(fmt.Appendln(boot, process.Version, paths, stamp(paths), e.user, e.points, e.files))
	dir := fmt.Sprintf("%s/%x", e.kept, sum[:8])
	if isDir(dir) {
		return dir, nil
	}
	fresh, err := e.newCopy(sources)
	if err != nil {
		return "", err
	}
	return dir, errors.Join(os.RemoveAll(e.kept), os.Mkdir(e.kept, 0o700), os.Rename(fresh, dir))
}

func stamp(paths []string) string {
	var text []byte
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			text = fmt.Appendln(text, info.Size(), info.ModTime().UnixNano())
		}
	}
	return string(text)
}

func (e *etc) fill(dir string, sources []string) error {
	errs := []error{os.Chmod(dir, 0o755), os.Symlink("../proc/self/mounts", dir+"/mtab")}
	inCopy := func(path string) string { return dir + strings.TrimPrefix(path, "/etc") }
	for _, source := range sources {
		if !slices.ContainsFunc(e.points, func(p point) bool { return tree.Within(source, p.path) }) {
			errs = append(errs, copyPublic(source, inCopy(source)))
		}
	}
	for _, p := range e.points {
		if p.typ.IsDir() {
			errs = append(errs, os.MkdirAll(inCopy(p.path), 0o755))
		} else if _, err := os.Lstat(inCopy(p.path)); err != nil {
			errs = append(errs, writeFile(inCopy(p.path), nil))
		}
	}
	hosts, _ := os.ReadFile(dir + "/hosts") // there only with the network
	files := map[string]string{
		"passwd":        fmt.Sprintf("%s:x:%d:%d::%s:%s\nnobody:x:65534:65534::/:/bin/false\n", e.user.name, e.user.uid, e.user.gid, e.user.home, e.user.shell),
		"group":         fmt.Sprintf("%s:x:%d:\nnogroup:x:65534:\n", e.user.name, e.user.gid),
		"hosts":         fmt.Sprintf("127.0.0.1 localhost %s\n::1 localhost\n%s", hostname, hosts),
		"hostname":      hostname + "\n",
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
	}
	maps.Copy(files, e.files)
	for name, content := range files {
		errs = append(errs, writeFile(dir+"/"+name, []byte(content)))
	}
	return errors.Join(errs...)
}

// copyPublic copies what every user of the host may read, and skips the rest.
func copyPublic(source, target string) error {
	real, err := filepath.EvalSymlinks(source)
	if err != nil {
		return nil //nolint:nilerr // a dangling link has nothing to copy
	}
	if tree.Within(real, "/usr") {
		return errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.Symlink(real, target))
	}
	info, err := os.Stat(real)
	switch {
	case err != nil || info.Mode()&0o004 == 0:
		return err
	case info.Mode().IsRegular():
		content, err := os.ReadFile(real)
		if err != nil {
			return err
		}
		return writeFile(target, content)
	case !info.IsDir() || real != source && tree.Within(source, real):
		return nil
	}
	entries, err := os.ReadDir(real)
	for _, entry := range entries {
		err = errors.Join(err, copyPublic(filepath.Join(real, entry.Name()), filepath.Join(target, entry.Name())))
	}
	return err
}

func writeFile(path string, content []byte) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644))
}
