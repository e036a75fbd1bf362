package api

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/backends/shell"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/mount"
)

// listen serves a workspace on a socket. The channel hears of each request that
// has been served to its end.
func listen(t *testing.T, c mount.Config) (*Client, chan struct{}) {
	mux, served := serve(t, c).mux, make(chan struct{}, 100)
	socket := t.TempDir() + "/s"
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mux.ServeHTTP(w, r)
		served <- struct{}{}
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return NewClient(state.Running{Socket: socket}), served
}

// withTerminal gives a command back the terminal that a route is not offered.
type withTerminal struct{ shell.Backend }

func (b withTerminal) Execute(ctx context.Context, c backends.Command) (int, error) {
	if tty, ok := c.Stdout.(*os.File); ok {
		c.Stdin = tty
	}
	return b.Backend.Execute(ctx, c)
}

// listenWithShell is listen for a workspace whose one route runs commands.
func listenWithShell(t *testing.T) (*Client, chan struct{}) {
	b, err := shell.NewHost(memory.New(memory.Options{}), shell.Options{Mountpoint: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Stop)
	return listen(t, mount.Config{Routes: []mount.Route{{Match: "/", Backend: withTerminal{b}}}, Exec: mount.Exec{Mode: "/"}})
}

func TestBytesPassUnchanged(t *testing.T) {
	c, _ := listenWithShell(t)
	data := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	var stdout, stderr bytes.Buffer
	code, err := c.Exec(t.Context(), ExecRequest{Command: "cat; echo $A \uFFFDFF >&2; exit 5", Env: []string{"A=a"}, Stdin: true},
		Streams{Stdin: bytes.NewReader(data), Stdout: &stdout, Stderr: &stderr})
	if code != 5 || err != nil || !bytes.Equal(stdout.Bytes(), data) || stderr.String() != "a \xff\n" {
		t.Errorf("got %d, %v, %d bytes, %q", code, err, stdout.Len(), &stderr)
	}
}

func TestTerminalIsResizedAndDrained(t *testing.T) {
	c, _ := listenWithShell(t)
	idle, _ := io.Pipe()
	defer idle.Close()
	resizes := make(chan TerminalSize, 1)
	var screen bytes.Buffer
	first := sender(func(p []byte) error {
		if screen.Len() == 0 {
			resizes <- TerminalSize{50, 132}
		}
		screen.Write(p)
		return nil
	})
	script := `stty size; until [ "$(stty size)" = "50 132" ]; do sleep 0.01; done; trap '' HUP; sleep 600 & seq 20000`
	code, err := c.Exec(t.Context(), ExecRequest{Command: script, Terminal: &TerminalSize{24, 80}}, Streams{Stdin: idle, Stdout: first, Resizes: resizes})
	if got := screen.String(); code != 0 || err != nil || !strings.HasPrefix(got, "24 80\r\n") || !strings.HasSuffix(got, "\n20000\r\n") {
		t.Errorf("got %d, %v, %d bytes: %.20q", code, err, len(got), got)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestLeavingEndsACommandThatTakesNoInput(t *testing.T) {
	c, served := listenWithShell(t)
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	_, err := c.Exec(ctx, ExecRequest{Command: "head -c 1000000 >/dev/null; echo; sleep 6000", Stdin: true},
		Streams{Stdin: endless{}, Stdout: sender(func([]byte) error { leave(); return nil })})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	<-served
}

func TestFailures(t *testing.T) {
	c, _ := listenWithShell(t)
	if code, err := c.Exec(t.Context(), ExecRequest{Command: "sleep 600", Timeout: new(0.01)}, Streams{}); code != 124 || err == nil {
		t.Errorf("a timeout: got %d, %v", code, err)
	}
	broken := errors.New("broken input")
	if _, err := c.Exec(t.Context(), ExecRequest{Command: "cat", Stdin: true}, Streams{Stdin: iotest.ErrReader(broken)}); !errors.Is(err, broken) {
		t.Errorf("input that fails: got %v", err)
	}
	for body, want := range map[string]string{
		"":                  "first line",
		"{":                 "not valid",
		`{"comand":"true"}`: "unknown field",
		`{"timeout":-1}`:    "timeout is -1",
		`{"command":"cat","stdin":true}` + "\nnonsense": "input broke off",
		`{"command":"true","cwd":"/missing"}`:           "not found",
	} {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://deepmount"+execPath, strings.NewReader(body))
		resp, err := c.RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		answer, err := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		if err != nil || !strings.Contains(string(answer), want) || !strings.Contains(string(answer), `"exit_code":1`) {
			t.Errorf("%q: got %s, %v", body, answer, err)
		}
	}
}

// A client whose write fails drops the answer, also one that has arrived.
func TestRequestMayGoOnAfterTheAnswer(t *testing.T) {
	c, _ := listen(t, mount.Config{})
	for first, want := range map[string]string{`{"command":"ls","stdin":true}`: "turned off", `{"typo":1}`: "first line"} {
		conn, err := net.Dial("unix", c.Socket)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		rest := "{}" + strings.Repeat(" ", 1<<20) + "\n"
		if _, err := fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s\n", execPath, len(first)+1+len(rest), first); err != nil {
			t.Fatal(err)
		}
		for answer := bufio.NewScanner(conn); !strings.Contains(answer.Text(), want); {
			if !answer.Scan() {
				t.Fatalf("the answer to %s lacks %q", first, want)
			}
		}
		if _, err := io.WriteString(conn, rest); err != nil {
			t.Errorf("after %s: %v", first, err)
		}
	}
}
