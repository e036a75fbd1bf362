package history

import (
	"path"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
)

// Now is the point that stands for the present.
const Now = "now"

var (
	checkpointName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.:@+=-]*$`)
	stepPoint      = regexp.MustCompile(`^[0-9]+\^?$`)
)

func errNoCheckpoint(name string) error {
	return backends.Errorf(syscall.ENOENT, "there is no checkpoint %q: `deepmount checkpoint` lists them", name)
}

func errNoStep(id uint64) error {
	return backends.Errorf(syscall.ENOENT, "there is no step %d, or it has been dropped: `deepmount log` lists them", id)
}

// point turns a point's name into its place.
func (c *core) point(name string) (point, error) {
	if name == Now {
		return present, nil
	}
	if !stepPoint.MatchString(name) {
		pin := c.pins.get(name)
		if pin == nil || pin.Hidden {
			return point{}, errNoCheckpoint(name)
		}
		return pointOfPin(pin), nil
	}
	number, before := strings.CutSuffix(name, "^")
	id, _ := strconv.ParseUint(number, 10, 64)
	s, err := c.step(id)
	if err != nil {
		return point{}, err
	}
	at := c.endOf(&s)
	if before {
		at = c.startOf(&s)
	}
	if pin := c.pins.get(s.Name); pin != nil && pin.Step == s.ID && pin.Seq == s.End {
		return pointOfPin(pin), nil
	}
	return at, c.viewAt(at, func(*journal.View) {})
}

func (c *core) startOf(s *journal.Step) point {
	return point{seq: s.First, time: s.Time, step: s.ID, of: s.ID}
}

func (c *core) endOf(s *journal.Step) point {
	at := point{seq: s.End, time: s.Time + s.Duration, of: s.ID}
	if s.Kind == KindExternal { // its changes came before its reports, and later ones would have been reported too
		at.time += clockTick
	}
	return at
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
