package mount

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/lazy"
)

// The errors of a [Host] wrap these.
var (
	ErrThreadRequired    = errors.New("the call names no thread")
	ErrInvalidThread     = errors.New("invalid thread")
	ErrLabelRequired     = errors.New("a label is missing")
	ErrLabelsDiffer      = errors.New("the labels are not the thread's")
	ErrThreadNotFound    = errors.New("no such thread")
	ErrThreadUnavailable = errors.New("the thread is unavailable")
)

// Thread describes a thread of a [Host].
type Thread struct {
	ID     string            `json:"id"`
	Labels map[string]string `json:"labels"`
	// Path is where the mount shows its workspace.
	Path    string    `json:"path"`
	Created time.Time `json:"created"`
	Used    time.Time `json:"used"`
	// Open is true while its stores are.
	Open bool `json:"open"`
	// Error says why it could not be opened or deleted, if the last attempt failed.
	Error string `json:"error,omitempty"`
}

const (
	maxThreadID   = 200
	maxLabelValue = 255
	maxLabels     = 32
)

var labelName = regexp.MustCompile(`^` + spec.LabelName + `$`)

// thread is what a host keeps of a thread, open or not. It is its child's [furnisher].
type thread struct {
	host    *Host
	record  state.Thread // does not change
	child   atomic.Pointer[child]
	failure atomic.Pointer[error]
	// used is when it was last asked for, and noted when that last reached the
	// record, in Unix nanoseconds.
	used, noted atomic.Int64

	// life is held to create or delete the thread, and guards gone.
	life sync.Mutex
	gone bool // deleted, or ended with the host

	// The rest outlasts each opening, and belongs to whoever opens or closes it.
	quota  tree.Quota
	memory map[string]backends.Backend // leases that keep its memory routes, by MATCH
}

func (h *Host) newThread(record state.Thread) *thread {
	t := &thread{host: h, record: record, quota: tree.Quota{Limit: h.budgets.memoryEach, Parent: h.budgets.memory}}
	t.used.Store(record.Used.UnixNano())
	t.noted.Store(record.Used.UnixNano())
	return t
}

// show puts the thread into the directory of threads.
func (t *thread) show() *child {
	c := t.host.base.children.add(t.record.ID, t.host.records.Dir(t.record.ID), t, new(retained), t.record.Used)
	t.child.Store(c)
	return c
}

func isText(s string, limit int) bool {
	return s != "" && len(s) <= limit && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

func checkThreadID(id string) error {
	switch {
	case id == "":
		return fmt.Errorf("%w, and this mount has a workspace for each: give a thread ID, or use -C DIR/THREAD", ErrThreadRequired)
	case !isText(id, maxThreadID) || strings.Contains(id, "/") || id[0] == '.' || strings.TrimSpace(id) != id:
		return fmt.Errorf("%w ID %.80q: it names a directory, so give up to %d bytes of text with no slash, no dot first and no space at either end", ErrInvalidThread, id, maxThreadID)
	}
	return nil
}

func (h *Host) checkLabels(labels map[string]string) error {
	for _, name := range h.labels {
		if labels[name] == "" {
			return fmt.Errorf("%w: the routes need {%s}, so give every call a label such as %[2]s=VALUE", ErrLabelRequired, name)
		}
	}
	if len(labels) > maxLabels {
		return fmt.Errorf("%w: it has %d labels, and the limit is %d", ErrInvalidThread, len(labels), maxLabels)
	}
	for name, value := range labels {
		if !labelName.MatchString(name) || name == threadLabel {
			return fmt.Errorf("%w label %.80q: name it with letters, digits, _ and -, and not %q", ErrInvalidThread, name, threadLabel)
		}
		if !isText(value, maxLabelValue) {
			return fmt.Errorf("%w label %s: give 1 to %d bytes of text, with no control character", ErrInvalidThread, name, maxLabelValue)
		}
	}
	return nil
}

// Open returns a thread's workspace, and first makes the thread if it is new.
// The workspace may be used until release is called; it ends earlier only if the
// thread is deleted or the host ends. Opening one that is open costs next to
// nothing, so call Open for each piece of work.
//
// labels must hold every label that the routes need. A thread keeps those that
// it was made with, and any that differs is refused.
func (h *Host) Open(ctx context.Context, id string, labels map[string]string) (w *Workspace, release func(), err error) {
	for {
		_, c, err := h.findOrCreate(id, labels)
		if err != nil {
			return nil, nil, err
		}
		w, release, err = c.hold(ctx)
		switch {
		case err == nil:
			return w, release, nil
		case errors.Is(err, lazy.ErrFull):
			return nil, nil, fmt.Errorf("%w: %w; try again, or raise max-open from %d", ErrThreadUnavailable, err, h.budgets.open)
		case !errors.Is(err, lazy.ErrEnded):
			return nil, nil, fmt.Errorf("%w: %w", ErrThreadUnavailable, err)
		}
		// It was deleted just now, so this is the first call of a new one.
	}
}

// Add makes a thread, unless it is there with the same labels. It opens no store.
func (h *Host) Add(id string, labels map[string]string) (Thread, error) {
	t, _, err := h.findOrCreate(id, labels)
	if err != nil {
		return Thread{}, err
	}
	return t.describe(), nil
}

// Thread describes one thread.
func (h *Host) Thread(id string) (Thread, error) {
	t, err := h.find(id)
	if err != nil {
		return Thread{}, err
	}
	return t.describe(), nil
}

// Threads describes them all, by ID.
func (h *Host) Threads() []Thread {
	all := []Thread{}
	for _, t := range h.allThreads() {
		all = append(all, t.describe())
	}
	slices.SortFunc(all, func(a, b Thread) int { return strings.Compare(a.ID, b.ID) })
	return all
}

func (h *Host) allThreads() []*thread {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.threads))
}

