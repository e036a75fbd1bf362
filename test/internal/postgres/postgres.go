//go:build linux

// Package postgres runs a throwaway PostgreSQL cluster, and PgBouncer in front of
// it, from Debian's packages. The system's own cluster is never touched.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// The cluster's one role.
const (
	User     = "agent"
	Password = "hunter2-S3cret"
)

const patience = time.Minute

// Cluster is a server on loopback that asks for a password. Its collation is not
// bytewise, like that of most real databases.
type Cluster struct {
	Port int

	dir, bin  string
	as        *syscall.Credential // nil unless the tests run as root
	server    *process
	databases atomic.Int64
}

// New creates and starts a cluster. The caller closes it.
func New() (*Cluster, error) {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb") // the pattern is well formed
	if len(found) == 0 {
		return nil, errors.New("PostgreSQL is not installed; run: apt-get install postgresql pgbouncer")
	}
	dir, err := os.MkdirTemp("", "deepmount-pg-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{dir: dir, bin: filepath.Dir(found[len(found)-1])}
	if err := c.create(); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Start is New for one test.
func Start(t testing.TB) *Cluster {
	t.Helper()
	c, err := New()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func (c *Cluster) create() (err error) {
	if os.Getuid() == 0 { // PostgreSQL refuses to run as root
		nobody, err := user.Lookup("nobody")
		if err != nil {
			return err
		}
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		c.as = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		if err := os.Chown(c.dir, uid, gid); err != nil {
			return err
		}
	}
	if err := os.WriteFile(filepath.Join(c.dir, "password"), []byte(Password), 0o644); err != nil {
		return err
	}
	initdb := c.command(filepath.Join(c.bin, "initdb"), "-D", "data", "-U", User, "--pwfile=password", "-A", "scram-sha-256",
		"-E", "UTF8", "--locale=C.UTF-8", "--locale-provider=icu", "--icu-locale=en-US", "--no-sync")
	if out, err := initdb.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	c.Port, err = FreePort()
	if err != nil {
		return err
	}
	return c.Resume()
}

func (c *Cluster) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = c.dir, []string{"PATH=/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: c.as, Pdeathsig: syscall.SIGQUIT}
	return cmd
}

// FreePort returns a loopback port that was free a moment ago.
func FreePort() (int, error) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, err
	}
	addr, _ := l.Addr().(*net.TCPAddr)
	return addr.Port, l.Close()
}

type process struct {
	*os.Process
	ended chan struct{}
}

func (p *process) end(signal syscall.Signal) {
	_ = p.Signal(signal) // it may have ended already
	<-p.ended
}

// serve starts a server and waits until it takes connections.
func (c *Cluster) serve(cmd *exec.Cmd, port int) (*process, error) {
	log, err := os.CreateTemp(c.dir, "log-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	started, ended := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread() // the server gets its Pdeathsig when this thread ends
		defer runtime.UnlockOSThread()
		defer close(ended)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	p := &process{cmd.Process, ended}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		if err = Exec(URL(port, "postgres"), "SELECT 1"); err == nil {
			return p, nil
		}
		select {
		case <-ended:
			deadline = time.Time{}
		case <-time.After(20 * time.Millisecond):
		}
	}
	p.end(syscall.SIGQUIT)
	said, _ := os.ReadFile(log.Name())
	return nil, fmt.Errorf("%s did not start: %w\n%s", cmd.Path, err, said)
}

// Resume starts the server again after Crash, on the same port.
func (c *Cluster) Resume() (err error) {
	// The machine does not crash in these tests, so the server need not fsync.
	c.server, err = c.serve(c.command(filepath.Join(c.bin, "postgres"), "-D", "data", "-p", strconv.Itoa(c.Port),
		"-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories=", "-c", "fsync=off"), c.Port)
	return err
}

// Crash ends the server at once, with no checkpoint.
func (c *Cluster) Crash() {
	if c.server != nil {
		c.server.end(syscall.SIGQUIT)
		c.server = nil
	}
}

// Close ends the server and deletes the cluster.
func (c *Cluster) Close() {
	c.Crash()
	_ = os.RemoveAll(c.dir)
}

// URL returns the URL, with the password, of a database on a loopback port.
func URL(port int, database string) string {
	return fmt.Sprintf("postgres://%s:%s@127.0.0.1:%d/%s?sslmode=disable", User, Password, port, database)
}

// Database creates an empty database and returns its URL.
func (c *Cluster) Database(t testing.TB) string {
	t.Helper()
	name := fmt.Sprintf("db%d", c.databases.Add(1))
	if err := Exec(URL(c.Port, "postgres"), "CREATE DATABASE "+name); err != nil {
		t.Fatal(err)
	}
	return URL(c.Port, name)
}

// Exec runs SQL on a connection of its own.
func Exec(url, sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql)
	return errors.Join(err, conn.Close(ctx))
}

// Bouncer starts PgBouncer in transaction mode before all of the cluster's
// databases, and returns its port. It hands out its few connections in turn, so
// that whatever leans on a session breaks.
func (c *Cluster) Bouncer(t testing.TB) int {
	t.Helper()
	port, err := FreePort()
	if err != nil {
		t.Fatal(err)
	}
	name := fmt.Sprintf("pgbouncer-%d.ini", port)
	config := fmt.Sprintf(`[databases]
* = host=127.0.0.1 port=%d
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
`, c.Port, port)
	for file, text := range map[string]string{name: config, "users": fmt.Sprintf("%q %q\n", User, Password)} {
		if err := os.WriteFile(filepath.Join(c.dir, file), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	bouncer, err := c.serve(c.command("/usr/sbin/pgbouncer", name), port)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { bouncer.end(syscall.SIGKILL) })
	return port
}
