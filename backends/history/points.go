package history

import (
	"path"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
)

// Now is the point that stands for the present.
const Now = "now"

// Checkpoint is a named point, which outlives the limits on size and age.
type Checkpoint struct {
	Name string `json:"name"`
	// Step is the step that made it.
	Step uint64    `json:"step"`
	Time time.Time `json:"time"`
}

var (
	checkpointName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.:@+=-]*$`)
	stepPoint      = regexp.MustCompile(`^[0-9]+\^?$`)
)

// Checkpoint names the present. It takes the same time whatever the workspace holds.
func (h *History) Checkpoint(name string) (Checkpoint, error) {
	if err := h.gate.enter(); err != nil {
		return Checkpoint{}, err
	}
	defer h.gate.leave()
	if len(name) > backends.MaxName || !checkpointName.MatchString(name) || stepPoint.MatchString(name) || name == Now {
		return Checkpoint{}, backends.Errorf(syscall.EINVAL,
			`%q cannot name a checkpoint: start with a letter, digit or "_", go on with those and ".:@+=-", and use neither a plain number nor "now"`, name)
	}
	h.naming.Lock()
	defer h.naming.Unlock()
	if h.names[name] {
		return Checkpoint{}, backends.Errorf(syscall.EEXIST, "checkpoint %s exists: choose another name, or delete it first", name)
	}
	var cp journal.Checkpoint
	var err error
	h.rec.seal(func() {
		s := h.rec.open(journal.Step{Kind: KindCheckpoint, Name: name, Done: true}, nil)
		h.rec.settled = map[string]bool{}
		cp = journal.Checkpoint{Name: name, Step: s.ID, Seq: s.End, Time: s.Time}
		err = h.core.journal.SetCheckpoint(cp)
	})
	if err == nil {
		h.names[name] = true
		h.core.checkpoints.Add(1)
	}
	return exportCheckpoint(cp), err
}

func exportCheckpoint(cp journal.Checkpoint) Checkpoint {
	return Checkpoint{Name: cp.Name, Step: cp.Step, Time: time.Unix(0, cp.Time)}
}

// DeleteCheckpoint forgets a name, and lets go of what was kept only for it.
func (h *History) DeleteCheckpoint(name string) error {
	if err := h.gate.enter(); err != nil {
		return err
	}
	defer h.gate.leave()
	h.naming.Lock()
	defer h.naming.Unlock()
	if !h.names[name] {
		return errNoCheckpoint(name)
	}
	err := h.core.journal.SetCheckpoint(journal.Checkpoint{Name: name})
	if err == nil {
		delete(h.names, name)
		h.core.checkpoints.Add(-1)
	}
	return err
}

// Checkpoints returns them all, oldest first.
func (h *History) Checkpoints() ([]Checkpoint, error) {
	if err := h.gate.enter(); err != nil {
		return nil, err
	}
	defer h.gate.leave()
	all := []Checkpoint{}
	err := h.core.journal.View(func(v *journal.View) {
		for _, cp := range v.Checkpoints() {
			all = append(all, exportCheckpoint(cp))
		}
	})
	return all, err
}

func errNoCheckpoint(name string) error {
	return backends.Errorf(syscall.ENOENT, "there is no checkpoint %q: `deepmount checkpoint` lists them", name)
}

func errNoStep(id uint64) error {
	return backends.Errorf(syscall.ENOENT, "there is no step %d, or it has been dropped: `deepmount log` lists them", id)
}

// point turns a point's name into its place.
func (c *core) point(name string) (point uint64, err error) {
	if name == Now {
		return present, nil
	}
	if !stepPoint.MatchString(name) {
		var cp journal.Checkpoint
		var found bool
		err = c.journal.View(func(v *journal.View) { cp, found = v.Checkpoint(name) })
		if err == nil && !found {
			err = errNoCheckpoint(name)
		}
		return cp.Seq, err
	}
	number, before := strings.CutSuffix(name, "^")
	id, _ := strconv.ParseUint(number, 10, 64)
	s, err := c.step(id)
	point = s.End
	if before {
		point = s.First
	}
	if err == nil {
		err = c.viewAt(point, func(*journal.View) {})
	}
	return point, err
}

func (c *core) step(id uint64) (s journal.Step, err error) {
	found := false
	err = c.journal.View(func(v *journal.View) { s, found = v.Step(id) })
	if err == nil && !found {
		err = errNoStep(id)
	}
	return s, err
}

// cleanPath takes an empty path for the whole workspace.
func cleanPath(p string) (string, error) {
	if strings.ContainsRune(p, 0) || strings.Contains("/"+p+"/", "/../") || len(p) > journal.MaxPath {
		return "", backends.Errorf(syscall.EINVAL, `%.200q is not a workspace path: it must hold neither ".." nor a NUL, and be under 16 KiB`, p)
	}
	return path.Clean("/" + p), nil
}

func errUnreadable(path string) error {
	return backends.Errorf(syscall.EACCES, "the policy denies reading %s", path)
}
