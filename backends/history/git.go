package history

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/internal/tree"
)

// What the history knows of git: that a repository is right only as a whole, and
// that `git status` rewrites the index without staging anything.

func isGitIndex(path string) bool { return strings.HasSuffix(path, "/.git/index") }

// gitDirOf returns the .git directory that a path lies in, if any.
func gitDirOf(path string) string {
	if i := strings.Index(path, "/.git/"); i >= 0 {
		return path[:i+len("/.git")]
	}
	return ""
}

// sumOfGitIndex returns a sum of what an index has staged, without the times and
// numbers that it caches of each file. gitformat-index(5) gives the layout.
func sumOfGitIndex(file *io.SectionReader) (sum uint64, ok bool) {
	const (
		cached   = 40 // bytes of stat data, of which the mode is one field
		modeAt   = 24
		fixed    = cached + 20 + 2 // with a SHA-1 and the flags
		extended = 0x40            // in the flags' first byte: two more bytes follow
	)
	in := bufio.NewReader(io.NewSectionReader(file, 0, file.Size()))
	var header struct{ Signature, Version, Count uint32 }
	if binary.Read(in, binary.BigEndian, &header) != nil || header.Signature != 0x44495243 || header.Version < 2 || header.Version > 3 {
		return 0, false
	}
	sum = extendSum(emptySum, []byte("index"))
	for range header.Count {
		entry := make([]byte, fixed, fixed+2)
		_, err := io.ReadFull(in, entry)
		if err == nil && entry[fixed-2]&extended != 0 {
			entry = entry[:fixed+2]
			_, err = io.ReadFull(in, entry[fixed:])
		}
		name, nameErr := in.ReadBytes(0)
		_, padErr := in.Discard(-(len(entry) + len(name)) & 7)
		// An index of SHA-256 names has other offsets, and fails this check.
		length := int(binary.BigEndian.Uint16(entry[fixed-2:]) & 0xFFF)
		if err != nil || nameErr != nil || padErr != nil || length != min(len(name)-1, 0xFFF) {
			return 0, false
		}
		sum = extendSum(extendSum(extendSum(sum, entry[modeAt:modeAt+4]), entry[cached:]), name)
	}
	// A split index keeps most of its entries in another file.
	next, _ := in.Peek(4)
	return sum, string(next) != "link"
}

// isEquivalent reports whether two states are git indexes that have the same staged.
func (c *core) isEquivalent(ctx context.Context, a, b *state) bool {
	if !isGitIndex(a.path) || !a.Mode.IsFile() || !b.Mode.IsFile() {
		return false
	}
	sumOf := func(s *state) uint64 {
		sum, ok := sumOfGitIndex(c.reader(ctx, s))
		if !ok {
			return 0
		}
		return sum
	}
	sum := sumOf(a)
	return sum != 0 && sum == sumOf(b)
}

// guardRepositories keeps the plan from leaving half of a repository.
func (j *job) guardRepositories(ctx context.Context) error {
	changes := map[string][]tree.Change{}
	for _, c := range j.plan.Changes {
		if dir := gitDirOf(c.Path); dir != "" && !j.alone[c.Path] {
			changes[dir] = append(changes[dir], c)
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(changes)) {
		isInside := func(p Problem) bool { return tree.Within(p.Path, dir) }
		if slices.ContainsFunc(j.skipped, isInside) {
			for _, c := range changes[dir] {
				j.alone[c.Path] = true
			}
			j.skip(dir, "it was left whole, since a part of that repository cannot be restored")
			j.spareDirectories()
			continue
		}
		removesObject := func(c tree.Change) bool { return c.New.Mode == 0 && tree.Within(c.Path, dir+"/objects") }
		if !slices.ContainsFunc(changes[dir], removesObject) || !j.comparison.pairs[dir].a.Mode.IsDir() {
			continue
		}
		needed, err := j.mayNeedObjects(ctx, dir, changes[dir])
		if err != nil {
			return err
		}
		// A restore from a copy takes back all of the repository, whoever changed it.
		if needed || j.Force && !j.comparison.a.copies(j.routeAt(dir, true)) && slices.ContainsFunc(j.conflicts, isInside) {
			for _, c := range changes[dir] {
				j.alone[c.Path] = j.alone[c.Path] || removesObject(c)
			}
			j.warnings = append(j.warnings, "the new objects in "+dir+" are left, since later work in that repository may need them")
		}
	}
	return nil
}

// mayNeedObjects reports whether anything that names a repository's objects has
// changed since the job's point, and is not taken back by its changes.
func (j *job) mayNeedObjects(ctx context.Context, dir string, changes []tree.Change) (bool, error) {
	m := j.newComparison(j.comparison.a, present, dir)
	for _, name := range []string{"HEAD", "index", "packed-refs", "refs", "worktrees"} {
		m.add(tree.Join(dir, name), true)
	}
	plan, err := m.plan(ctx)
	isTakenBack := func(path string) bool {
		return slices.ContainsFunc(changes, func(c tree.Change) bool { return c.Path == path })
	}
	for _, c := range plan.Changes {
		if p := m.pairs[c.Path]; !isTakenBack(c.Path) && !j.isEquivalent(ctx, p.a, p.b) {
			return true, err
		}
	}
	return len(m.unknown) > 0, err
}
