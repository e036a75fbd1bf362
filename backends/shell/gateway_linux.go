package shell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/internal/host/proxy"
)

// A sandbox with a list of hosts has only its own loopback, on which the daemon
// listens. The daemon cannot enter that network, but a socket stays in the one where it
// was made. So before the command starts, process 1 runs this program, which makes the
// two sockets, sends them to the daemon and exits.

// Where the proxy is, inside the sandbox.
const (
	httpProxy  = "127.0.0.1:3128"
	socksProxy = "127.0.0.1:1080"
)

// Process 1 has this program as descriptor 6, and the way to the daemon as 7. The
// command gets neither.
const (
	listenerProgram = "/proc/self/fd/6"
	listenerName    = "deepmount-listener"
	handOverFD      = 7
	listenScript    = listenerProgram + " " + listenerName + " || exit; exec 6<&- 7<&-; "
)

// How many different refusals of one command are logged, and told to its caller.
const maxLogged, maxTold = 100, 10

func init() {
	if !slices.Equal(os.Args, []string{listenerProgram, listenerName}) {
		return
	}
	if err := sendListeners(); err != nil {
		fmt.Fprintln(os.Stderr, "cannot listen for the proxy:", err)
		os.Exit(1)
	}
	unix.Exit(0) // The race detector would have os.Exit wait for a second.
}

func sendListeners() error {
	var fds []int
	for _, address := range []string{httpProxy, socksProxy} {
		at := netip.MustParseAddrPort(address)
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
		if err != nil {
			return err
		}
		if err := unix.Bind(fd, &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}); err != nil {
			return err
		}
		if err := unix.Listen(fd, unix.SOMAXCONN); err != nil {
			return err
		}
		fds = append(fds, fd)
	}
	return sendDescriptors(handOverFD, fds...)
}

// proxyEnv leads a command's programs to the proxy. ALL_PROXY does not name SOCKS, as
// some, such as httpx, then fail for want of an optional package.
func proxyEnv(rules proxy.Rules) []string {
	if len(rules) == 0 {
		return nil
	}
	// Loopback is the sandbox's own, unless the host's is listed.
	own := slices.DeleteFunc([]string{"localhost", "127.0.0.1", "::1"}, rules.Lists)
	env := []string{"SOCKS_PROXY=socks5h://" + socksProxy, "NODE_USE_ENV_PROXY=1"}
	for _, pair := range []string{"http_proxy=http://" + httpProxy, "https_proxy=http://" + httpProxy, "all_proxy=http://" + httpProxy, "no_proxy=" + strings.Join(own, ",")} {
		name, value, _ := strings.Cut(pair, "=")
		env = append(env, pair, strings.ToUpper(name)+"="+value)
	}
	return env
}

// A gateway is the proxy of one launched sandbox. Its zero value is that of a sandbox without one.
type gateway struct {
	// script precedes that of process 1, and files follow its other descriptors.
	script string
	files  []*os.File

	stop    func()
	serving sync.WaitGroup
	log     *slog.Logger
	denied  func(target string) // may be nil

	mu       sync.Mutex
	refusals []proxy.Refusal
}

func (s *sandbox) openGateway(command context.Context) (*gateway, error) {
	if len(s.hosts) == 0 {
		return &gateway{}, nil
	}
	program, err := os.OpenFile("/proc/self/exe", unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, errors.Join(err, program.Close())
	}
	ctx, stop := context.WithCancel(context.Background())
	log := cmp.Or(s.opts.Log, slog.New(slog.DiscardHandler)).With("workspace", s.opts.Mountpoint)
	g := &gateway{script: listenScript, files: []*os.File{program, theirs}, stop: stop, log: log}
	if denied := s.opts.Denied; denied != nil {
		g.denied = func(target string) { denied(command, "connect", target) }
	}
	context.AfterFunc(ctx, func() { _ = ours.Close() })
	g.serving.Go(func() {
		listeners, err := receiveListeners(ours)
		if err == nil {
			proxy.New(s.hosts, g.refused).Serve(ctx, listeners[0], listeners[1])
		} else if ctx.Err() == nil {
			log.Error("cannot serve the sandbox's proxy", "error", err)
		}
	})
	return g, nil
}

func receiveListeners(from *net.UnixConn) (listeners []net.Listener, err error) {
	files, err := receiveFiles(from, make([]byte, 1))
	defer closeFiles(files)
	for _, file := range files {
		l, listenErr := net.FileListener(file)
		err = errors.Join(err, listenErr)
		if listenErr == nil {
			listeners = append(listeners, l)
		}
	}
	if len(listeners) == 2 {
		return listeners, nil
	}
	for _, l := range listeners {
		_ = l.Close()
	}
	return nil, cmp.Or(err, errors.New("its sockets did not arrive"))
}

func (g *gateway) refused(r *proxy.Refusal) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.refusals) < maxLogged && !slices.Contains(g.refusals, *r) {
		g.refusals = append(g.refusals, *r)
		g.log.Warn("refused a connection from the sandbox", "to", r.Target, "allow", r.Allow)
		if g.denied != nil {
			g.denied(r.Allow)
		}
	}
}

// close ends the sandbox's connections, and tells stderr of those that were refused.
func (g *gateway) close(stderr io.Writer) {
	if g.stop == nil {
		return
	}
	g.stop()
	g.serving.Wait()
	closeFiles(g.files)
	g.tell(stderr)
}

// tell names the connections that were refused since it last did, as few programs show
// why a proxy said no.
func (g *gateway) tell(stderr io.Writer) {
	g.mu.Lock()
	refusals := g.refusals
	g.refusals = nil
	g.mu.Unlock()
	var text strings.Builder
	for _, r := range refusals[:min(len(refusals), maxTold)] {
		fmt.Fprintf(&text, "deepmount: %s\n", r.Error())
	}
	if len(refusals) > maxTold {
		text.WriteString("deepmount: more hosts were refused, which the daemon's log names\n")
	}
	if stderr != nil && g.denied == nil && text.Len() > 0 {
		_, _ = io.WriteString(stderr, text.String()) // The log has them too.
	}
}
