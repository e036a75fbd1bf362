//go:build dist

// Package dist builds the packages from a clone, installs each outside it, and uses it.
package dist

import (
	"context"
	"debug/elf"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/internal/host/process"
	"github.com/deepmount/deepmount/test/internal/manual"
)

func TestPackages(t *testing.T) {
	t.Setenv("DEEPMOUNT_BIN", "")
	for _, name := range []string{"XDG_STATE_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"} {
		t.Setenv(name, t.TempDir())
	}
	url := "file://" + snapshot(t)
	clone, dist := t.TempDir(), t.TempDir()
	run(t, clone, "git", "clone", "--quiet", url, ".")
	run(t, clone, "env", "DIST="+dist, "packaging/dist.sh", runtime.GOARCH)
	run(t, dist, "sha256sum", "--check", "SHA256SUMS")

	installed := t.TempDir()
	t.Run("clone", func(t *testing.T) {
		detachAtEnd(t, filepath.Join(clone, "workspace"))
		run(t, clone, "sh", "-ec", "go run . mount workspace; echo hi > workspace/results/a.txt; go run . unmount workspace")
		run(t, clone, "env", "GOBIN="+installed, "go", "install", ".")
		mainJob(t, filepath.Join(installed, "deepmount"))
	})
	// From here on, nothing can lean on the source.
	check(t, os.RemoveAll(clone))

	venv := t.TempDir()
	run(t, venv, "python3", "-m", "venv", ".")
	t.Run("wheel", func(t *testing.T) { testPip(t, venv, artifact(t, dist, "-%s-py3-none-*.whl")) })
	t.Run("pip from git", func(t *testing.T) { testPip(t, venv, "git+"+url+"#subdirectory=clients/python") })
	t.Run("go install", func(t *testing.T) { threeStarts(t, installed, venv) })
	t.Run("binary", func(t *testing.T) { testBinary(t, artifact(t, dist, "-%s-linux-"+runtime.GOARCH)) })
	t.Run("deb", func(t *testing.T) { testDeb(t, artifact(t, dist, "_%s_"+runtime.GOARCH+".deb"), venv) })
	t.Run("npm", func(t *testing.T) { testNpm(t, artifact(t, dist, "-%s-linux-*.tgz")) })
}

// threeStarts follows the README with the deepmount in bin, and the Python of a virtual environment.
func threeStarts(t *testing.T, bin, venv string) {
	manual.NewReader(t, bin, filepath.Join(venv, "bin")).FollowREADME("../../README.md")
}

func testBinary(t *testing.T, binary string) {
	file, err := elf.Open(binary)
	check(t, err)
	defer file.Close()
	if file.Section(".interp") != nil {
		t.Error("the binary is not static")
	}
	mainJob(t, binary)
}

func testDeb(t *testing.T, deb, venv string) {
	root := t.TempDir()
	contains(t, run(t, root, "dpkg-deb", "--field", deb, "Depends"), "fuse3")
	run(t, root, "dpkg-deb", "--extract", deb, ".")
	mainJob(t, filepath.Join(root, "usr/bin/deepmount"))
	threeStarts(t, filepath.Join(root, "usr/bin"), venv)

	for file, want := range map[string]string{
		"bash-completion/completions/deepmount":    "complete ",
		"zsh/vendor-completions/_deepmount":        "#compdef deepmount",
		"fish/vendor_completions.d/deepmount.fish": "complete -c deepmount",
		"doc/deepmount/copyright":                  "go.etcd.io/bbolt",
	} {
		contains(t, read(t, root, "usr/share", file), want)
	}
	contains(t, run(t, root, "zcat", "usr/share/man/man1/deepmount.1.gz"), ".TH ")
	testUnit(t, root)
}

// testUnit starts and stops the unit's command as systemd would.
func testUnit(t *testing.T, root string) {
	home := t.TempDir()
	check(t, os.MkdirAll(filepath.Join(home, ".config/deepmount"), 0o700))
	config := "[[route]]\nmatch = '/kept/'\nspec = 'bolt:demo.db'\n"
	check(t, os.WriteFile(filepath.Join(home, ".config/deepmount/demo.toml"), []byte(config), 0o600))

	_, line, _ := strings.Cut(read(t, root, "usr/lib/systemd/user/deepmount@.service"), "\nExecStart=")
	line, _, _ = strings.Cut(line, "\n")
	argv := strings.Fields(strings.NewReplacer("%h", home, "%E", home+"/.config", "%i", "demo").Replace(line))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	daemon := exec.CommandContext(ctx, filepath.Join(root, argv[0]), argv[1:]...)
	daemon.Stderr = os.Stderr
	check(t, daemon.Start())
	detachAtEnd(t, filepath.Join(home, "deepmount/demo"))

	for kept := filepath.Join(home, "deepmount/demo/kept"); !exists(kept); time.Sleep(20 * time.Millisecond) {
		check(t, ctx.Err())
	}
	check(t, daemon.Process.Signal(syscall.SIGTERM))
	check(t, daemon.Wait())
}

