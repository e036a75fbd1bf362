package sandbox_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/sandbox"
	"github.com/deepmount/deepmount/internal/host/remote"
	"github.com/deepmount/deepmount/internal/testkit/standin"
	"github.com/deepmount/deepmount/internal/tree"
)

func noise(n int) string {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

// onHost returns where a file of /box is on this machine.
func (f *fixture) onHost(p string) string { return filepath.Join(f.box.Root, "box", p) }

func (f *fixture) attach() remote.Sandbox {
	return newFixture(f.T, f.service, sandbox.Options{ID: f.box.ID}).Sandbox
}

func TestNamesAndContentStayData(t *testing.T) {
	names := []string{
		"-rf", "--help", "it's", `"q"`, "$(touch ran)", "`touch ran`", "a;touch ran", "two\nlines", "\n", "end\n", " pad ",
		"*", "[a]", `back\n`, "%s%n", "\xff\xfe", "\x81\x82\x88", "\r", "L", "{}", "日本語", strings.Repeat("n", 255),
	}
	eachImage(t, func(f *fixture) {
		for _, name := range names {
			create(f.T, f, "/"+name, backends.Node{Mode: backends.TypeDir | 0o750})
			write(f.T, f, "/"+name+"/"+name, name+"\x00"+noise(1000))
			create(f.T, f, "/"+name+"/link", backends.Node{Mode: backends.TypeSymlink | 0o777, Target: name})
		}
		check(f.T, f.Sync(f.Context(), backends.All))

		other := f.attach()
		found, err := other.Find(f.Context(), backends.Root, backends.Query{})
		check(f.T, err)
		equal(f.T, "files found", len(found), len(names))
		for _, name := range names {
			stored, err := os.ReadFile(f.onHost(name + "/link"))
			check(f.T, err)
			equal(f.T, "stored", string(stored), name+"\x00"+noise(1000))
			equal(f.T, "read", read(f.T, other, "/"+name+"/"+name), string(stored))
			link, err := tree.Resolve(f.Context(), other, "/"+name+"/link")
			check(f.T, err)
			target, err := other.Readlink(f.Context(), link.ID)
			check(f.T, err)
			equal(f.T, "target", target, name)
		}
		equal(f.T, "traces of a name that ran", f.box.Shell("find /box /home /tmp -name ran"), "")
	})
}

func TestLargeFilesCrossInParts(t *testing.T) {
	content := noise(4<<20 + 70_001)
	test := func(t *testing.T, s *standin.Service) {
		f := newFixture(t, s, sandbox.Options{})
		write(t, f, "/big", content)
		write(t, f, "/medium", content[:100_000]) // too long for a command line
		check(t, f.Sync(t.Context(), backends.All))
		other := f.attach()
		equal(t, "big is intact", read(t, other, "/big") == content, true)
		equal(t, "medium is intact", read(t, other, "/medium") == content[:100_000], true)
		sh(t, f, "true")
		equal(t, "uploads left behind", f.box.Shell("find /tmp /home /box -type f -name '.deepmount-tmp-*'"), "")
	}
	eachProvider(t, test)
	for _, kind := range []string{"e2b", "agentcore"} {
		t.Run(kind+"-alternate", func(t *testing.T) { test(t, standin.Start(t, kind, standin.Options{Alternate: true})) })
	}
}

func TestWritesArePublishedByRename(t *testing.T) {
	eachImage(t, func(f *fixture) {
		f.box.Shell("echo old >/box/f && chmod 751 /box/f && ln /box/f /tmp/before")
		a, err := f.Lookup(f.Context(), backends.Root, "f")
		check(f.T, err)
		_, err = f.Replace(f.Context(), a.ID, strings.NewReader("new\n"), backends.AnyVersion)
		check(f.T, err)
		check(f.T, f.Sync(f.Context(), a.ID))
		equal(f.T, "the files", f.box.Shell("cat /tmp/before /box/f; stat -c %a /box/f; ls -A /box"), "old\nnew\n751\nf\n")
	})
}

func TestRmdirSparesWhatItHasNotSeen(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		f := newFixture(t, s, sandbox.Options{})
		create(t, f, "/d", backends.Node{Mode: backends.TypeDir | 0o755})
		check(t, f.Sync(t.Context(), backends.All))
		f.box.Shell("echo precious >/box/d/f")
		if f.Rmdir(t.Context(), backends.Root, "d") == nil {
			_ = f.Sync(t.Context(), backends.All) // It may report the directory that stayed.
		}
		equal(t, "the file", sh(t, f, "cat d/f"), "precious\n")
		equal(t, "through the backend", read(t, f, "/d/f"), "precious\n")
	})
}

