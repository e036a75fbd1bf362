package remote_test

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/internal/testkit/standin"
	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestFilesThroughTheMount(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		w := prepare(t, s, "?cache=200ms")
		w.Start()
		box := s.Boxes()[0]
		s.Inject(standin.Throttle, standin.Cut, standin.Shorten, standin.Drop)
		sum := w.Sh(`cd box; mkdir -p d/e; head -c 300000 /dev/urandom >d/e/tmp; mv d/e/tmp d/e/-noise; ln -s nowhere link
			printf one >$'new\nline'; printf ' two' >>$'new\nline'; chmod 750 $'new\nline'
			if rmdir d 2>/dev/null; then exit 1; fi
			sync -- d/e/-noise $'new\nline' .; cksum <d/e/-noise`)
		equal(t, "in the sandbox", box.Shell("cd /box; cksum <d/e/-noise; readlink link; stat -c %a new*; cat new*"), sum+"nowhere\n750\none two")
		equal(t, "faults left over", s.Injected(), 0)

		box.Shell("cd /box; echo changed >d/other; rm link")
		harness.Eventually(t, "a change made in the sandbox", func() bool {
			content, _ := os.ReadFile(w.Path("box/d/other"))
			_, err := os.Lstat(w.Path("box/link"))
			return string(content) == "changed\n" && os.IsNotExist(err)
		})

		route := boxStatus(t, w)
		deadline, err := time.Parse(time.RFC3339, route.Details["deadline"])
		if err != nil || time.Until(deadline) < time.Minute || route.Details["id"] != box.ID || route.Backend != s.Kind {
			t.Errorf("the status of %s is %+v", box.ID, route)
		}
		status := w.Run("status").OK(t)
		holds(t, status, box.ID)
		w.Unmount()
		equal(t, "sandboxes left", len(s.Boxes()), 0)
		equal(t, "the credential shows", strings.Contains(status+w.Log(), standin.Secret), false)
	})
}

func TestGit(t *testing.T) {
	t.Parallel()
	s := standin.Start(t, "e2b", standin.Options{Unprivileged: true, Sudo: true})
	w := prepare(t, s, "")
	w.Start()
	w.Sh(`cd box; git init -q --template= .; echo one >f; git add f; git commit -qm first; echo two >f; git commit -qam second; sync .`)
	equal(t, "the sandbox's own git", s.Boxes()[0].Shell("cd /box; git fsck 2>&1; git status --short; git log --format=%s"), "second\nfirst\n")
}

func TestCrashedDaemonsSandboxIsFoundAgain(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		w := prepare(t, s, "")
		w.Start()
		w.Sh("echo survives >box/f; sync box/f")
		w.Kill()

		// A mount that fails after it has found the sandbox leaves it alone.
		args := w.Args
		w.Args = append([]string{"-r", "/box/=" + s.Kind + ":"}, "-r", "/later/=disk:/dev/null/x")
		w.TryStart().Fails(t, 1, "/later/")

		w.Args = args
		w.Start()
		equal(t, "the file", w.Read("box/f"), "survives\n")
		equal(t, "sandboxes", len(s.Boxes()), 1)
		w.Unmount()
		equal(t, "sandboxes left", len(s.Boxes()), 0)
	})
}

func TestExpiryThroughTheMount(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		w := prepare(t, s, "?cache=100ms")
		w.AllowErrors = true
		w.Start()
		w.Write("box/f", "content")
		s.Boxes()[0].Expire()
		harness.Eventually(t, "ESTALE", func() bool {
			_, err := os.ReadDir(w.Path("box"))
			return errors.Is(err, syscall.ESTALE)
		})
		holds(t, boxStatus(t, w).Error, "expired")
		w.Write("local", "goes on")
		equal(t, "another route", w.Read("local"), "goes on")
		w.Unmount()
		equal(t, "sandboxes made in its place", len(s.Boxes()), 0)
	})
}

