package proxy

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAddressClasses(t *testing.T) {
	for want, addresses := range map[bool]string{
		true: "203.0.113.7 198.51.100.1 172.32.0.1 100.128.0.1 2001:db8::1 ::ffff:203.0.113.7 64:ff9b::cb00:7107",
		false: "127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.8 " +
			"198.18.0.1 224.0.0.1 255.255.255.255 240.0.0.1 ::1 :: fe80::1 fe80::1%eth0 fd00::1 fec0::1 ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 " +
			"::127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1::1 2001::1",
	} {
		for address := range strings.FieldsSeq(addresses) {
			if got := isPublic(netip.MustParseAddr(address)); got != want {
				t.Errorf("%s is public: got %v", address, got)
			}
		}
	}
}

func TestBadRulesSayWhatIsWrong(t *testing.T) {
	for entry, want := range map[string]string{
		"": "no host name", ".example.com": "*.example.com", "a..b": "no host name", "*.": "no host name", "https://example.com/x": "URL",
		"example.com/simple": "character 12, U+002F", "a.com,b.com": "one host for each flag", "*example.com": "character 1, U+002A",
		"a.*.com": "character 3", "ex\u0430mple.com": "character 3, U+0430", "\u212Aey.com": "U+212A", "a.com\u200b": "U+200B",
		"a.com:": "port", "a.com:0": "port", "a.com:65536": "port", "a.com:https": "port", "10.0.0.0/33": "U+002F", "fe80::1%eth0": "U+003A",
	} {
		if _, err := ParseRules([]string{entry}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", entry, err, want)
		}
	}
}

// fake is a proxy that notes what it would look up and dial, and does neither.
type fake struct {
	*Proxy
	lookedUp, dialled, refusals []string
}

var errNoNetwork = errors.New("the test has no network")

func newFake(t *testing.T, entries string) *fake {
	rules, err := ParseRules(strings.Fields(entries))
	check(t, err)
	f := &fake{}
	f.Proxy = New(rules, func(r *Refusal) { f.refusals = append(f.refusals, r.Allow) })
	f.lookUp = func(_ context.Context, _, name string) (addresses []netip.Addr, err error) {
		f.lookedUp = append(f.lookedUp, name)
		known := map[string]string{"inside.test": "fd00::5 ::ffff:10.0.0.5", "mixed.test": "127.0.0.1 203.0.113.9", "2130706433": "127.0.0.1"}
		for address := range strings.FieldsSeq(cmp.Or(known[name], "203.0.113.1")) {
			addresses = append(addresses, netip.MustParseAddr(address))
		}
		return addresses, nil
	}
	f.connect = func(_ context.Context, _, address string) (net.Conn, error) {
		f.dialled = append(f.dialled, address)
		return nil, errNoNetwork
	}
	return f
}

func TestWhatIsDialled(t *testing.T) {
	for _, c := range []struct {
		rules, target, dialled, missing string
		lookUps                         int
	}{
		{"a.test", "a.test:443", "203.0.113.1:443", "", 1},
		{"A.Test.", "a.TEST.:22", "203.0.113.1:22", "", 1},
		{"a.test", "b.test:443", "", "b.test:443", 0},
		{"a.test", "x.a.test:443", "", "x.a.test:443", 0},
		{"a.test", "203.0.113.1:443", "", "203.0.113.1:443", 0},
		{"a.test:443 b.test:80", "a.test:80", "", "a.test:80", 0},
		{"*.a.test:443", "x.y.a.test:443", "203.0.113.1:443", "", 1},
		{"*.a.test", "a.test:443", "", "a.test:443", 0},
		{"*.a.test", "xa.test:443", "", "xa.test:443", 0},
		{"*.a.test", "x.a.test.b.test:443", "", "x.a.test.b.test:443", 0},
		{"*.a.test", "x\x00.a.test:443", "", "", 0},
		{"*", "203.0.113.1:1", "203.0.113.1:1", "", 0},
		{"*", "127.0.0.1:80", "", "127.0.0.1:80", 0},
		{"*", "[::ffff:127.0.0.1]:80", "", "127.0.0.1:80", 0},
		{"*", "[fe80::1%lo]:80", "", "", 0},
		{"*", "2130706433:80", "", "127.0.0.1:80", 1},
		{"*", "a.test:0", "", "", 0},
		{"inside.test", "inside.test:80", "", "10.0.0.5:80", 1},
		{"inside.test 10.0.0.5:81", "inside.test:80", "", "10.0.0.5:80", 1},
		{"inside.test 10.0.0.5:80", "inside.test:80", "10.0.0.5:80", "", 1},
		{"inside.test 10.0.0.0/8 [fd00::/8]:80", "inside.test:80", "[fd00::5]:80 10.0.0.5:80", "", 1},
		{"10.0.0.5", "inside.test:80", "", "inside.test:80", 0},
		{"mixed.test", "mixed.test:80", "203.0.113.9:80", "", 1},
		{"::1", "[::1]:80", "[::1]:80", "", 0},
	} {
		f := newFake(t, c.rules)
		if _, err := f.dial(t.Context(), c.target); err == nil {
			t.Errorf("%+v: no error", c)
		}
		if strings.Join(f.dialled, " ") != c.dialled || strings.Join(f.refusals, " ") != c.missing || len(f.lookedUp) != c.lookUps {
			t.Errorf("%+v: dialled %v, missing %v, looked up %v", c, f.dialled, f.refusals, f.lookedUp)
		}
		if c.missing == "" {
			continue
		}
		// The entry that a refusal names gets past that refusal.
		f = newFake(t, c.rules+" "+c.missing)
		_, _ = f.dial(t.Context(), c.target)
		if slices.Contains(f.refusals, c.missing) || len(f.dialled) == 0 {
			t.Errorf("%+v: with the missing entry: dialled %v, missing %v", c, f.dialled, f.refusals)
		}
	}
}

