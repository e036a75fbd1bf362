package history

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/tree"
)

// Store describes the store of a route. By default a store counts as one that
// others can change if it is remote or a [backends.Watcher].
type Store struct {
	// ID names the store, the same way at every mount, and holds no secret. The
	// past of a route is neither shown nor restored while another store has it.
	ID string
	// Shared says that others write to the store, and Private that no one does.
	Shared, Private bool
	// Direct says that commands change it behind the history. See [History.BeginDirect].
	//
	// Deprecated: exported only for wiring. mount.Mount sets it for disk:DIR?direct.
	Direct bool
}

// route is a route of the router below.
type route struct {
	owner
	store backends.Backend
	info  backends.Info
	// shared is true if others can change it, and covered unless pins cannot copy it.
	shared, covered bool
	commits         *commits // nil unless it is exclusive and transactional
	direct          *direct  // nil unless it is a direct route
}

// dir returns the top of a prefix route.
func (rt *route) dir() string { return path.Clean(rt.Match) }

// isOverlay matters because an overlay's directory changes its ctime when it is
// copied up, and from then on shows nothing of the directory below in its times.
func (rt *route) isOverlay() bool { return rt.info.Kind == "overlay" }

// hidesDirTimes reports whether a directory's times may miss a change to its names.
func (rt *route) hidesDirTimes() bool { return rt.info.Remote || rt.isOverlay() }

// owner says which store has the paths of a MATCH. It is stored as JSON.
type owner struct {
	Match string `json:"match"`
	ID    string `json:"id,omitempty"`
	// Identity is that of a [tree.Transactional], which holds wherever it is moved.
	Identity uint64 `json:"identity,omitempty"`

	match spec.Match
}

func (o *owner) is(other *owner) bool {
	if o.Identity != 0 && other.Identity != 0 {
		return o.Match == other.Match && o.Identity == other.Identity
	}
	return o.Match == other.Match && o.ID == other.ID
}

// layout is the routes that a workspace had from some change and step on.
type layout struct {
	Seq  uint64 `json:"seq"`
	Step uint64 `json:"step"`
	// Owners has the rules in their order, and then the prefixes, the longest first.
	Owners []owner `json:"owners"`
}

const layoutsNote = "layouts"

func (l *layout) indexOf(p string, isDir bool) int {
	for i := range l.Owners {
		switch o := &l.Owners[i]; {
		case o.match.IsRule():
			if o.match.Takes(p, isDir) {
				return i
			}
		case tree.Within(p, o.Match) || p == o.Match[:len(o.Match)-1]:
			return i
		}
	}
	return len(l.Owners) - 1
}

func (l *layout) has(o *owner) bool {
	return slices.ContainsFunc(l.Owners, func(mine owner) bool { return mine.is(o) })
}

// findRoutes asks the router for its routes. Another backend is one route.
func (c *core) findRoutes() error {
	matches, stores := []string{"/"}, []backends.Backend{c.inner}
	if router, ok := backends.As[tree.Routed](c.inner); ok {
		matches, stores = router.Routes()
	}
	given := map[string]Store{}
	for text, store := range c.opts.Stores {
		match, err := spec.ParseMatch(text)
		if err != nil {
			return err
		}
		given[match.String()] = store
	}
	for i, store := range stores {
		match, err := spec.ParseMatch(matches[i])
		if err != nil {
			return err
		}
		c.routes = append(c.routes, newRoute(match, store, given[matches[i]]))
		c.anyShared = c.anyShared || c.routes[i].shared
		c.anyRule = c.anyRule || match.IsRule()
	}
	rank := func(rt *route) int {
		if rt.match.IsRule() {
			return -1 << 30
		}
		return -len(rt.Match)
	}
	slices.SortStableFunc(c.routes, func(a, b *route) int { return cmp.Compare(rank(a), rank(b)) })
	return nil
}

func newRoute(match spec.Match, store backends.Backend, given Store) *route {
	rt := &route{owner: owner{Match: match.String(), ID: given.ID, match: match}, store: store, info: store.Info()}
	_, hasFeed := backends.As[backends.Watcher](store)
	_, runsCommands := backends.As[backends.Executor](store)
	rt.shared = given.Shared || !given.Private && (hasFeed || rt.info.Remote)
	rt.covered = !runsCommands || !rt.info.Remote
	if _, ok := backends.As[tree.Direct](store); ok && given.Direct {
		rt.direct = new(direct)
	}
	if store, ok := backends.As[tree.Transactional](store); ok {
		rt.Identity, _ = store.Generation()
	}
	return rt
}

