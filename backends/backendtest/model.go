package backendtest

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

var modelCases = []testCase{{"Model", runModel}}

// model makes each random operation on the backend and on a plain directory,
// and expects the same result of both.
type model struct {
	*fixture
	rand  *rand.Rand
	plain string
	open  []openFile
	log   []string
}

// openFile is a file held on both sides, whatever becomes of its names.
type openFile struct {
	id    backends.ID
	plain *os.File
}

// place is a name in a referenced directory.
type place struct {
	dir   backends.ID
	name  string
	plain string
}

func runModel(f *fixture) {
	m := &model{fixture: f, rand: rand.New(rand.NewPCG(f.cfg.Seed, 1)), plain: f.TempDir()}
	defer func() {
		if f.Failed() {
			f.Logf("seed %d; the last of %d operations:\n%s", f.cfg.Seed, len(m.log), strings.Join(m.log[max(0, len(m.log)-40):], "\n"))
		}
	}()
	steps := []func(){
		m.create, m.create, m.create, m.remove, m.move, m.move, m.link, m.chmod,
		m.hold, m.hold, m.change, m.change, m.change, m.sync,
	}
	const rounds = 4
	for range rounds {
		for i := 0; i < f.cfg.Operations/rounds && !f.Failed(); i++ {
			steps[m.rand.IntN(len(steps))]()
		}
		m.compare(root, m.plain)
		for len(m.open) > 0 {
			m.release()
		}
		f.reopen()
	}
	m.compare(root, m.plain)
}

func (m *model) note(format string, args ...any) {
	m.log = append(m.log, strings.ReplaceAll(fmt.Sprintf(format, args...), m.plain, ""))
}

// agree checks that both sides gave the same errno.
func (m *model) agree(got, want error) {
	m.Helper()
	if backends.Errno(got) != backends.Errno(want) {
		m.Fatalf("got %v, but a plain directory gives %v", got, want)
	}
}

// pick chooses a name, taken or not. The caller forgets its directory.
func (m *model) pick() place {
	dir := "/"
	for {
		name := string(rune('a' + m.rand.IntN(5)))
		next := path.Join(dir, name)
		if info, err := os.Lstat(m.plain + next); err != nil || !info.IsDir() || m.rand.IntN(3) == 0 {
			return place{m.resolve(dir).ID, name, m.plain + next}
		}
		dir = next
	}
}

func (m *model) data() string {
	sizes := []int{10, 10, 300, 5000, 140_000}
	return noise(m.rand.Uint64(), m.rand.IntN(sizes[m.rand.IntN(len(sizes))]))
}