func (h *Host) find(id string) (*thread, error) {
	if err := checkThreadID(id); err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.known(id)
}

// known needs h.mu held.
func (h *Host) known(id string) (*thread, error) {
	if h.ending {
		return nil, fmt.Errorf("%w: the daemon is ending", ErrThreadUnavailable)
	}
	if t := h.threads[id]; t != nil {
		return t, nil
	}
	// Its labels are lost with the record, so a new one could be another user's.
	if err := h.damaged[h.records.File(id)]; err != nil {
		return nil, fmt.Errorf("%w: %w", ErrThreadUnavailable, err)
	}
	return nil, fmt.Errorf("%w: %s; `deepmount threads` lists them", ErrThreadNotFound, id)
}

func (h *Host) findOrCreate(id string, labels map[string]string) (*thread, *child, error) {
	if err := checkThreadID(id); err != nil {
		return nil, nil, err
	}
	if err := h.checkLabels(labels); err != nil {
		return nil, nil, err
	}
	for {
		t, isNew, err := h.enlist(id, labels)
		if err != nil {
			return nil, nil, err
		}
		if isNew {
			c, err := t.create()
			return t, c, err
		}
		c, err := t.admit(labels)
		if !errors.Is(err, ErrThreadNotFound) {
			return t, c, err
		}
	}
}

// enlist returns the thread of that ID. One that is new comes with its life
// locked, which create unlocks.
func (h *Host) enlist(id string, labels map[string]string) (t *thread, isNew bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t, err = h.known(id)
	if !errors.Is(err, ErrThreadNotFound) {
		return t, false, err
	}
	now := time.Now().Round(0)
	record := state.Thread{ID: id, Labels: map[string]string{}, Created: now.UTC(), Used: now}
	maps.Copy(record.Labels, labels)
	t = h.newThread(record)
	t.life.Lock()
	h.threads[id] = t
	return t, true, nil
}

// create stores the record before any store is opened. After a crash, no files
// are then without the labels of their owner.
func (t *thread) create() (*child, error) {
	defer t.life.Unlock()
	if err := t.host.records.Save(t.record); err != nil {
		t.delist()
		return nil, fmt.Errorf("%w: its record cannot be stored: %w", ErrThreadUnavailable, err)
	}
	c := t.show()
	c.announce(backends.Created)
	return c, nil
}

// delist needs t.life held.
func (t *thread) delist() {
	t.gone = true
	t.host.mu.Lock()
	defer t.host.mu.Unlock()
	delete(t.host.threads, t.record.ID)
}

// admit checks a call's labels, after any creation or deletion that is under way.
func (t *thread) admit(labels map[string]string) (*child, error) {
	t.life.Lock()
	defer t.life.Unlock()
	if t.gone {
		return nil, ErrThreadNotFound
	}
	for name, value := range labels {
		// The thread's own value is not for this caller to learn.
		if t.record.Labels[name] != value {
			return nil, fmt.Errorf("%w: %s was not made with %s=%s; use a new thread ID", ErrLabelsDiffer, t.record.ID, name, value)
		}
	}
	c := t.child.Load()
	if c == nil {
		return nil, fmt.Errorf("%w: its deletion is unfinished; delete it again", ErrThreadUnavailable)
	}
	now := time.Now()
	t.used.Store(now.UnixNano())
	if now.Sub(time.Unix(0, t.noted.Load())) > time.Minute {
		t.noteUse()
	}
	return c, nil
}

// lastUse returns when the thread was last used through any door.
func (t *thread) lastUse() (used time.Time, isOpen bool) {
	used = time.Unix(0, t.used.Load())
	c := t.child.Load()
	if c == nil {
		return used, false
	}
	inTree, isOpen := c.tree.Used()
	if inTree.After(used) {
		used = inTree
	}
	return used.Round(0), isOpen
}

// noteUse has the time of the last use outlast the daemon.
func (t *thread) noteUse() {
	used, _ := t.lastUse()
	before := t.noted.Swap(used.UnixNano())
	if before == used.UnixNano() {
		return
	}
	if err := t.host.records.Touch(t.record.ID, used); err != nil {
		t.host.base.log.Warn("cannot note a thread's use", "thread", t.record.ID, "error", err)
	}
}

func (t *thread) describe() Thread {
	d := Thread{ID: t.record.ID, Labels: maps.Clone(t.record.Labels), Path: tree.Join(t.host.base.config.Dir, t.record.ID), Created: t.record.Created}
	d.Used, d.Open = t.lastUse()
	d.Used = d.Used.UTC()
	if err := t.failure.Load(); err != nil {
		d.Error = (*err).Error()
	}
	return d
}
