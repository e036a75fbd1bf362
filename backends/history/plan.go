package history

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/tree"
)

const (
	deniedByPolicy = "the policy denies it"
	// A file up to this size is swapped in whole; a larger one is patched.
	maxAtomic = 8 << 20
)

func (j *job) readable(path string) bool { return j.allows == nil || j.allows(path, false) }

func (j *job) writable(path string) bool { return j.allows == nil || j.allows(path, true) }

func (j *job) shownPath(path string) string {
	if !j.readable(path) {
		return j.hiddenRoot(path)
	}
	return path
}

// conflict notes a reason to refuse, unless the job is forced.
func (j *job) conflict(path, reason string) {
	j.conflicts = append(j.conflicts, Problem{j.shownPath(path), reason})
}

// skip leaves a path as it is, and names it.
func (j *job) skip(path, reason string) {
	j.alone[path] = true
	j.skipped = append(j.skipped, Problem{j.shownPath(path), reason})
}

// cannotRestore skips a path. That is a conflict too, unless the user has long known that it is gone for good.
func (j *job) cannotRestore(path, reason string) {
	if !j.readable(path) {
		j.skip(path, deniedByPolicy)
		return
	}
	j.skip(path, reason)
	if reason != lostUnmounted && reason != lostForgotten && j.routeAt(path, false).covered {
		j.conflict(path, reason)
	}
}

// makePlan compares, and checks all that can be checked before the first change.
// judge adds the conflicts over a path that differs, or marks it as to be left alone.
func (j *job) makePlan(ctx context.Context, m *comparison, judge func(context.Context, *pair) error) error {
	j.comparison, j.alone, j.warnings = m, map[string]bool{}, m.gaps
	if err := j.addParked(); err != nil {
		return err
	}
	var err error
	j.plan, err = m.plan(ctx)
	if err != nil {
		return err
	}
	for path, reason := range m.unknown {
		j.cannotRestore(path, reason)
	}
	for path, reason := range m.doubtful {
		j.conflict(path, reason)
	}
	for _, change := range listChanges(j.plan) {
		if err := j.check(ctx, m.pairs[change.Path], judge); err != nil {
			return err
		}
	}
	j.spareDirectories()
	if err := j.guardRepositories(ctx); err != nil {
		return err
	}
	if err := j.finishPlan(ctx); err != nil {
		return err
	}
	j.checkRoom()
	return j.checkRevealed(ctx)
}

func (j *job) check(ctx context.Context, p *pair, judge func(context.Context, *pair) error) error {
	path := p.b.path
	dir, _ := tree.Split(path)
	switch {
	case j.alone[path]:
	case j.alone[dir] && p.a.exists() && !j.comparison.pairs[dir].b.Mode.IsDir():
		j.alone[path] = true
	case !j.readable(path) || !j.writable(path):
		j.skip(path, deniedByPolicy)
	case p.b.route.info.ReadOnly:
		j.alone[path] = true
		j.warnOnce("route " + p.b.route.Match + " is read-only, so what changed there behind the mount is left as it is")
	default:
		if err := judge(ctx, p); err != nil || j.alone[path] {
			return err
		}
		if err := j.checkKept(p.a); err != nil {
			j.cannotRestore(path, j.whyGone(p.a, err))
		}
	}
	return ctx.Err()
}

func (j *job) whyGone(s *state, err error) string {
	if !s.route.info.Persistent && s.point.seq <= j.mounted {
		return lostUnmounted
	}
	return err.Error()
}

func (j *job) warnOnce(warning string) {
	if !slices.Contains(j.warnings, warning) {
		j.warnings = append(j.warnings, warning)
	}
}

// spareDirectories keeps those that hold something which stays, unless they are renamed back with it.
func (j *job) spareDirectories() {
	m := j.comparison
	for _, path := range slices.Concat(m.outside, slices.Collect(maps.Keys(j.alone))) {
		if p := m.pairs[path]; p == nil || !p.b.exists() {
			continue
		}
		for dir := range tree.Above(path) {
			if p := m.pairs[dir]; p.chosen && !p.a.Mode.IsDir() && !j.alone[dir] && !j.isRenamedBack(dir) {
				j.skip(dir, "it was left, since it still holds files, such as those that the history excludes")
			}
		}
	}
}

// isRenamedBack reports whether a directory, or one above it, has come from a path where it is wanted.
func (j *job) isRenamedBack(dir string) bool {
	if j.origins == nil {
		_ = j.findOrigins() // then nothing is renamed
	}
	for _, origin := range j.origins {
		if tree.Within(dir, origin) {
			return true
		}
	}
	return false
}

