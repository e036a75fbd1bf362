package history

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// markWait bounds a commit's wait for the calls in flight, one of which may be
// waiting for that very commit.
const markWait = 20 * time.Millisecond

// commits keeps the log ahead of an exclusive store. Its methods take nil too.
type commits struct {
	journal *journal.Journal
	note    string
	// calls is held for reading from a change to a name until its record, so that
	// a commit has both or neither.
	calls sync.RWMutex
	seq   atomic.Uint64 // of the last mark
	// marks has the commit that was stored last, and the one that may have followed.
	marks [2]mark
}

// mark says that one generation of a store holds the changes before Seq.
type mark struct {
	Generation uint64 `json:"generation"`
	Seq        uint64 `json:"seq"`
	Time       int64  `json:"time"`
}

func (l *commits) enter() {
	if l != nil {
		l.calls.RLock()
	}
}

func (l *commits) leave() {
	if l != nil {
		l.calls.RUnlock()
	}
}

// mayHold reports whether the store may have committed a change.
func (l *commits) mayHold(seq uint64) bool { return l != nil && seq < l.seq.Load() }

// beforeCommit runs one call at a time.
func (l *commits) beforeCommit(take func() (from, to uint64)) {
	quiet := l.calls.TryLock()
	for deadline := time.Now().Add(markWait); !quiet && time.Now().Before(deadline); {
		time.Sleep(10 * time.Microsecond)
		quiet = l.calls.TryLock()
	}
	from, to := take()
	next := mark{to, l.journal.NextSeq(), time.Now().UnixNano()}
	l.seq.Store(next.Seq)
	if quiet {
		l.calls.Unlock()
	}
	if l.marks[1].Generation == from {
		l.marks[0] = l.marks[1]
	}
	l.marks[1] = next
	l.store()
	_ = l.journal.Sync() // a failing history lets work go on, and leaves a gap
}

func (l *commits) store() {
	text, _ := json.Marshal(l.marks) // It holds only numbers.
	l.journal.SetNote(l.note, string(text))
}

// followCommits makes the log agree with an exclusive store, and keeps it so.
func (r *recorder) followCommits(rt *route) error {
	store, ok := backends.As[tree.Transactional](rt.store)
	if !ok || rt.shared {
		return nil
	}
	l := &commits{journal: r.journal, note: fmt.Sprint("commits ", rt.Match, " ", r.firstLayoutWith(rt))}
	_, generation := store.Generation()
	known := json.Unmarshal([]byte(r.journal.Notes[l.note]), &l.marks) == nil
	var err error
	switch {
	case !known:
	case l.marks[1].Generation == generation:
		err = r.takeBack(rt, l.marks[1].Seq)
	case l.marks[0].Generation == generation:
		err = r.takeBack(rt, l.marks[0].Seq)
	default:
		err = r.noteChangedSince(rt, l.marks[1].Time)
	}
	now := mark{generation, r.journal.NextSeq(), time.Now().UnixNano()}
	l.marks = [2]mark{now, now}
	l.store()
	rt.commits = l
	store.OnCommit(l.beforeCommit)
	return err
}

// firstLayoutWith returns a number that stays with a store, wherever it is moved.
func (c *core) firstLayoutWith(rt *route) int {
	return slices.IndexFunc(c.layouts, func(l layout) bool { return l.has(&rt.owner) })
}

// takeBack cancels the records of the changes that a store never committed.
func (r *recorder) takeBack(rt *route, from uint64) error {
	if !r.journal.Crashed {
		return nil
	}
	var lost []journal.Change
	err := r.journal.View(func(v *journal.View) {
		for c := range v.Changes(from, r.journal.FirstSeq) {
			// A rename between routes is durable before it is recorded.
			if c.Op != journal.Gap && !c.Is(journal.Crossing) && r.routeAt(c.Path, c.Mode.IsDir()) == rt && r.isShown(&c) {
				lost = append(lost, c)
			}
		}
	})
	for _, c := range lost {
		if c.Op == journal.Create && !c.Is(journal.Shared) {
			// A commit does not wait for a file that is made with its content.
			if n, err := tree.Open(context.Background(), r.inner, c.Path); err == nil && n.Exists() {
				n.Release()
				if n.Ino == c.Ino {
					continue
				}
			}
		}
		r.journal.Cancel(c.Seq)
	}
	return err
}

// noteChangedSince records what was changed in a store while no history was there.
func (r *recorder) noteChangedSince(rt *route, since int64) error {
	r.journal.AddGap("route " + rt.Match + " was changed while this history was not recording")
	return tree.Walker{
		Select: func(dir tree.Node, e backends.Entry) bool { return !r.excluded(tree.Join(dir.Path, e.Name)) },
		Enter: func(n tree.Node) error {
			isOwn := r.routeOf(r.locator.Locate(n.ID)) == rt
			if !isOwn && !r.leadsTo(n.Path, func(other *route) bool { return other == rt }) {
				return fs.SkipDir
			}
			if isOwn && n.Ctime.UnixNano() > since {
				r.noteReport(journal.Change{Op: journal.Modify, Path: n.Path, Mode: n.Mode.Type()})
			}
			return nil
		},
		Failed: func(tree.Node, error) error { return nil }, // it will fail when it is asked for, too
	}.Walk(context.Background(), tree.Dir(r.inner, backends.Root, "/"))
}
