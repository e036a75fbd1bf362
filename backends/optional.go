package backends

import "context"

// Wrapper is a backend around another. [As] looks through it, so a wrapper
// hides no optional interface, and implements only those it has a say in.
type Wrapper interface {
	Unwrap() Backend
}

// As returns the outermost of b and the backends it wraps that implements T.
func As[T any](b Backend) (T, bool) {
	for {
		if t, ok := b.(T); ok {
			return t, true
		}
		w, ok := b.(Wrapper)
		if !ok {
			var none T
			return none, false
		}
		b = w.Unwrap()
	}
}

// Watcher is the change feed.
//
// A store reports what changed without a call to it: another machine's write,
// or one in a backing directory. It must report every such change to a
// referenced node, and to the entries of a referenced directory, unless
// Attr.TTL covers it. It does so once its own methods show the change. The
// router passes those on, and adds each change made through it by a caller
// other than the kernel.
type Watcher interface {
	// Watch adds a listener for the life of the backend. It is called from any
	// goroutine, maybe under a lock: it must not block or call the backend.
	Watch(func(Change))
}

// Change is one item of the feed. A rename is a Removed and then a Created.
// It references nothing, so its IDs may have been forgotten.
type Change struct {
	Op ChangeOp
	// Dir and Name are the entry concerned. For Modified they may be zero.
	Dir  ID
	Name string
	// ID is the node concerned. It may be zero if the node is not referenced.
	ID    ID
	IsDir bool

	// Path is the workspace path, if known. The router sets it. A store may name
	// an entry that is not referenced by this alone, as a path from its own root.
	Path string
	// Renewed marks an Unknown by which a store gives its nodes new numbers and times,
	// as an overlay does at an apply. What else it has changed, it reports as usual.
	Renewed bool
	// External marks a change reported by a store. The router sets it.
	External bool
	// Cookie, if not zero, is shared by the changes of one rename: the old name's
	// Removed, a Removed for what the new name led to, and last the Created. The
	// router sets it.
	Cookie uint64
}

// ChangeOp is the kind of a change.
type ChangeOp uint8

// The kinds of change.
const (
	Created  ChangeOp = iota + 1 // the name now leads to a node that it did not lead to
	Removed                      // the name is gone
	Modified                     // the node's content or attributes changed
	Unknown                      // changes were missed: anything may have changed
)

// Sparse is a backend that knows where a file's holes are.
type Sparse interface {
	// NextData returns the first range at or after off that may hold data, cut
	// to the file's size. If there is none it fails with ENXIO.
	NextData(ctx context.Context, id ID, off int64) (start, end int64, err error)
}

// Finder is a backend that can search a subtree faster than a walk would.
type Finder interface {
	// Find returns the regular files below dir, in any order, without following
	// symlinks. It may return files that do not satisfy q, and leaves out none
	// that does. The caller reads what it gets, so a remote store does well to
	// fetch that content in the same trip. ENOTSUP tells the caller to walk.
	Find(ctx context.Context, dir ID, q Query) ([]Found, error)
}

// Query narrows a Find.
type Query struct {
	// Content is true if the caller is going to read the files.
	Content bool
	// Literal, if not empty, is text that a file must hold. A file that starts
	// with a UTF-16 byte order mark is returned whatever it holds.
	Literal    string
	IgnoreCase bool
}

// Found is one result of Find.
type Found struct {
	Path string // relative to the directory searched
	Attr Attr   // with no ID, and no reference
}

// Locator tells where a referenced node is. The router is the one that does.
type Locator interface {
	// Locate does not wait for a disk or a server.
	Locate(id ID) Place
}

// Place is where a node is in a workspace.
type Place struct {
	// Paths holds each absolute path by which the node has been reached and that
	// still leads to it. If none does, it holds the last that did.
	Paths []string
	// Unlinked is true in that last case.
	Unlinked bool
	// Route is the MATCH of the route that holds the node, and Info its backend's.
	Route string
	Info  Info
}

// Guard is a backend that refuses some calls by rule, and can say so ahead of
// them, as open(2) needs.
type Guard interface {
	// Access fails with EACCES if reading or writing the node would.
	Access(ctx context.Context, id ID, read, write bool) error
}

// Reporter is a backend with something to say in the workspace's status.
type Reporter interface {
	// Report does not wait for a server, and holds no secret.
	Report() Report
}

// Report is the present state of a backend.
type Report struct {
	// PendingFiles and PendingBytes count what was accepted and is not yet stored.
	PendingFiles int   `json:"pending_files,omitempty"`
	PendingBytes int64 `json:"pending_bytes,omitempty"`
	// Error says why the backend is failing, while it is.
	Error string `json:"error,omitempty"`
	// Warnings name what the backend had to leave alone.
	Warnings []string `json:"warnings,omitempty"`
	// Details are facts such as a sandbox's id and deadline.
	Details map[string]string `json:"details,omitempty"`
}