// serve runs a proxy on which every name leads to loopback.
func serve(t *testing.T, entries ...string) (httpAddress, socksAddress string, stop func()) {
	rules, err := ParseRules(entries)
	check(t, err)
	p := New(rules, func(*Refusal) {})
	p.lookUp = func(context.Context, string, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
	}
	first, second := listen(t), listen(t)
	ctx, stop := context.WithCancel(t.Context())
	go p.Serve(ctx, first, second)
	return first.Addr().String(), second.Addr().String(), stop
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func TestEachProtocolPassesOnlyWhatIsListed(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprintf(w, "%s %s%s", r.URL.RawQuery, body, r.Header.Get("X-Forwarded-For"))
	})
	plain, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	defer plain.Close()
	defer secure.Close()
	httpAddress, socksAddress, _ := serve(t, "example.com", plain.Listener.Addr().String(), secure.Listener.Addr().String())
	for _, through := range []url.URL{{Scheme: "http", Host: httpAddress}, {Scheme: "socks5h", Host: socksAddress}} {
		transport := secure.Client().Transport.(*http.Transport).Clone()
		transport.Proxy = http.ProxyURL(&through)
		defer transport.CloseIdleConnections()
		post := func(server *httptest.Server, host string) string {
			resp, err := (&http.Client{Transport: transport}).Post(strings.Replace(server.URL, "127.0.0.1", host, 1)+"/?a=1;b", "", strings.NewReader("sent"))
			if err != nil {
				return err.Error()
			}
			defer resp.Body.Close()
			body, err := io.ReadAll(resp.Body)
			check(t, err)
			return resp.Status + " " + string(body)
		}
		for _, server := range []*httptest.Server{plain, secure} {
			for _, host := range []string{"example.com", "127.0.0.1"} {
				if got := post(server, host); got != "200 OK a=1;b sent" {
					t.Errorf("%s as %s by %s: %s", server.URL, host, through.Scheme, got)
				}
			}
			if got := post(server, "other.test"); !strings.Contains(got, "Forbidden") && !strings.Contains(got, "not allowed by ruleset") {
				t.Errorf("%s by another name by %s: %s", server.URL, through.Scheme, got)
			}
		}
	}
}

func TestATunnelKeepsEarlyBytesAndEndsWithTheProxy(t *testing.T) {
	echo := listen(t)
	go func() {
		for {
			conn, err := echo.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				data, _ := io.ReadAll(conn)
				_, _ = conn.Write(data)
			}()
		}
	}()
	address, _, stop := serve(t, echo.Addr().String())
	open := func() (*net.TCPConn, io.Reader) {
		conn, err := net.Dial("tcp", address)
		check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_, err = fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: x\r\n\r\nearly", echo.Addr())
		check(t, err)
		answer := bufio.NewReader(conn)
		for range 2 {
			_, err := answer.ReadString('\n')
			check(t, err)
		}
		return conn.(*net.TCPConn), answer
	}
	conn, answer := open()
	check(t, conn.CloseWrite())
	if got, err := io.ReadAll(answer); err != nil || string(got) != "early" {
		t.Errorf("after the client's half was closed: %q, %v", got, err)
	}
	_, answer = open()
	stop()
	if got, _ := io.ReadAll(answer); len(got) > 0 {
		t.Errorf("after the proxy's end: %q", got)
	}
}
