// Package listen tests the commands on threads and over TCP, with the real binary.
package listen

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const adminToken, annToken = "admin-0123456789abcdef", "ann-0123456789abcdef"

var perUser = []string{"--per-thread", "-r", "/=bolt:threads/{thread}.db", "-r", "/memories/=disk:users/{user}"}

func put(t *testing.T, w *harness.Workspace, name string, content []byte) {
	harness.Check(t, os.WriteFile(filepath.Join(w.Base, name), content, 0o600))
}

// listening starts a daemon on loopback, and returns it with its URL.
func listening(t *testing.T, args ...string) (*harness.Workspace, string) {
	w := harness.New(t, append(args, "--listen", "127.0.0.1:0", "--token-file", "tokens", "--log-level", "debug")...)
	tokens := adminToken + "\n"
	if args[0] == "--per-thread" {
		tokens += annToken + " user=ann\n"
	}
	put(t, w, "tokens", []byte(tokens))
	put(t, w, "ann", []byte(annToken))
	certify(t, w)
	w.Start()
	var status api.Status
	harness.Check(t, json.Unmarshal([]byte(w.Run("status", "--json").OK(t)), &status))
	return w, status.URL
}

// certify writes a new cert.pem and key.pem for loopback.
func certify(t *testing.T, w *harness.Workspace) {
	public, private, err := ed25519.GenerateKey(nil)
	harness.Check(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	harness.Check(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	harness.Check(t, err)
	put(t, w, "cert.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))
	put(t, w, "key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
}

func has(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

func TestCommandsInAThread(t *testing.T) {
	w := harness.Mount(t, append(perUser, "--exec", "sandbox")...)
	w.Run("threads", "--add", "t1").Fails(t, 1, "user=VALUE")
	w.Run("threads", "--add", "t1", "--label", "user=ann").OK(t)
	w.Run("threads", "--add", "t 2%", "--label", "user=bob, jr.").OK(t)
	has(t, harness.Sh(t, w.Base, `
		"$DEEPMOUNT" -C ws/t1 write /src/a.txt one
		"$DEEPMOUNT" -C 'ws/t 2%' write /src/a.txt other
		cd ws/t1/src
		"$DEEPMOUNT" checkpoint start
		"$DEEPMOUNT" edit a.txt one two
		"$DEEPMOUNT" exec 'echo "in $PWD: $(cat a.txt)"'
		"$DEEPMOUNT" diff a.txt
		"$DEEPMOUNT" log "$PWD/a.txt"
		"$DEEPMOUNT" status
		"$DEEPMOUNT" undo`).OK(t), "/src: two", "+two", "edit_file /src/a.txt", w.Path("t1")+": mounted", "threads/t1.db")
	if got := w.Read("t1/src/a.txt") + w.Read("t 2%/src/a.txt"); got != "oneother" {
		t.Errorf("the threads hold %q", got)
	}

	for _, command := range []string{"ls", "log", "mcp", "exec"} {
		w.Run(command).Fails(t, 1, "-C "+w.Dir+"/THREAD")
	}
	w.Run("exec", "--json", "true").Fails(t, 1)
	harness.Run(t, w.Base, "-C", "ws/typo", "write", "/a", "x").Fails(t, 1, "no such thread", "--add")
	harness.Run(t, w.Base, "unmount", "ws/t1").Fails(t, 1, "inside a workspace")
	w.Run("threads", "--delete", "..").Fails(t, 1, "invalid thread")
	has(t, w.Run("status").OK(t), "threads: 2 ", "label user", "shared")
	if got := w.Run("threads", "--label", "user=bob, jr.").OK(t); !strings.HasPrefix(got, "t 2%  user=bob, jr.") || strings.Count(got, "\n") != 1 {
		t.Errorf("bob's threads are %q", got)
	}
	w.Run("threads", "--delete", "t 2%").OK(t)
	if got := w.Sh("ls"); got != "t1\n" {
		t.Errorf("the mount holds %q", got)
	}
}

func TestCommandsOverTLS(t *testing.T) {
	w, url := listening(t, append(perUser, "--exec", "sandbox", "--tls-cert", "cert.pem", "--tls-key", "key.pem")...)
	sh := func(script string) harness.Result {
		return harness.Sh(t, w.Base, `export SSL_CERT_FILE=cert.pem; T=; URL=`+url+`; ann() { "$DEEPMOUNT" "$1" --token-file ann -C "$URL/$T" "${@:2}"; }; `+script)
	}
	sh(`DEEPMOUNT_TOKEN=` + adminToken + ` "$DEEPMOUNT" -C $URL threads --add bob-1 --label user=bob`).OK(t)
	got := sh(`
		ann threads --add t1
		ann threads
		T=t1
		head -c 3M /dev/urandom > noise
		ann write /noise < noise
		ann download /noise | cmp - noise
		ann exec cat < noise | cmp - noise
		ann write ws/t1/local x
		ann status
		ann log`).OK(t)
	has(t, got, "user=ann", "execute cat")
	if strings.Contains(got, "bob") || strings.Contains(got, w.State) {
		t.Errorf("ann learns too much:\n%s", got)
	}
	w.Read("t1/ws/t1/local") // a path on this machine means nothing at a URL

	sh(`T=bob-1 ann ls`).Fails(t, 1, "not for the thread")
	sh(`"$DEEPMOUNT" -C $URL status`).Fails(t, 2, "--token-file")
	sh(`DEEPMOUNT_TOKEN=wrong "$DEEPMOUNT" -C $URL status`).Fails(t, 1, "token is missing or wrong")
	sh(`URL=${URL/https/http} ann status`).Fails(t, 1, "write https://")
	sh(`"$DEEPMOUNT" -C ${URL#https://} status`).Fails(t, 1, "write -C "+url)
	sh(`"$DEEPMOUNT" unmount $URL`).Fails(t, 2, "on its machine")
	sh(`cp cert.pem old.pem`).OK(t)
	certify(t, w)
	sh(`ann status`).OK(t)
	sh(`SSL_CERT_FILE=old.pem ann status`).Fails(t, 1, "SSL_CERT_FILE")

	w.Unmount()
	if found := harness.Sh(t, w.Base, `grep -rl 0123456789abcdef `+w.State); found.Status != 1 {
		t.Errorf("a token is in the state directory: %+v", found)
	}
}

// start runs a command that goes on, and returns its input and its lines of output.
func start(t *testing.T, w *harness.Workspace, args ...string) (io.Writer, *bufio.Scanner) {
	cmd := exec.CommandContext(t.Context(), harness.Binary(), args...)
	cmd.Dir = w.Base
	in, err := cmd.StdinPipe()
	harness.Check(t, err)
	out, err := cmd.StdoutPipe()
	harness.Check(t, err)
	harness.Check(t, cmd.Start())
	watchdog := time.AfterFunc(harness.Patience, func() { _ = cmd.Process.Kill() })
	t.Cleanup(func() { _, _ = cmd.Wait(), watchdog.Stop() })
	return in, bufio.NewScanner(out)
}

func TestMCPAndInspectorAtAURL(t *testing.T) {
	w, url := listening(t, perUser...)
	w.Run("threads", "--add", "t1", "--label", "user=ann").OK(t)
	w.Run("threads", "--add", "t2", "--label", "user=ann").OK(t)

	in, out := start(t, w, "mcp", "-C", url+"/t1", "--token-file", "ann")
	for _, request := range []string{
		`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`,
		`{"jsonrpc":"2.0","method":"notifications/initialized"}` + "\n" +
			`{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"write_file","arguments":{"file_path":"/by-mcp","content":"hi"}}}`,
	} {
		_, err := io.WriteString(in, request+"\n")
		harness.Check(t, err)
		out.Scan()
	}
	has(t, out.Text(), "Wrote /by-mcp")

	_, out = start(t, w, "ui", "-C", url+"/t1", "--token-file", "ann")
	out.Scan()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, out.Text()+"v1/history/steps", nil)
	harness.Check(t, err)
	request.Header.Set("Deepmount-Thread-Id", "t2") // the page has only the thread that it was started for
	response, err := http.DefaultClient.Do(request)
	harness.Check(t, err)
	defer response.Body.Close()
	steps, err := io.ReadAll(response.Body)
	harness.Check(t, err)
	has(t, string(steps), "/by-mcp")
}

func TestSandboxCannotReadTheSecrets(t *testing.T) {
	w := harness.New(t, "--exec", "sandbox", "--exec-path", "etc", "--listen", "0", "--token-file", "etc/tokens")
	harness.Sh(t, w.Base, "mkdir etc; echo "+adminToken+" > etc/tokens; echo open > etc/other").OK(t)
	w.Start()
	if got := w.Run("exec", "cd "+w.Base+"/etc; cat other tokens").Stdout; got != "open\n" {
		t.Errorf("the command read %q", got)
	}
}

func TestBadSettingsStartNothing(t *testing.T) {
	running, url := listening(t, "--no-history")
	harness.Run(t, running.Base, "-C", url, "--token-file", "tokens", "threads").Fails(t, 1, "--per-thread")
	for args, words := range map[string]string{
		"--listen 0":                                                          "needs a token",
		"--token-file tokens":                                                 "add --listen",
		"--listen 0 --token-file missing":                                     "cannot read the token file",
		"--listen 0 --token-file /dev/null":                                   "ordinary file",
		"--listen :0 --token-file tokens":                                     "--tls-proxy",
		"--listen 0 --token-file tokens --tls-cert cert.pem":                  "give both",
		"--listen 0 --token-file tokens --tls-cert cert.pem --tls-key tokens": "cannot use the certificate",
		"--listen 0 --token-file tokens -r /a/=disk:.":                        "would show the agent",
		"--token-file tokens --listen " + strings.TrimPrefix(url, "http://"):  "address already in use",
		"--threads-max-age 1d":                                                "--per-thread",
	} {
		result := harness.Run(t, running.Base, append([]string{"serve", "other"}, strings.Fields(args)...)...)
		if result.Status == 0 {
			harness.Run(t, running.Base, "unmount", "other")
		}
		has(t, result.Stderr, words)
	}
}
