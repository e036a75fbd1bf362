//go:build linux

package exec

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// serveText starts a server on loopback, and returns its port.
func serveText(t *testing.T, text string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }))
	t.Cleanup(server.Close)
	return strings.TrimPrefix(server.URL, "http://127.0.0.1:")
}

func TestOnlyListedHostsAreReached(t *testing.T) {
	asBoth(t, func(t *testing.T) {
		listed, other := serveText(t, "listed"), serveText(t, canary)
		w := mount(t, "--exec", "sandbox", "--exec-allow-host", "127.0.0.1:"+listed, "--exec-allow-host", "localhost")
		for _, curl := range []string{"curl -fsS ", "curl -fsS --proxytunnel ", `curl -fsS -x "$SOCKS_PROXY" `} {
			w.prints(curl+"http://127.0.0.1:"+listed+"; "+curl+"http://localhost:"+listed, "listedlisted")
			w.fails(curl+"http://127.0.0.1:"+other+" 2>/dev/null", "--exec-allow-host 127.0.0.1:"+other)
			w.fails(curl+"http://localhost:"+other+" 2>/dev/null", "not a public one; the user can allow it with --exec-allow-host 127.0.0.1:"+other)
		}
		w.prints(`/usr/bin/python3 -c "import urllib.request as u; print(u.urlopen('http://localhost:`+listed+`').read().decode())"`, "listed\n")
		w.fails("bash -c 'cat </dev/tcp/127.0.0.1/"+listed+"'", "Connection refused")
		w.prints("ls /proc/self/fd; test -d /etc/ssl/certs", "0\n1\n2\n3\n")
		if log := w.Log(); !strings.Contains(log, "refused a connection") || !strings.Contains(log, "localhost:"+other) {
			t.Errorf("the log has:\n%s", log)
		}
	})
}

func TestACommandReachesItsOwnServerBesideAListOfHosts(t *testing.T) {
	w := mount(t, "--exec", "sandbox", "--exec-allow-host", "listed.invalid")
	w.prints(`echo own >f; /usr/bin/python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 &
		curl -fs --retry 60 --retry-delay 1 --retry-connrefused http://127.0.0.1:8000/f`, "own\n")
}

func TestABadListOfHostsIsRefusedAtTheStart(t *testing.T) {
	prepare(t, "--exec", "sandbox", "--exec-allow-host", "https://listed.invalid").TryStart().Fails(t, 1, "give only its host")
	prepare(t, "--exec", "shell", "--exec-allow-host", "listed.invalid").TryStart().Fails(t, 1, "--exec sandbox")
}

func TestAListOfHostsNarrowsTheWholeNetwork(t *testing.T) {
	port := serveText(t, canary)
	w := mount(t, "--exec", "sandbox", "--exec-network", "--exec-allow-host", "listed.invalid")
	w.fails("bash -c 'cat </dev/tcp/127.0.0.1/"+port+"'", "Connection refused")
}
