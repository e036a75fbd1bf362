package tree

import (
	"context"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/text"
)

// WithEncoding marks a store as one whose text is in an encoding, unless a caller
// names another. The bytes pass unchanged.
func WithEncoding(store backends.Backend, e text.Encoding) backends.Backend {
	if e.IsUTF8() {
		return store
	}
	return encoded{wrapper{store}, e}
}

// EncodingOf returns the encoding of the store that [StoreFor] finds.
func EncodingOf(b backends.Backend, id backends.ID, name string) text.Encoding {
	marked, _ := backends.As[encoded](StoreFor(b, id, name))
	return marked.encoding
}

type encoded struct {
	wrapper
	encoding text.Encoding
}

// Find leaves out a literal that the store would look for as UTF-8, in vain.
func (e encoded) Find(ctx context.Context, dir backends.ID, q backends.Query) ([]backends.Found, error) {
	finder, ok := backends.As[backends.Finder](e.Backend)
	if !ok {
		return nil, syscall.ENOTSUP
	}
	if !e.encoding.IsNeutral(q.Literal) {
		q.Literal = ""
	}
	return finder.Find(ctx, dir, q)
}
