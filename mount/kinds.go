package mount

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/format/text"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
)

// kind is one kind of backend that a SPEC can name.
type kind struct {
	name string
	// example is a whole SPEC, for messages.
	example string
	target  target
	// options are those that it takes besides "ro" and "encoding". Of them, pathOptions name
	// files on this machine.
	options, pathOptions []string
	// open gets a SPEC with known options only, absolute paths, and neither of those two.
	open func(context.Context, spec.Spec, site) (backends.Backend, error)
}

// target is what a kind takes after the colon.
type target int

const (
	noTarget       target = iota
	pathTarget            // a file or directory on this machine
	textTarget            // such as a URL
	optionalTarget        // such as an id
)

// site is where a backend is being opened.
type site struct {
	// match and state are the route's MATCH and the workspace's state directory.
	// Both are empty outside a workspace.
	match, state string
	// readOnly is set if the backend will get no change, and should make none.
	readOnly bool
	log      *slog.Logger
}

// kinds is the table of all backends.
func kinds() []kind {
	return slices.Concat(localKinds(), overlayKinds(), storeKinds(), remoteKinds())
}

// parseSpec reads and checks a SPEC, and makes its paths relative to base.
func parseSpec(text, base string) (kind, spec.Spec, error) {
	s, err := spec.Parse(strings.TrimSpace(text))
	if err != nil {
		return kind{}, s, err
	}
	k, err := kindOf(s)
	if err != nil {
		return k, s, err
	}
	switch {
	case s.Target != "" && k.target == noTarget:
		return k, s, fmt.Errorf("%s takes nothing after a colon: write it like %s", k.name, k.example)
	case s.Target == "" && (k.target == pathTarget || k.target == textTarget):
		return k, s, fmt.Errorf("%s needs to know where: write it like %s", k.name, k.example)
	case k.target == pathTarget:
		s.Target = state.Resolve(base, s.Target)
	}
	if _, err := encodingIn(s); err != nil {
		return k, s, err
	}
	known := append([]string{"ro", "encoding"}, k.options...)
	for _, key := range slices.Sorted(maps.Keys(s.Options)) {
		if !slices.Contains(known, key) {
			return k, s, fmt.Errorf("%s has no option %q. %s", k.name, key, format.Hint(key, known))
		}
		if slices.Contains(k.pathOptions, key) {
			s.Options[key] = state.Resolve(base, s.Options[key])
		}
	}
	return k, s, nil
}

// encodingIn returns the encoding that the tools take a route's text to be in.
func encodingIn(s spec.Spec) (text.Encoding, error) {
	if name, given := s.Options["encoding"]; given {
		return text.Lookup(name)
	}
	return text.Encoding{}, nil
}

func kindOf(s spec.Spec) (kind, error) {
	var names []string
	for _, k := range kinds() {
		if k.name == s.Kind {
			return k, nil
		}
		names = append(names, k.name)
	}
	if strings.ContainsAny(s.Kind, "/.~") {
		return kind{}, fmt.Errorf("unknown backend %q: for a directory write disk:%[1]s, and for a database file bolt:%[1]s", spec.Redact(s.Kind))
	}
	return kind{}, fmt.Errorf("unknown backend %q. %s", spec.Redact(s.Kind), format.Hint(s.Kind, names))
}

// paths returns the files and directories on this machine that a SPEC names.
func (k kind) paths(s spec.Spec) []string {
	var paths []string
	if k.target == pathTarget {
		paths = append(paths, s.Target)
	}
	for _, key := range k.pathOptions {
		if s.Options[key] != "" {
			paths = append(paths, s.Options[key])
		}
	}
	return paths
}

// CheckSpec says what is wrong with a SPEC's kind, target or names of options.
// It opens nothing.
func CheckSpec(text string) error {
	_, _, err := parseSpec(text, "/")
	return err
}

// OpenSpec opens the backend that a SPEC names, outside any workspace. The
// caller closes it.
func OpenSpec(ctx context.Context, text string) (backends.Backend, error) {
	return openSpec(ctx, text, site{log: slog.New(slog.DiscardHandler)})
}

func openSpec(ctx context.Context, text string, at site) (backends.Backend, error) {
	cwd, _ := state.Canonical(".") // without one, a relative path fails to open
	k, s, err := parseSpec(text, cwd)
	if err != nil {
		return nil, err
	}
	ro, err := s.Bool("ro")
	if err != nil {
		return nil, err
	}
	encoding, _ := encodingIn(s) // parseSpec has checked it
	delete(s.Options, "ro")
	delete(s.Options, "encoding")
	at.readOnly = at.readOnly || ro
	b, err := k.open(ctx, s, at)
	if err != nil {
		return nil, err
	}
	if at.readOnly {
		b = tree.ReadOnly(b)
	}
	return tree.WithEncoding(b, encoding), nil
}