func TestListingIsOneCall(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		f := newFixture(t, s, sandbox.Options{})
		f.box.Shell("cd /box && seq 1000 | xargs touch && ln -s nowhere dangling")
		before := s.Trips()
		entries, err := f.List(t.Context(), backends.Root)
		check(t, err)
		for _, e := range entries {
			a, err := f.Lookup(t.Context(), backends.Root, e.Name)
			check(t, err)
			equal(t, e.Name+" is a link", a.Mode.IsSymlink(), e.Name == "dangling")
		}
		equal(t, "entries", len(entries), 1001)
		// Modal starts a process in one trip and reads its output in another, and LangSmith opens a socket first.
		equal(t, "round trips", s.Trips()-before, map[bool]int{false: 1, true: 2}[s.Kind == "modal" || s.Kind == "langsmith"])
	})
}

func TestCacheAgesOut(t *testing.T) {
	t.Parallel()
	f := newFixture(t, standin.Start(t, "e2b", standin.Options{}), sandbox.Options{CacheTTL: 100 * time.Millisecond})
	f.box.Shell("echo one >/box/f; touch -d 2020-01-01 /box/f")
	equal(t, "at first", read(t, f, "/f"), "one\n")
	f.box.Shell("sleep 0.05; echo two >/box/f; touch -d 2020-01-01 /box/f")
	eventually(t, "a change that kept size and mtime", func() bool { return read(t, f, "/f") == "two\n" })
}

func TestSearchRunsInTheSandbox(t *testing.T) {
	eachImage(t, func(f *fixture) {
		f.box.Shell(`cd /box; mkdir -p d/e; for i in $(seq 100); do echo hay >d/hay$i; done; ln -s d link
			printf 'a [Needle].* b' >d/e/plain; printf '\0\377-[needle].*' >binary; printf '\377\376x\0' >utf16; echo 'N.x' >d/regexp`)
		write(f.T, f, "/pending", "[Needle].*")
		search := func(q backends.Query) string {
			found, err := f.Find(f.Context(), backends.Root, q)
			check(f.T, err)
			var paths []string
			for _, file := range found {
				paths = append(paths, file.Path)
			}
			slices.Sort(paths)
			return strings.Join(paths, " ")
		}
		equal(f.T, "exact", search(backends.Query{Literal: "[Needle].*"}), "d/e/plain pending utf16")
		equal(f.T, "any case", search(backends.Query{Literal: "[NEEDLE].*", IgnoreCase: true}), "binary d/e/plain pending utf16")
		equal(f.T, "a dash first", search(backends.Query{Literal: "-[needle"}), "binary utf16")

		before := f.service.Trips()
		search(backends.Query{Literal: "hay", Content: true})
		for i := range 100 {
			equal(f.T, "content", read(f.T, f, fmt.Sprint("/d/hay", i+1)), "hay\n")
		}
		if trips := f.service.Trips() - before; trips > 4 {
			f.Errorf("finding and reading 100 files took %d round trips", trips)
		}
	})
}

