//go:build linux

package mounted_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/internal/testkit/pathtest"
	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/test/internal/postgres"
)

func TestAuthorizationIsSentAndNeverShown(t *testing.T) {
	t.Parallel()
	const token = "t0ken-7f3a"
	var revoked atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if given := r.Header.Get("Authorization"); given != "Bearer "+token || revoked.Load() {
			http.Error(w, "unknown token "+strings.TrimPrefix(given, "Bearer "), http.StatusUnauthorized)
			return
		}
		_, _ = io.WriteString(w, `{"items": []}`)
	}))
	t.Cleanup(server.Close)
	for option, env := range map[string][]string{
		"&authorization=Bearer%20" + token: nil,
		"":                                 {"DEEPMOUNT_LANGGRAPH_AUTHORIZATION=Bearer " + token},
	} {
		revoked.Store(false)
		w := harness.New(t, "-r", "/db/=langgraph:"+server.URL+"?namespace=n&api-key"+option)
		w.Env = env
		w.Start()
		revoked.Store(true)
		status := func() string { return harness.Run(t, w.Base, "status", "--json", w.Dir).Stdout }
		pathtest.Eventually(t, "the refusal in the status", true, func() bool { return strings.Contains(status(), "unknown token") })
		shown := status() + harness.Sh(t, w.Base, fmt.Sprintf("cat /proc/%d/cmdline", w.PID())).OK(t)
		w.Unmount()
		shown += harness.Sh(t, w.State, `find . -type f -exec cat {} +`).OK(t) + w.TryStart().Stderr
		pathtest.Equal(t, "the token shows", strings.Contains(shown, token), false)
	}
}

func TestCtrlCFreesAReaderOfAHungRoute(t *testing.T) {
	t.Parallel()
	var asked, answering atomic.Bool
	const item = `{"namespace": ["n"], "key": "/f", "value": {"content": "text"}}`
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query, _ := io.ReadAll(r.Body)
		switch {
		case strings.Contains(string(query), `["n"],"offset":0`):
			_, _ = io.WriteString(w, `{"items": [`+item+`]}`)
		case r.Method == http.MethodPost:
			_, _ = io.WriteString(w, `{"items": []}`)
		case answering.Load():
			_, _ = io.WriteString(w, item)
		default:
			asked.Store(true)
			<-r.Context().Done()
		}
	}))
	t.Cleanup(server.Close)
	w := harness.Mount(t, "-r", "/db/=langgraph:"+server.URL+"?namespace=n&api-key&timeout=1h")
	reader := exec.Command("sh", "-c", `exec cat "$0"`, w.Path("db/f"))
	harness.Check(t, reader.Start())
	pathtest.Eventually(t, "the request that hangs", true, asked.Load)
	pathtest.Equal(t, "another route", w.Sh("echo other >f; cat f"), "other\n")
	harness.Check(t, reader.Process.Signal(syscall.SIGINT))
	pathtest.Equal(t, "the reader's end", fmt.Sprint(reader.Wait()), "signal: interrupt")
	answering.Store(true)
	pathtest.Equal(t, "the file", w.Sh("cat db/f"), "text")
}

func TestAMoveThatTheStoreCannotHoldKeepsItsSource(t *testing.T) {
	t.Parallel()
	url := postgres.Start(t).Database(t)
	w := mountStore(t, url)
	harness.Check(t, postgres.Exec(url, `ALTER TABLE store ADD CONSTRAINT polite CHECK (value->>'content' NOT LIKE 'rude%' AND key <> '/banned')`))
	w.Sh(`echo rude >rude; mkdir d; echo fine >d/fine; cp rude d/; truncate -s 65M large; echo fine >db/stored; sync db/stored`)
	for _, move := range [][2]string{{"/rude", "/db/rude"}, {"/d", "/db/d"}, {"/large", "/db/large"}, {"/db/stored", "/db/banned"}} {
		if r := w.Run("move", move[0], move[1]); r.Status == 0 {
			t.Errorf("the tool moved %s", move[0])
		}
		if r := harness.Sh(t, w.Dir, "mv -T ."+move[0]+" ."+move[1]); r.Status == 0 {
			t.Errorf("mv moved %s", move[0])
		}
	}
	// mv copies a directory by itself, and hears of no refusal at its writes.
	w.Sh(`mkdir e; cp rude e/; if mv e db/e; then exit 1; fi; test -f e/rude`)
	pathtest.Equal(t, "the sources", w.Sh(`cat rude d/rude db/stored; stat -c %s large`), "rude\nrude\nfine\n68157440\n")
	pathtest.Equal(t, "a file that the store can hold, in either place", w.Sh(`cat d/fine 2>/dev/null || cat db/d/fine`), "fine\n")
	w.Sh(`rm -rf db/d db/e db/rude db/large; echo more >db/more; sync db/more`)
	pathtest.Equal(t, "the route's error", routeStatus(w).Error, "")
}
