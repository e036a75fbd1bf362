package wholefile

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/deepmount/deepmount/backends"
)

// maxRounds limits the attempts to get past another writer.
const maxRounds = 8

// longestPause is how long a save may rest and still count as under way, which is
// a guess, as a backend does not hear of open and close.
const longestPause = time.Minute

// A draft is what a save had written when another writer's version took its place.
type draft struct {
	data []byte
	base string
}

// suspendSave precedes taking over another writer's content. mu is held.
func (f *FS) suspendSave(n *node) {
	left := longestPause - time.Since(n.savingAt)
	if !f.opts.Compares || left <= 0 || !n.loaded || n.draft != nil {
		return
	}
	d := &draft{n.data, n.base}
	n.draft, n.savingAt = d, time.Time{}
	time.AfterFunc(left, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if n.draft == d {
			n.draft = nil
		}
	})
}

// resumeSave reports whether a write at off goes on with a save. If another writer
// has come between, it brings the draft back: writing into their version would spoil
// both. The commit then meets that version as a conflict. mu is held.
func (f *FS) resumeSave(n *node, off int64) bool {
	if n.draft == nil || off != int64(len(n.draft.data)) {
		return !n.savingAt.IsZero() && off == n.size
	}
	f.setContent(n, n.draft.data)
	n.base = n.draft.base
	f.modified(n)
	return true
}

// sendOver makes a change whatever another writer has put at its path.
func (f *FS) sendOver(ctx context.Context, c Change) Result {
	result := f.sendOne(ctx, c)
	if !errors.Is(result.Err, backends.ErrChanged) {
		return result
	}
	result, err := f.resolveConflict(ctx, c)
	if err != nil {
		return Result{Err: err}
	}
	return result
}

// resolveConflict repeats a Put or Rename that found a version it did not expect. The
// later save gets the name, and the version that it never saw is moved aside,
// unless it is empty, as at the start of their save.
// The error is the store's. f.committing is held.
func (f *FS) resolveConflict(ctx context.Context, c Change) (Result, error) {
	for range maxRounds {
		var theirs Entry
		var data []byte
		err := f.call(ctx, f.opts.MaxFileSize, func(ctx context.Context) (err error) {
			theirs, data, err = f.driver.Read(ctx, c.Path)
			return fileError(err)
		})
		if _, failed := errors.AsType[storeFailure](err); failed || ctx.Err() != nil {
			return Result{}, cmp.Or(ctx.Err(), err)
		}
		var changes []Change
		if err == nil && c.Op == Put && c.Mode.IsFile() && (len(data) == 0 || bytes.Equal(data, c.Data)) {
			c.Base = theirs.Version
		} else {
			// If the path is free by now, this step fails and does no harm.
			c.Base = ""
			changes = []Change{{Op: Rename, From: c.Path, Entry: Entry{Path: conflictPath(c.Path), Mode: backends.TypeFile}}}
		}
		results, err := f.send(ctx, append(changes, c))
		if err != nil {
			return Result{}, err
		}
		if len(changes) > 0 && results[0].Err == nil {
			f.noteConflict(c.Path, changes[0].Path)
		}
		if result := results[len(changes)]; !errors.Is(result.Err, backends.ErrChanged) {
			return result, nil
		}
	}
	return Result{Err: errors.New("another writer keeps changing it")}, nil
}

func (f *FS) noteConflict(original, aside string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.conflicts = append(f.conflicts, fmt.Sprintf("%s was saved by two writers at once; the earlier version is %s", original, aside))
	f.conflicts = f.conflicts[max(0, len(f.conflicts)-maxWarnings):]
	if dir := f.cached(path.Dir(aside)); dir != nil {
		dir.staleAt, f.recheck[dir] = f.tick(), struct{}{}
	}
	f.background.Wake()
}

// conflictPath returns a free name beside p, with the same extension.
func conflictPath(p string) string {
	dir, name := path.Split(p)
	ext := path.Ext(name)
	if ext == name || len(ext) > 16 {
		ext = ""
	}
	tag := ".conflict-" + time.Now().UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:4])
	stem := strings.TrimSuffix(name, ext)
	if limit := backends.MaxName - len(tag) - len(ext); len(stem) > limit {
		stem = strings.ToValidUTF8(stem[:limit], "")
	}
	return dir + stem + tag + ext
}