// finishPlan takes out what is left alone, and works out how the rest is done.
func (j *job) finishPlan(ctx context.Context) (err error) {
	m := j.comparison
	j.plan.Changes = slices.DeleteFunc(j.plan.Changes, func(c tree.Change) bool { return j.alone[c.Path] })
	j.planLinks()
	j.source, err = m.sideA.open(ctx)
	if err != nil {
		return err
	}
	if err := j.findOrigins(); err != nil {
		return err
	}
	j.patches = map[string][]int64{}
	for _, c := range j.plan.Changes {
		_, isLink := j.plan.Placed[c.New.Ino]
		if c.Old.Mode.IsFile() && c.New.Mode.IsFile() && max(c.Old.Size, c.New.Size) > maxAtomic && !c.Anew && !isLink && j.origins[c.Path] == "" {
			j.patches[c.Path], err = j.differingBlocks(ctx, m.pairs[c.Path])
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// findOrigins finds the nodes that can be renamed back.
func (j *job) findOrigins() error {
	m := j.comparison
	j.origins = map[string]string{}
	if !m.anyMove {
		return nil
	}
	changes := map[string]bool{}
	for _, c := range j.plan.Changes {
		changes[c.Path] = true
	}
	return j.journal.View(func(v *journal.View) {
		for _, c := range j.plan.Changes {
			if c.New.Mode == 0 || !m.pairs[c.Path].chosen {
				continue
			}
			now, found := j.whereIs(v, c.Path, m.a.seq)
			if p := m.pairs[now]; found && now != c.Path && p != nil && p.chosen && !j.alone[now] && p.b.Mode.Type() == c.New.Mode.Type() && (changes[now] || c.New.Mode.IsDir()) {
				j.origins[c.Path] = now
			}
		}
	})
}

// differingBlocks returns the blocks of a file that a patch must write.
func (j *job) differingBlocks(ctx context.Context, p *pair) ([]int64, error) {
	want, have := j.contentOf(p.a), j.contentOf(p.b)
	var indexes []int64
	wanted, had := make([]byte, blockSize), make([]byte, blockSize)
	for off := int64(0); off < p.a.Size; off += blockSize {
		next := p.a.Size
		for _, f := range []*content{want, have} {
			start, _, err := f.nextData(ctx, off)
			if err == nil {
				next = min(next, start)
			} else if !errors.Is(err, syscall.ENXIO) {
				return nil, err
			}
		}
		if next == p.a.Size {
			break
		}
		off = next - next%blockSize
		if _, saved := p.a.blocks[off/blockSize]; !saved && min(off+blockSize, p.a.Size) <= p.a.keep && p.a.sharesLiveWith(p.b) {
			continue
		}
		clear(had)
		n, wantErr := want.readAt(ctx, wanted, off)
		_, haveErr := have.readAt(ctx, had, off)
		if err := errors.Join(wantErr, haveErr, ctx.Err()); err != nil {
			return nil, err
		}
		if !bytes.Equal(wanted[:n], had[:n]) {
			indexes = append(indexes, off/blockSize)
		}
	}
	return indexes, nil
}

// checkRoom finds the largest files that the plan destroys, as far as the history could not keep them.
func (j *job) checkRoom() {
	type cost struct {
		path string
		size int64
	}
	renamed := map[string]int64{}
	for path, origin := range j.origins {
		renamed[origin] = j.comparison.pairs[path].a.Size
	}
	costs, totals := map[bool][]cost{}, map[bool]int64{}
	for _, c := range j.plan.Changes {
		if !c.Old.Mode.IsFile() || j.excluded(c.Path) {
			continue
		}
		size := min(c.Old.Size, c.Old.Used)
		if blocks, patched := j.patches[c.Path]; patched {
			size = min(size, int64(len(blocks))*blockSize+max(0, c.Old.Size-c.New.Size))
		} else if kept, ok := renamed[c.Path]; ok {
			size = min(size, max(0, c.Old.Size-kept))
		}
		inRAM := !j.routeAt(c.Path, false).info.Persistent
		costs[inRAM], totals[inRAM] = append(costs[inRAM], cost{c.Path, size}), totals[inRAM]+size
	}
	j.unkept = map[string]bool{}
	for inRAM, flag := range map[bool]string{false: "--history-max-size", true: "--history-max-memory"} {
		room := j.stepLimit(inRAM)
		why := "raise " + flag
		if spare := j.journal.Room(); !inRAM && spare < room {
			room, why = spare, "free some space on the disk of "+j.opts.Dir
		}
		why = "it would overwrite " + spec.FormatSize(totals[inRAM]) + " in all, and the history has room to keep " + spec.FormatSize(room) + ": " + why
		slices.SortFunc(costs[inRAM], func(a, b cost) int { return cmp.Or(cmp.Compare(b.size, a.size), strings.Compare(a.path, b.path)) })
		for _, c := range costs[inRAM] {
			if totals[inRAM] <= room {
				break
			}
			totals[inRAM] -= c.size
			j.unkept[c.path] = true
			j.conflict(c.path, why)
			j.warnings = append(j.warnings, "what "+j.shownPath(c.path)+" holds is too large for the history to keep, so this change to it cannot be undone")
		}
	}
}

// wasLeftByAttempt reports whether the last change to a path was made by an attempt at this job that was cut short.
func (j *job) wasLeftByAttempt(path string) bool {
	if len(j.earlier) == 0 {
		return false
	}
	var last journal.Change
	if j.journal.View(func(v *journal.View) { last, _ = j.lastChange(v, path, 0, math.MaxUint64) }) != nil {
		return false
	}
	s := j.comparison.pairs[path].b
	isAsLeft := !last.Is(journal.Stamped) || last.IsMove() || s.Mode.IsDir() && last.After.Resembles(s.stamp) || j.leftAs(&last, s.stamp)
	return slices.Contains(j.earlier, last.Step) && isAsLeft
}

// addParked adds the paths to which earlier attempts have renamed something.
func (j *job) addParked() error {
	if len(j.earlier) == 0 {
		return nil
	}
	return j.journal.View(func(v *journal.View) {
		for _, id := range j.earlier {
			s, _ := v.Step(id)
			for c := range v.Changes(s.First, s.End) {
				if c.Step == id && c.IsMove() {
					j.comparison.add(c.Path, true)
					j.comparison.add(c.Dest, true)
					j.comparison.anyMove = true
				}
			}
		}
	})
}
