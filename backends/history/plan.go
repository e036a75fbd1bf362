package history

import (
	"context"
	"path"
	"slices"
)

// task makes one path what it was.
type task struct {
	path       string
	want, have state
	// anew forbids changing the present node in place, which other names share.
	anew bool
	// linkTo is the path of which this one is to be a hard link, and follows is
	// true if it is one already, and so has nothing to do of its own.
	linkTo  string
	follows bool
}

// plan is the work of a restore, with a directory before what it holds.
type plan struct {
	tasks   []*task
	skipped []Problem
	// spared are the large files that are left alone, by their present paths.
	spared   []Problem
	warnings []string
}

func (p *plan) skip(path, reason string) {
	if problem := (Problem{path, reason}); len(p.skipped) == 0 || p.skipped[len(p.skipped)-1] != problem {
		p.skipped = append(p.skipped, problem)
	}
}

const deniedByPolicy = "the policy denies it"

// planner turns pairs of a wanted and a present state into a plan.
type planner struct {
	*core
	plan
	shared map[uint64]bool
	// groups holds the names that each shared file had, changed or not.
	groups  map[uint64][]*task
	differs map[*task]bool
	// lostFile is true if a file cannot be brought back.
	lostFile bool
}

func (c *core) newPlanner(m *comparison) *planner {
	return &planner{core: c, plan: plan{warnings: m.gaps}, shared: m.shared, groups: map[uint64][]*task{}, differs: map[*task]bool{}}
}

func (p *planner) add(ctx context.Context, it *pair) {
	t := &task{path: it.path, want: it.a, have: it.b}
	same, err := false, it.err
	if err == nil {
		same, err = p.same(ctx, &t.want, &t.have)
	}
	strayLink := t.want.mode.IsFile() && t.have.now.nlink > 1 && t.have.ino != t.want.ino
	grouped := t.want.mode.IsFile() && p.shared[t.want.ino]
	switch {
	case same && !grouped && !strayLink:
	case !p.readable(t.path):
		if !same {
			p.skip(p.hiddenRoot(t.path), deniedByPolicy)
		}
	case err != nil:
		p.skip(t.path, err.Error())
	case t.want.lost != "":
		p.skip(t.path, t.want.lost)
		p.lostFile = p.lostFile || t.want.mode.IsFile()
	case !same && !p.writable(t.path):
		p.skip(t.path, deniedByPolicy)
	default:
		t.anew, p.differs[t] = strayLink, !same
		p.tasks = append(p.tasks, t)
		if grouped {
			p.groups[t.want.ino] = append(p.groups[t.want.ino], t)
		}
	}
}

// spareLargeFiles finds the tasks that destroy more than the history can save. If
// a file is lost, such a one may be its last copy, as after gzip, and is left alone.
func (p *planner) spareLargeFiles() {
	movesBack := map[string]bool{}
	for _, t := range p.tasks {
		if t.want.live != t.path {
			movesBack[t.want.live] = true
		}
	}
	room := p.journal.Room()
	p.tasks = slices.DeleteFunc(p.tasks, func(t *task) bool {
		limit := p.fileLimit(t.have.inRAM)
		if !t.have.inRAM {
			limit = min(limit, room)
		}
		var kept int64
		if t.want.live == t.path {
			kept = t.want.keep
		}
		if !p.differs[t] || !t.have.mode.IsFile() || t.have.used-kept <= limit || movesBack[t.path] {
			return false
		}
		// The other names of a shared file count on this one.
		if !p.lostFile || len(p.groups[t.want.ino]) > 1 {
			p.warnings = append(p.warnings, "what "+t.path+" holds is too large for the history to keep, so this change to it cannot be undone")
			return false
		}
		p.spared = append(p.spared, Problem{t.path, "it is too large to keep, and may be the last copy of a file that cannot be restored; if not, restore this path alone"})
		return true
	})
}

// finish gives each shared file one name that restores it, and links the others to that.
func (p *planner) finish() *plan {
	p.spareLargeFiles()
	for _, group := range p.groups {
		leader := group[max(0, slices.IndexFunc(group, func(t *task) bool { return t.have.exists() && t.have.ino == t.want.ino }))]
		together := func(t *task) bool { return t.have.mode.IsFile() && t.have.ino == leader.have.ino }
		if int(leader.have.now.nlink) == len(slices.DeleteFunc(slices.Clone(group), func(t *task) bool { return !together(t) })) {
			leader.anew = false // it shares its node with nobody else
		}
		for _, t := range group {
			if t != leader {
				t.linkTo, t.follows = leader.path, together(t) && !leader.anew
				t.anew = !t.follows
			}
		}
	}
	p.tasks = slices.DeleteFunc(p.tasks, func(t *task) bool { return !t.anew && !p.differs[t] })
	return &p.plan
}

// planFrom plans to undo the differences between a point and the present.
func (c *core) planFrom(ctx context.Context, m *comparison) (*plan, error) {
	p := c.newPlanner(m)
	err := m.each(ctx, func(it *pair) error { p.add(ctx, it); return nil })
	return p.finish(), err
}

// planRestore plans to make a file or directory what it was at a point.
func (c *core) planRestore(ctx context.Context, point uint64, scope string) (*plan, error) {
	m, err := c.compare(ctx, point, present, scope, 0)
	if err != nil {
		return nil, err
	}
	result, err := c.planFrom(ctx, m)
	if err != nil {
		return nil, err
	}
	// The directories above come back too, if they are needed and gone.
	needed := slices.ContainsFunc(result.tasks, func(t *task) bool { return t.want.exists() })
	for dir := path.Dir(scope); needed && dir != "/"; dir = path.Dir(dir) {
		t := &task{path: dir}
		t.have, err = c.stateAt(ctx, dir, present, nil)
		if err != nil || t.have.exists() {
			break
		}
		t.want, err = c.stateAt(ctx, dir, point, nil)
		if err != nil || !t.want.mode.IsDir() {
			break
		}
		result.tasks = slices.Insert(result.tasks, 0, t)
	}
	return result, err
}

func (p *plan) changes() []Change {
	changes := []Change{}
	for _, t := range p.tasks {
		c := Change{Op: OpModified, Path: t.path, Type: typeName(t.want.mode)}
		if !t.want.exists() {
			c.Op, c.Type = OpRemoved, typeName(t.have.mode)
		} else if !t.have.exists() {
			c.Op = OpCreated
		}
		changes = append(changes, c)
	}
	return changes
}