func (m *model) create() {
	p := m.pick()
	defer m.b.Forget(p.dir, 1)
	var n backends.Node
	var want error
	switch kind := m.rand.IntN(8); {
	case kind < 3:
		n, want = node(backends.TypeDir|0o700), syscall.Mkdir(p.plain, 0o700)
	case kind < 4:
		n, want = linkNode("nowhere"), syscall.Symlink("nowhere", p.plain)
	default:
		data := m.data()
		n = fileNode(strings.NewReader(data))
		var file *os.File
		file, want = os.OpenFile(p.plain, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
		if want == nil {
			m.ok(errOf(file.WriteString(data)))
			m.ok(file.Chmod(0o644))
			m.ok(file.Close())
		}
	}
	m.note("create %s, mode %o", p.plain, n.Mode)
	attr, err := m.b.Create(m.ctx, p.dir, p.name, n)
	m.agree(err, want)
	if err == nil {
		m.b.Forget(attr.ID, 1)
	}
}

func (m *model) remove() {
	p := m.pick()
	defer m.b.Forget(p.dir, 1)
	info, err := os.Lstat(p.plain)
	m.note("remove %s", p.plain)
	if err == nil && info.IsDir() {
		m.agree(m.b.Rmdir(m.ctx, p.dir, p.name), syscall.Rmdir(p.plain))
	} else {
		m.agree(m.b.Unlink(m.ctx, p.dir, p.name), syscall.Unlink(p.plain))
	}
}

func (m *model) move() {
	from, to := m.pick(), m.pick()
	defer m.b.Forget(from.dir, 1)
	defer m.b.Forget(to.dir, 1)
	mode := backends.RenameMode(max(0, m.rand.IntN(6)-3))
	if mode == backends.RenameExchange && !m.has(Exchange) {
		mode = backends.RenameReplace
	}
	m.note("rename %s to %s, mode %d", from.plain, to.plain, mode)
	m.agree(m.b.Rename(m.ctx, from.dir, from.name, to.dir, to.name, mode), m.plainRename(from.plain, to.plain, mode))
}

// plainRename is renameat2(2), which not every system has, made of rename(2).
func (m *model) plainRename(from, to string, mode backends.RenameMode) error {
	if _, err := os.Lstat(from); err != nil {
		return err
	}
	_, missing := os.Lstat(to)
	switch {
	case mode == backends.RenameNoReplace && missing == nil:
		return syscall.EEXIST
	case mode != backends.RenameExchange:
		if err := syscall.Rename(from, to); backends.Errno(err) != syscall.EEXIST {
			return err
		}
		return syscall.ENOTEMPTY
	case missing != nil || from == to:
		return missing
	case strings.HasPrefix(from, to+"/") || strings.HasPrefix(to, from+"/"):
		return syscall.EINVAL
	}
	m.ok(syscall.Rename(from, m.plain+"/aside"))
	m.ok(syscall.Rename(to, from))
	return syscall.Rename(m.plain+"/aside", to)
}

// pickFile references a regular file, if the name that it picks is one.
func (m *model) pickFile() (backends.ID, string, bool) {
	p := m.pick()
	defer m.b.Forget(p.dir, 1)
	m.note("lookup %s", p.plain)
	info, want := os.Lstat(p.plain)
	attr, err := m.b.Lookup(m.ctx, p.dir, p.name)
	m.agree(err, want)
	if err != nil {
		return 0, "", false
	}
	if !info.Mode().IsRegular() {
		m.b.Forget(attr.ID, 1)
		return 0, "", false
	}
	return attr.ID, p.plain, true
}

func (m *model) link() {
	if !m.has(HardLinks) {
		return
	}
	id, plain, ok := m.pickFile()
	if !ok {
		return
	}
	defer m.b.Forget(id, 1)
	to := m.pick()
	defer m.b.Forget(to.dir, 1)
	m.note("link it to %s", to.plain)
	_, err := m.b.Link(m.ctx, id, to.dir, to.name)
	m.agree(err, syscall.Link(plain, to.plain))
	if err == nil {
		m.b.Forget(id, 1)
	}
}

func (m *model) chmod() {
	if id, plain, ok := m.pickFile(); ok {
		perm := backends.Mode(0o600 | m.rand.IntN(0o200))
		m.note("chmod it to %o", perm)
		m.set(id, backends.Update{Perm: &perm})
		m.ok(syscall.Chmod(plain, uint32(perm)))
		m.b.Forget(id, 1)
	}
}

func (m *model) hold() {
	id, plain, ok := m.pickFile()
	if !ok {
		return
	}
	m.note("hold it as %d", id)
	file, err := os.OpenFile(plain, os.O_RDWR, 0)
	m.ok(err)
	m.open = append(m.open, openFile{id, file})
	if len(m.open) > 6 {
		m.release()
	}
}

func (m *model) release() {
	o := m.open[0]
	m.open = slices.Delete(m.open, 0, 1)
	m.note("release %d", o.id)
	m.compareFile(o)
	m.b.Forget(o.id, 1)
	m.ok(o.plain.Close())
}

func (m *model) change() {
	if len(m.open) == 0 {
		return
	}
	o := m.open[m.rand.IntN(len(m.open))]
	info, err := o.plain.Stat()
	m.ok(err)
	size, data := info.Size(), m.data()
	off := m.rand.Int64N(size + 3000)
	kind := []string{"write", "write", "append", "truncate", "replace", "zero"}[m.rand.IntN(6)]
	m.note("%s %d: %d bytes, offset %d, size %d", kind, o.id, len(data), off, size)
	switch kind {
	case "write":
		m.write(o.id, data, off)
	case "append":
		off = size
		m.ok(errOf(m.b.Append(m.ctx, o.id, []byte(data))))
	case "truncate":
		data = ""
		m.set(o.id, backends.Update{Size: &off})
		m.ok(o.plain.Truncate(off))
	case "replace":
		off = 0
		m.replace(o.id, data)
		m.ok(o.plain.Truncate(0))
	case "zero":
		data = zeros(len(data) + 1)
		m.ok(m.b.Allocate(m.ctx, o.id, backends.AllocateZero, off, int64(len(data))))
	}
	m.ok(errOf(o.plain.WriteAt([]byte(data), off)))
	m.compareFile(o)
}

func (m *model) sync() {
	if m.rand.IntN(4) == 0 {
		m.note("sync")
		m.ok(m.b.Sync(m.ctx, backends.All))
	}
}

func (m *model) compareFile(o openFile) {
	var want syscall.Stat_t
	m.ok(syscall.Fstat(int(o.plain.Fd()), &want))
	attr := m.stat(o.id)
	equal(m.fixture, o.plain.Name()+": mode", attr.Mode, backends.Mode(want.Mode))
	equal(m.fixture, o.plain.Name()+": Nlink", attr.Nlink, uint32(want.Nlink))
	data := make([]byte, want.Size)
	m.ok(errOf(o.plain.ReadAt(data, 0)))
	m.holds(o.id, string(data))
}

// compare checks the whole tree below a directory.
func (m *model) compare(dir backends.ID, plain string) {
	entries, err := os.ReadDir(plain)
	m.ok(err)
	var names []string
	for _, e := range entries {
		names = append(names, e.Name())
	}
	m.lists(dir, names...)
	for _, e := range entries {
		name := path.Join(plain, e.Name())
		attr, err := m.b.Lookup(m.ctx, dir, e.Name())
		m.ok(err)
		switch {
		case e.IsDir():
			m.compare(attr.ID, name)
		case e.Type().IsRegular():
			file, err := os.Open(name)
			m.ok(err)
			m.compareFile(openFile{attr.ID, file})
			m.ok(file.Close())
		default:
			equal(m.fixture, name+": type", attr.Mode.Type(), backends.TypeSymlink)
		}
		m.b.Forget(attr.ID, 1)
	}
	if m.Failed() {
		m.Fatalf("%s differs from the plain directory", strings.TrimPrefix(plain, m.plain)+"/")
	}
}
