//go:build linux

package mount_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/hanwen/go-fuse/v2/posixtest"
	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestPosixtest(t *testing.T) {
	eachRoute(t, func(t *testing.T, _ *harness.Workspace, dir string) {
		for name, test := range posixtest.All {
			switch {
			case name == "FcntlFlockLocksFile": // expects a process to conflict with itself
			case name == "XAttrLarge" && filepath.Base(dir) == "disk": // up to the backing filesystem
			default:
				t.Run(name, func(t *testing.T) {
					t.Cleanup(func() { equal(t, "skipped", t.Skipped(), false) })
					check(t, os.Mkdir(filepath.Join(dir, name), 0o755))
					test(t, filepath.Join(dir, name))
				})
			}
		}
	})
}

func TestWhatIsNotSupportedSaysSo(t *testing.T) {
	eachRoute(t, func(t *testing.T, _ *harness.Workspace, dir string) {
		fails(t, "a security label", unix.Setxattr(dir, "security.label", []byte("x"), 0), unix.EOPNOTSUPP)
	})
}

func TestListingLookupAndStatAgree(t *testing.T) {
	w := harness.Mount(t, append(harness.LocalRoutes, "-r", "/a/b/=memory", "-r", "**/*.log=memory")...)
	names := []string{"top", "a/f", "a/b/f", "disk/d/x.log", "disk/d/y", "bolt/d/x.log", "memory/z"}
	for _, name := range names {
		w.Write(name, name)
	}
	check(t, fstest.TestFS(os.DirFS(w.Dir), names...))
	equal(t, "shared inode numbers", w.Sh(`find . -printf '%i\n' | sort | uniq -d`), "")
}

func TestAttributesSurviveARemount(t *testing.T) {
	w := harness.Mount(t, harness.LocalRoutes...)
	const show = `find bolt disk -printf '%p %y %m %U:%G %T@ %n %i %l\n' | sort; getfattr -d {bolt,disk}/f; cat {bolt,disk}/$'\xff\n*'`
	w.Sh(`for d in bolt disk; do (cd $d
		echo x > f; chown 12:34 f; chmod 4751 f; touch -d '2001-02-03 04:05:06.123456789' f; setfattr -n user.k -v v f
		ln f hard; ln -s nowhere soft; mkfifo pipe; mkdir -m 1777 dir; echo odd > $'\xff\n*'
		[ "$(stat -c '%a %u:%g %h %y' f)" = "4751 12:34 2 $(date -d '2001-02-03 04:05:06.123456789' '+%F %T.%N %z')" ]
	) done`)
	before := w.Sh(show)
	w.Remount()
	equal(t, "after a remount", w.Sh(show), before)
}

func TestModesBindAnOrdinaryUser(t *testing.T) {
	if !harness.AsUser(t) {
		return
	}
	eachRoute(t, func(t *testing.T, _ *harness.Workspace, dir string) {
		harness.Sh(t, dir, `
			echo secret > f; cat f; chmod 0 f; if cat f || echo x > f; then exit 1; fi
			(umask 222; echo "read-only from birth" > g); grep -q birth g
			mkdir d; chmod 500 d; if touch d/f; then exit 1; fi
			echo x > s; chmod 6755 s; echo y >> s; [ "$(stat -c %a s)" = 755 ]
			chmod 6755 s; truncate -s 1 s; [ "$(stat -c %a s)" = 755 ]
			mkdir -m 2775 shared; mkdir shared/sub; [ -g shared/sub ]`).OK(t)
	})
}

func TestSpecialFilesAndPrograms(t *testing.T) {
	eachRoute(t, func(t *testing.T, _ *harness.Workspace, dir string) {
		equal(t, "output", harness.Sh(t, dir, `mkfifo p; echo piped > p & cat p; cp /bin/echo ./echo; ./echo ran`).OK(t), "piped\nran\n")
		listener, err := net.Listen("unix", filepath.Join(dir, "socket"))
		check(t, err)
		defer listener.Close()
		conn, err := net.Dial("unix", filepath.Join(dir, "socket"))
		check(t, err)
		conn.Close()
	})
}