const pythonProgram = `
import deepmount

with deepmount.mount("workspace") as backend:
    backend.write("/results/a.txt", "from Python")
    print((backend.path / "results/a.txt").read_text())
`

func testPip(t *testing.T, venv, requirement string) {
	run(t, venv, "bin/pip", "uninstall", "--quiet", "--yes", "deepmount")
	run(t, venv, "bin/pip", "install", "--quiet", requirement)
	mainJob(t, filepath.Join(venv, "bin/deepmount"))
	threeStarts(t, filepath.Join(venv, "bin"), venv)

	// The environment is not activated, so the package has to find its own binary.
	contains(t, run(t, t.TempDir(), filepath.Join(venv, "bin/python"), "-c", pythonProgram), "from Python")
	contains(t, run(t, venv, "bin/pip", "show", "--files", "deepmount"), "py.typed")
}

const typeScriptProgram = `
import { readFileSync } from "node:fs";
import type { SandboxBackendProtocolV2 } from "deepagents";
import { mount } from "deepmount";

const backend = await mount("workspace", { execute: "shell" });
const typed: SandboxBackendProtocolV2 = backend;
await typed.write("/results/a.txt", "from TypeScript");
console.log(readFileSync("workspace/results/a.txt", "utf8"));
await backend.close();
`

func testNpm(t *testing.T, tarball string) {
	project := t.TempDir()
	check(t, os.WriteFile(filepath.Join(project, "package.json"), []byte(`{"type": "module"}`), 0o600))
	check(t, os.WriteFile(filepath.Join(project, "main.ts"), []byte(typeScriptProgram), 0o600))
	run(t, project, "npm", "install", "--no-audit", "--no-fund", tarball, "typescript@5", "@types/node@20")
	mainJob(t, filepath.Join(project, "node_modules/.bin/deepmount"))

	run(t, project, "node_modules/.bin/tsc", "--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022", "main.ts")
	contains(t, run(t, project, "node", "main.js"), "from TypeScript")
}

// mainJob mounts, writes, unmounts and mounts again: /results is kept and /tmp is not.
func mainJob(t *testing.T, binary string) {
	t.Helper()
	dir := t.TempDir()
	contains(t, run(t, dir, binary, "--version"), process.Version)
	detachAtEnd(t, filepath.Join(dir, "workspace"))

	run(t, dir, binary, "mount", "workspace")
	run(t, dir, "sh", "-c", "echo hi > workspace/results/a.txt && echo scratch > workspace/tmp/b.txt")
	run(t, dir, binary, "unmount", "workspace")
	if exists(filepath.Join(dir, "workspace/results")) {
		t.Fatal("the workspace is still there after unmount")
	}

	run(t, dir, binary, "mount", "workspace")
	if got := run(t, dir, "sh", "-c", "cat workspace/results/a.txt; ls -A workspace/tmp"); got != "hi\n" {
		t.Errorf("after a remount, a.txt and the listing of /tmp are %q, want just hi", got)
	}
	run(t, dir, binary, "unmount", "workspace")
}

// snapshot commits the working tree, as it is now, to a new repository.
func snapshot(t *testing.T) string {
	t.Helper()
	repo := t.TempDir()
	run(t, repo, "git", "init", "--quiet")
	gitDir := "--git-dir=" + filepath.Join(repo, ".git")
	run(t, "../..", "git", gitDir, "--work-tree=.", "add", "--all")
	run(t, repo, "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "--quiet", "--message=Snapshot")
	return repo
}

// artifact finds the one package whose name is deepmount and then pattern, with the version for %s.
func artifact(t *testing.T, dist, pattern string) string {
	t.Helper()
	name := "deepmount" + strings.Replace(pattern, "%s", process.Version, 1)
	found, err := filepath.Glob(filepath.Join(dist, name))
	if err != nil || len(found) != 1 {
		t.Fatalf("want one %s, found %q (%v)", name, found, err)
	}
	return found[0]
}

// detachAtEnd removes a mount that a failure has left, which ends its daemon.
func detachAtEnd(t *testing.T, dir string) {
	t.Cleanup(func() { _ = exec.Command("fusermount3", "-uzq", dir).Run() })
}

func run(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.WaitDelay = dir, 10*time.Second
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(argv, " "), err, output)
	}
	return string(output)
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	check(t, err)
	return string(data)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func contains(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("want %q in:\n%.2000s", want, got)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
