package tools

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/tools"
)

func TestCommands(t *testing.T) {
	for _, command := range []string{"mount", "serve"} {
		t.Run(command, func(t *testing.T) {
			w := harness.New(t)
			w.Command = command
			w.Start()
			for _, step := range []struct{ args, want string }{
				{"write|results/a.md|one\ntwo\n", ""},
				{"append|/results/a.md|three\n", ""},
				{"edit|/results/a.md|two|2", "replaced 1 occurrence\n"},
				{"read|/results/a.md|--offset|1|--limit|1", "2\n"},
				{"copy|/results|/tmp/r", ""},
				{"move|/tmp/r/a.md|/b.md", ""},
				{"delete|/tmp/r", ""},
				{"ls", "/b.md\n/results/\n/tmp/\n"},
				{"glob|*.md", "/b.md\n/results/a.md\n"},
				{"grep|-iE|^T.*E$|--glob|results/*|--context|1", "/results/a.md-2-2\n/results/a.md:3:three\n"},
				{"grep|nothing", ""},
				{"download|" + w.Path("b.md"), "one\n2\nthree\n"},
				{"ls|/tmp|--json", `{"entries":[],"error":null,"code":null}` + "\n"},
			} {
				equal(t, w.Run(strings.Split(step.args, "|")...).OK(t), step.want)
			}
			equal(t, w.Run("read", "/b.md", "--limit", "1").Stderr, "deepmount: lines 1-1 of 3; the next page is at offset 1\n")
			equal(t, strings.Contains(w.Run("grep", "e", "-m", "1").Stderr, "there may be more"), true)
			w.Run("read", "/nope").Fails(t, 1, "/nope: not found")
			w.Run("read", "/nope", "--json").Fails(t, 1, `"code":"file_not_found"`)
			w.Run("download", "/tmp").Fails(t, 1, "is a directory")
			w.Run("write", "../x", "x").Fails(t, 1, `".."`)
			w.Run("write", "/b.md", "x", "--if-version", "0").Fails(t, 1, "has changed")
			w.Run("edit", "/b.md", "e", "E").Fails(t, 1, "3 times, on lines 1, 3")
			w.Run("edit", "/b.md", "one", "\xff").Fails(t, 2, "UTF-8")
			w.Run("edit", "/b.md").Fails(t, 2, "usage")
		})
	}
}

func TestCommandsInsideTheMountStartWhereTheyAre(t *testing.T) {
	w := harness.Mount(t)
	equal(t, w.Sh(`mkdir -p d/e; cd d/e; "$DEEPMOUNT" write a x; "$DEEPMOUNT" copy a ../b; "$DEEPMOUNT" ls; "$DEEPMOUNT" grep x ..`),
		"/d/e/a\n/d/b:1:x\n/d/e/a:1:x\n")
}

func TestCommandsTakeAnyHostPathIntoTheMount(t *testing.T) {
	w := harness.Mount(t)
	equal(t, harness.Sh(t, w.Base, `ln -s . link; cd link
		"$DEEPMOUNT" write -C ws ws/results/a x
		"$DEEPMOUNT" write -C ws "$PWD/ws/results/b" x
		"$DEEPMOUNT" write -C ws results/c x
		"$DEEPMOUNT" glob -C ws '*'`).OK(t), "/results/a\n/results/b\n/results/c\n")
	w.Run("read", w.Dir+"/tmp/../results/a").Fails(t, 1, `".."`)
}

func TestAnyBytesAndAnyName(t *testing.T) {
	onEachRoute(t, func(t *testing.T, w *harness.Workspace, _ agent, dir string) {
		listed := w.Sh(`cd .` + dir + `; name=$'caf\xe9 &?'; source=` + w.Base + `/random
			head -c 10000000 /dev/urandom >"$source"
			"$DEEPMOUNT" write "$name" <"$source"
			printf '\xff' | tee -a "$source" | "$DEEPMOUNT" append "$name"
			cmp "$name" "$source"
			"$DEEPMOUNT" download "$("$DEEPMOUNT" ls)" | cmp - "$source"
			"$DEEPMOUNT" ls`)
		equal(t, listed, dir+"/caf\uFFFDE9 &?\n")
	})
}

func TestEscapesDoNotReachATerminal(t *testing.T) {
	w := harness.Mount(t)
	w.Write("/a\x1b[2J", "x\x1b]0;title\a\n")
	equal(t, w.Sh(`script -qec '"$DEEPMOUNT" grep x' /dev/null </dev/null`), `/a\033[2J:1:x\033]0;title\007`+"\r\n")
}

func TestOversizedRequestsGetTheirReason(t *testing.T) {
	w := harness.Mount(t)
	a := connect(t, w)
	fails(t, a.try("write_file", tools.WriteArgs{FilePath: "/a", Content: strings.Repeat("x", 80<<20)}), tools.CodeTooLarge, "64 MiB")
	_, err := a.Upload(t.Context(), "/tmp", "", strings.NewReader(strings.Repeat("x", 20<<20)))
	fails(t, err, tools.CodeIsDirectory, "/tmp")
	equal(t, w.Sh("ls -m"), "results, tmp\n")
}

func TestStalledTransfersDoNotHoldUpUnmount(t *testing.T) {
	w := harness.Mount(t)
	w.Write("/results/a", "kept")
	w.Sh("truncate -s 1G big")
	for _, request := range []string{
		"PUT /v1/files?path=/results/a HTTP/1.1\r\nContent-Length: 100\r\nExpect: 100-continue",
		"GET /v1/files?path=/big HTTP/1.1",
	} {
		conn, err := net.Dial("unix", w.Socket)
		harness.Check(t, err)
		defer conn.Close()
		fmt.Fprint(conn, request+"\r\nHost: deepmount\r\n\r\n")
		_, err = http.ReadResponse(bufio.NewReader(conn), nil) // the tool is under way
		harness.Check(t, err)
	}
	w.Remount()
	equal(t, w.Read("/results/a"), "kept")
}

func TestModesBindAnOrdinaryUsersTools(t *testing.T) {
	if !harness.AsUser(t) {
		return
	}
	onEachRoute(t, func(t *testing.T, w *harness.Workspace, a agent, dir string) {
		a.write(dir+"/none", "x")
		a.write(dir+"/d/ro", "x")
		w.Sh("cd ." + dir + "; chmod 0 none; chmod 444 d/ro")
		w.Run("download", dir+"/none").Fails(t, 1, "permission denied")
		w.Run("write", dir+"/d/ro", "y").Fails(t, 1, "permission denied", "0444")
		w.Run("move", dir+"/d", "/d").OK(t)
		w.Run("move", "/d", dir+"/back").OK(t)
		equal(t, w.Sh("cd ."+dir+"; cat back/ro; stat -c ' %a %u' back/ro"), fmt.Sprintf("x 444 %d\n", os.Geteuid()))
		w.Run("delete", dir+"/back").OK(t)
	})
}

func TestOnlyTheOwnerMayCall(t *testing.T) {
	w := harness.Mount(t)
	info, err := os.Stat(w.Socket)
	harness.Check(t, err)
	equal(t, info.Mode().Perm(), 0o600)
}
