package history_test

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
)

var seeds = flag.Uint64("seeds", 4, "how many seeds each property test runs")

// exerciser does random things to a few names, so that they collide often.
type exerciser struct {
	*workspace
	rng   *rand.Rand
	roots []string
}

func eachSeed(t *testing.T, test func(*exerciser), configure ...func(*workspace)) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			test(&exerciser{newWorkspace(t, configure...), rand.New(rand.NewPCG(seed, 7)), []string{"", "/bolt", "/disk"}})
		})
	}
}

func (x *exerciser) pathIn(root string) string {
	for range 1 + x.rng.IntN(5)/2 {
		root += "/" + string(rune('a'+x.rng.IntN(3)))
	}
	return root
}

func (x *exerciser) size() int64 {
	return []int64{0, x.rng.Int64N(50), x.rng.Int64N(50), 65536, x.rng.Int64N(150_000), x.rng.Int64N(500_000)}[x.rng.IntN(6)]
}

func (x *exerciser) data() []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%06d\n", x.rng.IntN(1e6)), int(x.size()/7/2))
}

// act may well fail, which must leave no trace either.
func (x *exerciser) act() {
	root := x.roots[x.rng.IntN(len(x.roots))]
	p, q := x.pathIn(root), x.pathIn(root)
	if x.rng.IntN(6) == 0 {
		q = x.pathIn(x.roots[x.rng.IntN(len(x.roots))])
	}
	onFile := func(f func(backends.ID) error) func() error { return func() error { return x.at(p, f) } }
	newFile := func() error {
		return x.create(p, backends.Node{Mode: backends.TypeFile | 0o644, Content: bytes.NewReader(x.data())})
	}
	mkdir := func() error { return x.create(p, backends.Node{Mode: backends.TypeDir | 0o755}) }
	remove := func() error { return x.remove(p) }
	rename := func() error { return x.rename(p, q, backends.RenameReplace) }
	overwrite := func() error { return x.writeAt(p, x.data(), x.size()) }
	actions := []func() error{
		newFile, newFile, mkdir, mkdir, remove, remove, rename, rename, overwrite, overwrite,
		func() error { return x.create(p, backends.Node{Mode: backends.TypeSymlink | 0o777, Target: q}) },
		func() error { return x.rename(p, q, backends.RenameExchange) },
		func() error { return x.setAttr(p, backends.Update{Size: new(x.size())}) },
		func() error { _ = newFile(); return rename() },
		onFile(func(id backends.ID) error { _, err := x.top.Append(x.ctx, id, x.data()); return err }),
		onFile(func(id backends.ID) error {
			_, err := x.top.Replace(x.ctx, id, bytes.NewReader(x.data()), backends.AnyVersion)
			return err
		}),
		onFile(func(id backends.ID) error {
			return x.top.Allocate(x.ctx, id, backends.AllocateZero|backends.AllocateKeepSize, x.size(), 1+x.size())
		}),
		onFile(func(id backends.ID) error {
			attr, err := x.top.Stat(x.ctx, id)
			switch {
			case err != nil || attr.Mode.IsSymlink():
				return err
			case attr.Mode.IsFile() && x.rng.IntN(2) == 0:
				return x.link(p, q)
			}
			return x.setAttr(p, backends.Update{Perm: new(0o700 | backends.Mode(x.rng.IntN(0o100)))})
		}),
		onFile(func(id backends.ID) error {
			if attr, err := x.top.Stat(x.ctx, id); err != nil || !attr.Mode.IsFile() {
				return err
			}
			return x.link(p, q)
		}),
	}
	_ = actions[x.rng.IntN(len(actions))]()
}

func (x *exerciser) someActs() {
	for range 1 + x.rng.IntN(25) {
		x.act()
	}
}

func (x *exerciser) restoreExactly(point string, want snapshot) {
	x.Helper()
	if out := x.restore(point, ""); len(out.Conflicts)+len(out.Skipped) > 0 {
		x.Fatalf("restoring %s: conflicts %v, skipped %v", point, out.Conflicts, out.Skipped)
	}
	x.expectTree("after restoring "+point, "", want)
	if again := x.restore(point, ""); len(again.Changes) > 0 {
		x.Fatalf("restoring %s again changed %v", point, again.Changes)
	}
}

func (x *exerciser) shuffled(points map[string]snapshot) []string {
	names := slices.Sorted(maps.Keys(points))
	x.rng.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	return names
}