func TestKeepAndAttach(t *testing.T) {
	t.Parallel()
	s := standin.Start(t, "langsmith", standin.Options{})
	w := prepare(t, s, "?keep&image=custom&lifetime=7m&dir=/tmp/project")
	w.Start()
	w.Write("box/f", "kept")
	w.Unmount()
	box := s.Boxes()[0]
	lifetime, _ := box.Life()
	equal(t, "image, lifetime and file", box.Image+" "+lifetime.String()+" "+box.Shell("cat /tmp/project/f"), "custom 7m0s kept")

	w.Args = nil
	w.Start()
	holds(t, strings.Join(w.Status().Warnings, "\n"), "langsmith:"+box.ID)

	other := prepare(t, s, box.ID+"?dir=/tmp/project&ro")
	other.Start()
	equal(t, "attached", other.Read("box/f"), "kept")
	equal(t, "read-only", errors.Is(os.Remove(other.Path("box/f")), syscall.EROFS), true)
	other.Unmount()
	equal(t, "sandboxes left", len(s.Boxes()), 1)
}

func TestRefusals(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		w := prepare(t, s, "")
		w.Env = s.Env(standin.Credentials[s.Kind] + "=")
		w.TryStart().Fails(t, 1, "/box/", standin.Credentials[s.Kind])
		prepare(t, s, "?lifetime=long").TryStart().Fails(t, 1, "lifetime", "30m")
		equal(t, "requests", s.Trips(), 0)
	})
}

func TestListingTakesFewRoundTrips(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		// A slow machine must not let the listing age while ls is at work.
		w := prepare(t, s, "?cache=1h")
		w.Start()
		s.Boxes()[0].Shell("cd /box; seq 999 | xargs touch; mkdir sub; cd sub; seq 1000 | xargs touch")
		for _, dir := range []string{"box/sub", "box"} {
			before := s.Trips()
			equal(t, "lines", w.Sh("ls -l "+dir+" | wc -l"), "1001\n")
			if trips := s.Trips() - before; trips > 3 {
				t.Errorf("ls -l %s took %d round trips", dir, trips)
			}
			w.Kill() // The next mount has the same sandbox, and no cache.
			w.Start()
		}
	})
}

func TestOtherPlacesForARoute(t *testing.T) {
	t.Parallel()
	s := standin.Start(t, "deno", standin.Options{})
	w := harness.New(t, "-r", "/=deno:", "-r", "**/*.log=deno:?dir=/tmp/logs", "-r", "/memories/=memory", "--exec", "/", "--exec-copy", "/memories/")
	w.Command, w.Env = "serve", s.Env()
	w.Start()
	for _, file := range []string{"/home/user/f", "/memories/m", "/home/user/run.log"} {
		tool(t, w, "write_file", map[string]any{"file_path": file, "content": "in " + file})
	}
	holds(t, tool(t, w, "execute", map[string]any{"command": "cat /home/user/f /memories/m"}), "in /home/user/f", "in /memories/m")
	holds(t, tool(t, w, "grep", map[string]any{"pattern": "in /", "path": "/home"}), "/home/user/f", "/home/user/run.log")
	equal(t, "sandboxes", len(s.Boxes()), 2)
}

func TestMigrateOutOfASandbox(t *testing.T) {
	t.Parallel()
	s := standin.Start(t, "daytona", standin.Options{})
	w := prepare(t, s, "?keep")
	w.Start()
	w.Write("box/d/f", "result")
	w.Unmount()
	migrate := func(from string) harness.Result {
		cmd := exec.Command(harness.Binary(), "migrate", from, "disk:out")
		cmd.Dir, cmd.Env = w.Base, append(os.Environ(), s.Env()...)
		return harness.Exec(t, cmd)
	}
	migrate("daytona:").Fails(t, 1, "daytona:ID?dir=")
	migrate("daytona:" + s.Boxes()[0].ID + "?dir=/box").OK(t)
	equal(t, "the copy", harness.Sh(t, w.Base, "cat out/d/f").OK(t), "result")
	equal(t, "sandboxes left", len(s.Boxes()), 1)
}