func TestLocksExcludeOtherProcesses(t *testing.T) {
	eachRoute(t, func(t *testing.T, _ *harness.Workspace, dir string) {
		f, err := os.Create(filepath.Join(dir, "lock"))
		check(t, err)
		check(t, unix.Flock(int(f.Fd()), unix.LOCK_EX))
		check(t, unix.FcntlFlock(f.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
		tries := []string{`flock -n lock true`, `python3 -c 'import fcntl; fcntl.lockf(open("lock", "w"), fcntl.LOCK_EX | fcntl.LOCK_NB)'`}
		for _, try := range tries {
			harness.Sh(t, dir, try).Fails(t, 1)
		}
		f.Close()
		for _, try := range tries {
			harness.Sh(t, dir, try).OK(t)
		}
	})
}

func TestSharedMappingsReachTheStore(t *testing.T) {
	w := harness.Mount(t)
	w.Write("results/m", "........")
	f, err := os.OpenFile(w.Path("results/m"), os.O_RDWR, 0)
	check(t, err)
	mapped, err := unix.Mmap(int(f.Fd()), 0, 8, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	check(t, err)
	f.Close()
	copy(mapped[2:], "map")
	equal(t, "another process", w.Sh("cat results/m"), "..map...")
	check(t, unix.Munmap(mapped))
	w.Remount()
	equal(t, "after a remount", w.Read("results/m"), "..map...")
}

func TestHolesAndAllocation(t *testing.T) {
	eachRoute(t, func(t *testing.T, _ *harness.Workspace, dir string) {
		harness.Sh(t, dir, `
			truncate -s 1T big; echo end >> big; [ "$(stat -c %b big)" -lt 1000 ]
			cp big copy; [ "$(tail -c 4 copy)" = end ]
			head -c 300000 /dev/urandom > f; fallocate -p -o 1000 -l 200000 f; fallocate -l 400000 f
			[ "$(stat -c %s f)" = 400000 ]; cmp -i 1000:0 -n 200000 f /dev/zero`).OK(t)
	})
}

func TestCopyFileRangeKeepsHoles(t *testing.T) {
	w := harness.Mount(t, harness.LocalRoutes...)
	const size = 64 << 20
	for i, name := range harness.LocalNames {
		from, to := name+"/sparse", harness.LocalNames[(i+1)%3]+"/copy"
		w.Sh(`echo start >` + from + `; truncate -s 32M ` + from + `; echo middle >>` + from + `; truncate -s 64M ` + from + `
			head -c 200K /dev/urandom >` + to)
		source, err := os.Open(w.Path(from))
		check(t, err)
		target, err := os.OpenFile(w.Path(to), os.O_WRONLY, 0)
		check(t, err)
		n, err := unix.CopyFileRange(int(source.Fd()), nil, int(target.Fd()), new(int64(100)), 2*size, 0)
		check(t, errors.Join(err, source.Close(), target.Close()))
		equal(t, "bytes copied", n, size)
		w.Sh(`cmp -i 0:100 ` + from + ` ` + to + `; cp ` + to + ` again; cmp ` + to + ` again
			[ $(stat -c %b ` + to + `) -lt 2000 ]; [ $(stat -c %b again) -lt 2000 ]`)
	}
}

func TestRenameFlags(t *testing.T) {
	eachRoute(t, func(t *testing.T, _ *harness.Workspace, dir string) {
		harness.Sh(t, dir, `echo a > a; mkdir b; echo b > b/f`).OK(t)
		rename := func(flags uint) error { return unix.Renameat2(0, dir+"/a", 0, dir+"/b", flags) }
		fails(t, "no replace", rename(unix.RENAME_NOREPLACE), unix.EEXIST)
		check(t, rename(unix.RENAME_EXCHANGE))
		equal(t, "exchanged", harness.Sh(t, dir, `cat a/f b`).OK(t), "b\na\n")
	})
}

func TestRenameAcrossRoutes(t *testing.T) {
	w := harness.Mount(t, harness.LocalRoutes...)
	w.Write("memory/f", "one ")
	check(t, os.Symlink("f", w.Path("memory/link")))
	f, err := os.OpenFile(w.Path("memory/f"), os.O_WRONLY|os.O_APPEND, 0)
	check(t, err)
	for _, hop := range [][2]string{{"memory", "disk"}, {"disk", "bolt"}} {
		check(t, os.Rename(w.Path(hop[0], "f"), w.Path(hop[1], "f")))
		check(t, os.Rename(w.Path(hop[0], "link"), w.Path(hop[1], "link")))
		_, err = f.WriteString(hop[1] + " ")
		check(t, err)
	}
	f.Close()
	w.Write("disk/d/f", "stays")
	fails(t, "a directory", os.Rename(w.Path("disk/d"), w.Path("bolt/d")), unix.EXDEV)
	w.Remount()
	equal(t, "the file", w.Read("bolt/link"), "one disk bolt ")
	equal(t, "the tree", w.Sh(`find bolt disk | sort | xargs`), "bolt bolt/f bolt/link disk disk/d disk/d/f\n")
}

func TestUnlinkedFilesStayOpen(t *testing.T) {
	eachRoute(t, func(t *testing.T, _ *harness.Workspace, dir string) {
		f, err := os.Create(dir + "/f")
		check(t, err)
		defer f.Close()
		check(t, os.Remove(dir+"/f"))
		want := bytes.Repeat([]byte("unlinked"), 1<<16)
		_, err = f.Write(want)
		check(t, err)
		check(t, unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
		got, err := io.ReadAll(io.NewSectionReader(f, 0, 1<<30))
		check(t, err)
		equal(t, "same content", bytes.Equal(got, want), true)
		equal(t, "listing", harness.Sh(t, dir, "ls -A").OK(t), "")
	})
}

func TestAListingStaysRightWhileEntriesAreDeleted(t *testing.T) {
	eachRoute(t, func(t *testing.T, _ *harness.Workspace, dir string) {
		const count = 3000
		harness.Sh(t, dir, fmt.Sprintf("seq %d | xargs touch", count)).OK(t)
		d, err := os.Open(dir)
		check(t, err)
		defer d.Close()
		seen := 0
		for names, _ := d.Readdirnames(7); len(names) > 0; names, _ = d.Readdirnames(7) {
			for _, name := range names {
				check(t, os.Remove(filepath.Join(dir, name)))
				seen++
			}
		}
		equal(t, "entries seen", seen, count)
	})
}

func TestEachRouteHasItsOwnSpace(t *testing.T) {
	w := harness.Mount(t, "-r", "/small/=memory?max-size=1M", "-r", "/large/=memory?max-size=64M", "-r", "/fixed/=memory?ro")
	equal(t, "sizes", w.Sh(`stat -f -c %b small large | xargs`), "256 16384\n")
	fails(t, "too much", os.WriteFile(w.Path("small/f"), make([]byte, 2<<20), 0o644), unix.ENOSPC)
	check(t, os.Remove(w.Path("small/f")))
	harness.Eventually(t, "the space is back", func() bool { return os.WriteFile(w.Path("small/g"), make([]byte, 900<<10), 0o644) == nil })
	fails(t, "a read-only route", os.Mkdir(w.Path("fixed/d"), 0o755), unix.EROFS)
}

func TestSignalsNeverBreakACall(t *testing.T) {
	eachRoute(t, func(t *testing.T, _ *harness.Workspace, dir string) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		var stop atomic.Bool
		defer stop.Store(true)
		go func(thread int) {
			for ; !stop.Load(); time.Sleep(20 * time.Microsecond) {
				_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
			}
		}(unix.Gettid())
		// Package unix, unlike os, does not retry after EINTR.
		for range 300 {
			check(t, unix.Mkdir(dir+"/a", 0o755))
			fd, err := unix.Open(dir+"/a/f", unix.O_CREAT|unix.O_EXCL|unix.O_WRONLY, 0o644)
			check(t, err)
			n, err := unix.Write(fd, make([]byte, 200_000))
			check(t, err)
			equal(t, "written", n, 200_000)
			check(t, unix.Close(fd))
			check(t, unix.Rename(dir+"/a", dir+"/b"))
			check(t, unix.Unlink(dir+"/b/f"))
			check(t, unix.Rmdir(dir+"/b"))
		}
	})
}