func TestEveryPointShowsAndRestoresExactly(t *testing.T) {
	eachSeed(t, func(x *exerciser) {
		points := map[string]snapshot{}
		for i := range 16 {
			points[fmt.Sprint(x.step(x.someActs))] = x.tree("")
			name := fmt.Sprint("c", i)
			x.step(func() { // a checkpoint may fall in the middle of a step
				x.someActs()
				x.checkpoint(name)
				points[name] = x.tree("")
				x.someActs()
			})
			x.someActs() // outside any call
		}
		for _, point := range x.shuffled(points) {
			x.expectTree("before any restore", "/.deepmount/at/"+point, points[point])
		}
		for _, point := range x.shuffled(points)[:16] {
			x.restoreExactly(point, points[point])
			x.someActs()
		}
	})
}

func TestUndoWalksBackThroughEveryStep(t *testing.T) {
	eachSeed(t, func(x *exerciser) {
		before := map[uint64]snapshot{}
		for range 30 {
			was := x.tree("")
			before[x.step(x.someActs)] = was
		}
		for _, s := range x.steps(history.Query{Changed: true}) {
			if maps.Equal(before[s.ID], x.tree("")) {
				continue // a bare undo may pass over it
			}
			out := x.undo(0)
			for maps.Equal(before[out.Undoes], before[out.Undoes+1]) && out.Undoes > s.ID {
				out = x.undo(0)
			}
			equal(t, "the step undone", out.Undoes, s.ID)
			if len(out.Conflicts)+len(out.Skipped) > 0 {
				x.Fatalf("undoing step %d: %+v", out.Undoes, out)
			}
			x.expectTree(fmt.Sprint("after undoing step ", out.Undoes), "", before[out.Undoes])
		}
		if _, err := x.h.Undo(x.ctx, x.top, 0, false); err == nil || len(x.tree("")) != 3 {
			x.Errorf("one more undo gave %v, and left %v", err, x.tree(""))
		}
	})
}

func TestCheckpointsOutliveRemountsAndTheSizeLimit(t *testing.T) {
	eachSeed(t, func(x *exerciser) {
		x.roots = []string{"/bolt", "/disk"}
		points := map[string]snapshot{}
		first := x.step(x.someActs)
		for i := range 4 {
			for range 25 {
				x.step(x.someActs)
			}
			name := fmt.Sprint("c", i)
			x.checkpoint(name)
			points[name] = x.tree("")
			x.reopen()
		}
		for i := 0; len(x.steps(history.Query{Kind: history.KindCheckpoint})) > 0; i++ {
			x.step(func() { x.write("/bolt/filler", strings.Repeat(fmt.Sprintf("%07d", i), 9000)) })
		}
		x.reopen()
		if _, err := x.h.Step(first, 0, 0); err == nil {
			x.Error("the first step is still there")
		}
		for _, point := range x.shuffled(points) {
			x.restoreExactly(point, points[point])
		}
	}, func(w *workspace) { w.opts.MaxSize = 8 << 20 })
}

func TestThePastHoldsStillWhileOthersWork(t *testing.T) {
	eachSeed(t, func(x *exerciser) {
		for range 20 {
			x.someActs()
		}
		x.checkpoint("calm")
		want := x.tree("")
		var workers sync.WaitGroup
		for i := range 3 {
			w := *x.workspace
			var recording *history.Recording
			w.ctx, recording = x.h.Begin(x.ctx, history.Call{Tool: "worker"})
			worker := exerciser{&w, rand.New(rand.NewPCG(x.rng.Uint64(), uint64(i))), x.roots}
			workers.Go(func() {
				defer recording.End(history.Result{})
				for range 30 {
					worker.someActs()
				}
			})
		}
		defer workers.Wait()
		for range 3 {
			x.expectTree("during the work", "/.deepmount/at/calm", want)
		}
		workers.Wait()
		// A write that races a link or a rename of its file can break a chain of
		// stamps. The restore must then refuse, and be exact when it is forced.
		left := x.tree("")
		if out := x.restore("calm", ""); len(out.Conflicts) > 0 {
			x.expectTree("after the refusal", "", left)
			_, err := x.h.Revert(x.ctx, x.top, history.Revert{To: "calm", Force: true})
			equal(x.T, "the error of the forced restore", err, nil)
		}
		x.expectTree("after restoring calm", "", want)
		x.restoreExactly("calm", want)
	})
}