func TestFaultsAreRiddenOut(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		f := newFixture(t, s, sandbox.Options{})
		write(t, f, "/a", noise(20_000))
		check(t, f.Sync(t.Context(), backends.All))
		other := f.attach()
		_, err := other.List(t.Context(), backends.Root)
		check(t, err)

		s.Inject(standin.Shorten, standin.Cut, standin.Drop)
		equal(t, "the file is whole", read(t, other, "/a") == noise(20_000), true)

		// A rename that ran twice would fail the second time.
		s.Inject(standin.Cut, standin.Shorten)
		check(t, f.Rename(t.Context(), backends.Root, "a", backends.Root, "b", backends.RenameReplace))

		s.Inject(standin.Throttle)
		start := time.Now()
		write(t, f, "/c", "c")
		check(t, f.Sync(t.Context(), backends.All))
		if waited := time.Since(start); waited < standin.RetryAfter && s.Kind != "modal" {
			t.Errorf("tried again after %s, before Retry-After", waited)
		}

		f.box.Sleep()
		equal(t, "after waking", sh(t, f, "ls"), "b\nc\n")
		equal(t, "faults left over", s.Injected(), 0)
	})
}

func TestCutStreamIsAnErrorAndPasses(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		f := newFixture(t, s, sandbox.Options{})
		check(t, os.WriteFile(f.onHost("f"), []byte(noise(20_000)), 0o600))
		_, err := f.List(t.Context(), backends.Root)
		check(t, err)
		s.Inject(slices.Repeat([]standin.Fault{standin.Shorten}, 5)...)
		_, err = tryRead(t, f, "/f")
		fails(t, err, syscall.EIO, "cut")
		eventually(t, "the whole file", func() bool {
			content, err := tryRead(t, f, "/f")
			if err == nil && content != noise(20_000) {
				t.Fatalf("read %d bytes of 20000", len(content))
			}
			return err == nil
		})
	})
}

func TestUnprivilegedUser(t *testing.T) {
	t.Parallel()
	f := newFixture(t, standin.Start(t, "e2b", standin.Options{Unprivileged: true, Sudo: true}), sandbox.Options{})
	sh(t, f, "mkdir -m 0 closed; echo x >secret; chmod 0 secret")
	_, err := tryRead(t, f, "/secret")
	fails(t, err, syscall.EACCES, "")
	_, err = tryRead(t, f, "/closed/f")
	fails(t, err, syscall.EACCES, "")
	write(t, f, "/open", "fine")
	equal(t, "the rest", sh(t, f, "cat /box/open"), "fine")

	s := standin.Start(t, "agentcore", standin.Options{Unprivileged: true})
	_, err = tryOpen(t, s, sandbox.Options{})
	fails(t, err, syscall.EACCES, "such as one in /tmp")
	equal(t, "sandboxes left by the failure", len(s.Boxes()), 0)

	f = newFixture(t, s, sandbox.Options{Dir: "/tmp/box"})
	_, err = f.Executor(t.Context(), nil)
	fails(t, err, syscall.EACCES, "mount the route at /tmp/box")
}

// A migration, and a rename across routes, fill a temporary name and then rename it.
func TestACallersTemporaryFileOutlivesAListing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, standin.Start(t, "daytona", standin.Options{}), sandbox.Options{})
	temp := tree.TempName()
	write(t, f, "/"+temp, "whole")
	sh(t, f, "true") // after which the directory is listed again
	check(t, f.Rename(t.Context(), backends.Root, temp, backends.Root, "file", backends.RenameNoReplace))
	equal(t, "the file", read(t, f.attach(), "/file"), "whole")
}

func TestALookupSurvivesWhatCannotBeListed(t *testing.T) {
	t.Parallel()
	s := standin.Start(t, "daytona", standin.Options{Unprivileged: true, Sudo: true})
	f := newFixture(t, s, sandbox.Options{CacheTTL: time.Nanosecond})
	for name, script := range map[string]string{"loop": "ln -s loop loop", "shut": "mkdir -m 0 shut", "plain": "touch plain"} {
		f.box.Shell("cd /box; " + script)
		_, err := f.Lookup(t.Context(), backends.Root, name)
		check(t, err)
	}
}
