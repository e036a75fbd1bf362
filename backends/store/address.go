package store

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

const (
	// metaPrefix leads the namespace that holds the metadata of another. It is no
	// child of that one, as stock readers list child namespaces too.
	metaPrefix = "deepmount-meta."
	// maxKey keeps a namespace and a key within a PostgreSQL index entry.
	maxKey = 2600
	// rawBase+b stands for a byte b that is not UTF-8. It is in a private use area.
	rawBase = 0xF700
)

// address names an item. The labels of its namespace are joined by dots.
type address struct{ namespace, key string }

// sidecar returns the address of the metadata.
func (a address) sidecar() address { return address{metaPrefix + a.namespace, a.key} }

func (a address) isMeta() bool { return strings.HasPrefix(a.namespace, metaPrefix) }

// checkNamespace refuses what a LangGraph Store would, and our own namespaces.
func checkNamespace(namespace string) error {
	labels := strings.Split(namespace, ".")
	for _, label := range labels {
		if label == "" {
			return errors.New("it has an empty label; write labels between dots, as in users.alice")
		}
	}
	switch {
	case !utf8.ValidString(namespace) || strings.ContainsRune(namespace, 0):
		return errors.New("it is not text")
	case labels[0] == "langgraph" || labels[0]+"." == metaPrefix:
		return fmt.Errorf("the first label %q is reserved", labels[0])
	}
	return nil
}

// scope is the namespace that a route shows. If it is empty, the route has a
// directory for each namespace.
type scope string

// address returns where a path is kept. The top of a namespace has the key "/".
func (s scope) address(path string) address {
	if s != "" {
		return address{string(s), escape(path)}
	}
	namespace, key, _ := strings.Cut(path[1:], "/")
	return address{namespace, escape("/" + key)}
}

// path returns the path that an item, or the item that it describes, shows at.
func (s scope) path(a address) (path string, ok bool) {
	path = unescape(a.key)
	if !strings.HasPrefix(path, "/") || escape(path) != a.key || path == "/" && !a.isMeta() {
		return "", false
	}
	if s == "" {
		namespace := strings.TrimPrefix(a.namespace, metaPrefix)
		if tree.CheckName(namespace) != nil {
			return "", false
		}
		path = "/" + namespace + path
		if a.key == "/" {
			path = path[:len(path)-1]
		}
	}
	if path == "/" {
		return path, true
	}
	for name := range strings.SplitSeq(path[1:], "/") {
		if tree.CheckName(name) != nil {
			return "", false
		}
	}
	return path, true
}

func checkLength(a address) error {
	if len(metaPrefix)+len(a.namespace)+len(a.key) > maxKey {
		return backends.Errorf(syscall.ENAMETOOLONG, "a path in a store takes at most %d bytes, with its namespace", maxKey-len(metaPrefix))
	}
	return nil
}

func isRaw(r rune) bool { return r >= rawBase+0x80 && r <= rawBase+0xFF }

// escape turns any bytes into text. It leaves UTF-8 as it is, apart from the
// stand-ins themselves.
func escape(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, isRaw) {
		return s
	}
	var b strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if r == utf8.RuneError && size == 1 || isRaw(r) {
			r, size = rawBase+rune(s[0]), 1
		}
		b.WriteRune(r)
		s = s[size:]
	}
	return b.String()
}

func unescape(s string) string {
	if !strings.ContainsFunc(s, isRaw) {
		return s
	}
	var b strings.Builder
	for _, r := range s {
		if isRaw(r) {
			b.WriteByte(byte(r - rawBase))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}