// loadLayouts reads the earlier layouts, and adds the present one if it is new.
func (c *core) loadLayouts() error {
	stored := c.journal.Notes[layoutsNote]
	if err := json.Unmarshal([]byte(cmp.Or(stored, "[]")), &c.layouts); err != nil {
		return fmt.Errorf("the history's list of stores is damaged: %w", err)
	}
	now := layout{Seq: c.journal.FirstSeq, Step: c.journal.FirstStep}
	for _, rt := range c.routes {
		now.Owners = append(now.Owners, rt.owner)
	}
	last := len(c.layouts) - 1
	if last >= 0 && slices.EqualFunc(c.layouts[last].Owners, now.Owners, func(a, b owner) bool { return a.is(&b) }) {
		c.layouts[last].Owners = now.Owners
	} else {
		c.layouts = append(c.layouts, now)
	}
	var starts []uint64
	for _, l := range c.layouts {
		starts = append(starts, l.Seq)
		for i := range l.Owners {
			l.Owners[i].match, _ = spec.ParseMatch(l.Owners[i].Match) // it was valid when it was stored
		}
	}
	c.journal.SetLayouts(starts[1:])
	if text, _ := json.Marshal(c.layouts); string(text) != stored { // It holds only numbers and strings.
		c.journal.SetNote(layoutsNote, string(text))
	}
	return nil
}

func (c *core) presentLayout() *layout { return &c.layouts[len(c.layouts)-1] }

// layoutAt returns the last layout of which started holds. What format 1 recorded has the first.
func (c *core) layoutAt(started func(*layout) bool) *layout {
	i := len(c.layouts) - 1
	for i > 0 && !started(&c.layouts[i]) {
		i--
	}
	return &c.layouts[i]
}

func (c *core) layoutOfChange(seq uint64) *layout {
	return c.layoutAt(func(l *layout) bool { return l.Seq <= seq })
}

func (c *core) layoutOfStep(id uint64) *layout {
	return c.layoutAt(func(l *layout) bool { return l.Step <= id })
}

// isLegacy reports whether format 1 recorded a change, which so has no stamps.
func (c *core) isLegacy(seq uint64) bool { return seq < c.layouts[0].Seq }

// wasElsewhere reports whether another store than the present one had a path under a layout.
func (c *core) wasElsewhere(p string, then *layout) bool {
	return then != c.presentLayout() && !then.Owners[then.indexOf(p, true)].is(&c.routeAt(p, true).owner)
}

// routeAt returns the route that a new node at a path would belong to.
func (c *core) routeAt(p string, isDir bool) *route {
	return c.routes[c.presentLayout().indexOf(p, isDir)]
}

// routeOf returns the route that holds a node.
func (c *core) routeOf(place backends.Place) *route {
	for _, rt := range c.routes {
		if rt.Match == place.Route {
			return rt
		}
	}
	return c.routes[len(c.routes)-1]
}

// leadsTo reports whether a route for which chosen holds may have something at or below a directory.
func (c *core) leadsTo(dir string, chosen func(*route) bool) bool {
	return slices.ContainsFunc(c.routes, func(rt *route) bool {
		if rt.match.IsRule() {
			return chosen(rt) && rt.match.MayTakeBelow(dir)
		}
		return chosen(rt) && tree.Within(rt.dir(), dir)
	})
}

// isFixed reports whether a path is the top of a route or lies above one, and so always exists.
func (c *core) isFixed(p string) bool {
	return c.leadsTo(p, func(rt *route) bool { return !rt.match.IsRule() })
}

// leftOut holds paths, each with all below it, and the MATCHes of rules.
type leftOut []string

func (c *core) isLeftOut(p string, left leftOut) bool {
	return slices.ContainsFunc(left, func(text string) bool {
		if strings.HasSuffix(text, "/") || strings.ContainsAny(text, "*?[{") {
			if c.routeAt(p, true).Match == text {
				return true
			}
		}
		return !strings.HasSuffix(text, "/") && tree.Within(p, text)
	})
}

// parseLeftOut takes a route's MATCH for that route, without those nested in it.
func (c *core) parseLeftOut(texts []string) (leftOut, error) {
	var left leftOut
	for _, text := range texts {
		if !slices.ContainsFunc(c.routes, func(rt *route) bool { return rt.Match == text }) {
			var err error
			text, err = cleanPath(text)
			if err != nil {
				return nil, err
			}
		}
		left = append(left, text)
	}
	return left, nil
}

// catchUp has the remote stores at a path show what other clients have written.
func (c *core) catchUp(ctx context.Context, scope string, left leftOut) error {
	for _, rt := range c.routes {
		store, ok := backends.As[interface{ CatchUp(context.Context) error }](rt.store)
		concerned := rt.match.IsRule() || tree.Within(rt.dir(), scope) || rt == c.routeAt(scope, true)
		if ok && concerned && rt.covered && !slices.Contains(left, rt.Match) {
			if err := store.CatchUp(ctx); err != nil {
				return fmt.Errorf("route %s: %w", rt.Match, err)
			}
		}
	}
	return nil
}
