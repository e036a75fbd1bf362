package wholefile

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// Find implements [backends.Finder], if the driver is a [Searcher]. When the
// caller is going to read, the matches' directories and content are cached.
func (f *FS) Find(ctx context.Context, id backends.ID, q backends.Query) ([]backends.Found, error) {
	searcher, ok := f.driver.(Searcher)
	if !ok {
		return nil, syscall.ENOTSUP
	}
	if err := f.enter(ctx, oneShare); err != nil {
		return nil, err
	}
	defer f.leave(oneShare)
	if err := f.flush(ctx, false); err != nil {
		return nil, err
	}
	top, err := f.searchable(id)
	if err != nil {
		return nil, err
	}
	var matches []Match
	err = f.ask(ctx, f.budget.limit, func(ctx context.Context) (err error) {
		matches, err = searcher.Search(ctx, top, q)
		return fileError(err)
	})
	if err != nil {
		return nil, err
	}
	if q.Content {
		if dirs := f.unlisted(top, matches); len(dirs) > 0 {
			_ = f.list(ctx, dirs) // the caller meets the error when it reads
		}
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	found := make([]backends.Found, len(matches))
	prefix := strings.TrimSuffix(top, "/") + "/"
	for i, m := range matches {
		n := f.cached(m.Path)
		switch {
		case n == nil || !n.mode.IsFile() || n.base != m.Version && !n.busy():
			n = f.describe(m.Entry)
		case m.Data != nil && !n.loaded && n.base == m.Version && int64(len(m.Data)) == n.size:
			f.setContent(n, m.Data)
		}
		found[i] = backends.Found{Path: strings.TrimPrefix(m.Path, prefix), Attr: f.attr(n)}
		found[i].Attr.ID = 0
	}
	return found, nil
}

// searchable returns the path of a directory that the store has all of.
func (f *FS) searchable(id backends.ID) (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	dir, err := f.node(id)
	switch {
	case err != nil:
		return "", err
	case !dir.mode.IsDir():
		return "", syscall.ENOTDIR
	case dir.unlinked, dir.localOnly, f.refused(nil) != nil:
		return "", syscall.ENOTSUP
	}
	return dir.path(), nil
}

// unlisted returns the directories on the way to the matches that must be
// listed: those not in the cache, and those that the search shows to be behind.
func (f *FS) unlisted(top string, matches []Match) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.since = f.tick()
	wanted := map[string]bool{}
	for _, m := range matches {
		n := f.cached(m.Path)
		behind := n == nil || n.base != m.Version && !n.busy()
		for p := m.Path; len(p) > len(top); {
			p = path.Dir(p)
			if list, seen := wanted[p]; list || seen && !behind {
				break
			}
			dir := f.cached(p)
			wanted[p] = behind || dir == nil || !f.fresh(dir)
			behind = dir == nil
		}
	}
	maps.DeleteFunc(wanted, func(_ string, list bool) bool { return !list })
	return slices.Collect(maps.Keys(wanted))
}
