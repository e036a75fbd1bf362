package mount

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/state"
)

// threadLabel is the placeholder for a thread's ID.
const threadLabel = "thread"

// maxIdentifier is where PostgreSQL cuts a name short, without an error.
const maxIdentifier = 63

// templateOptions are the options that may hold placeholders. They say where in
// a store to look; none chooses a server, an account or a limit.
var templateOptions = map[string]spec.Escaping{
	"namespace": spec.InNamespace, "schema": spec.InIdentifier, "dbname": spec.InIdentifier, "upper": spec.InPath, "dir": spec.InPath,
}

// template is a route of a host.
type template struct {
	Route
	kind  kind
	spec  spec.Spec
	names []string // of its placeholders
	// info is what is known of its stores before one is open.
	info backends.Info
}

func named(kinds []kind, name string) bool {
	return slices.ContainsFunc(kinds, func(k kind) bool { return k.name == name })
}

func (t template) isMemory() bool  { return t.kind.name == "memory" }
func (t template) isDisk() bool    { return t.kind.name == "disk" }
func (t template) isStore() bool   { return named(storeKinds(), t.kind.name) }
func (t template) isSandbox() bool { return named(remoteKinds(), t.kind.name) }

// isOwn reports whether each thread has a store of its own.
func (t template) isOwn() bool { return t.isMemory() || slices.Contains(t.names, threadLabel) }

// createsSandbox reports whether a sandbox is created for each set of values. A
// value never names an existing sandbox, which might be anyone's.
func (t template) createsSandbox() bool {
	return t.isSandbox() && len(t.names) > 0 && (t.spec.Target == "" || spec.IsTemplate(t.spec.Target))
}

// splitTarget parts a URL's server, which is taken as written, from the rest.
func (t template) splitTarget() (server, rest string) {
	target := t.spec.Target
	if !t.isStore() {
		return "", target
	}
	_, afterScheme, _ := strings.Cut(target, "//")
	slash := strings.IndexByte(afterScheme, '/')
	if slash < 0 {
		return target, ""
	}
	rest = afterScheme[slash:]
	return strings.TrimSuffix(target, rest), rest
}

func newTemplate(r Route) (template, error) {
	t := template{Route: r}
	if r.Backend != nil {
		t.info = r.Backend.Info()
		return t, nil
	}
	var err error
	t.kind, t.spec, err = parseSpec(r.Spec, "/")
	if err != nil {
		return t, err
	}
	server, rest := t.splitTarget()
	if spec.IsTemplate(spec.Redact(server)) {
		return t, errors.New("a placeholder cannot choose the server or the account: put it in the namespace, as in ?namespace=users.{user}")
	}
	texts := []string{rest}
	for key, value := range t.spec.Options {
		if _, allowed := templateOptions[key]; allowed {
			texts = append(texts, value)
		} else if spec.IsTemplate(spec.Redact("?" + key + "=" + value)) {
			return t, fmt.Errorf("option %s cannot hold a placeholder: those that can are %s", key, strings.Join(slices.Sorted(maps.Keys(templateOptions)), ", "))
		}
	}
	for _, text := range texts {
		if climbsOut(text) {
			return t, fmt.Errorf("%s has .. after a placeholder, so it could lead all threads to one place: write the path without it", text)
		}
		names, err := spec.Placeholders(text)
		if err != nil {
			return t, err
		}
		t.names = append(t.names, names...)
	}
	if t.isMemory() {
		_, err = t.spec.Size("max-size")
	}
	readOnly, readOnlyErr := t.spec.Bool("ro")
	syncOnClose, syncErr := t.spec.Bool("sync-on-close")
	t.info = backends.Info{
		Kind: t.kind.name, Persistent: !t.isMemory(), ReadOnly: readOnly,
		Remote: t.isStore() || t.isSandbox(), SyncOnClose: syncOnClose || t.isSandbox(),
	}
	return t, errors.Join(err, readOnlyErr, syncErr)
}

func climbsOut(path string) bool {
	_, afterFirst, _ := strings.Cut(path, "}")
	return strings.Contains(afterFirst+"/", "/../")
}

// expand returns the SPEC for a thread's ID and labels.
func (t template) expand(values map[string]string) (spec.Spec, error) {
	s := spec.Spec{Kind: t.spec.Kind, Options: maps.Clone(t.spec.Options)}
	var identifiers []string
	server, rest := t.splitTarget()
	if t.kind.target == pathTarget {
		s.Target = spec.InPath.Expand(rest, values)
	} else {
		s.Target = server + spec.InIdentifier.Expand(rest, values)
	}
	if strings.HasPrefix(s.Kind, "postgres") && spec.IsTemplate(rest) {
		identifiers = append(identifiers, s.Target[len(server)+1:])
	}
	for key, escaping := range templateOptions {
		if !spec.IsTemplate(s.Options[key]) {
			continue
		}
		s.Options[key] = escaping.Expand(s.Options[key], values)
		if escaping == spec.InIdentifier {
			identifiers = append(identifiers, s.Options[key])
		}
	}
	for _, name := range identifiers {
		if len(name) > maxIdentifier {
			return s, fmt.Errorf("the name %s is over PostgreSQL's %d bytes: shorten the template", name, maxIdentifier)
		}
	}
	return s, nil
}

// warnOfTemplates is for a plain workspace, which takes a SPEC as it is written.
func (w *Workspace) warnOfTemplates() {
	for _, r := range w.config.Routes {
		if strings.Contains(r.Spec, "{"+threadLabel+"}") {
			w.warnings = append(w.warnings, fmt.Sprintf("route %s holds {%s}, which is only filled in with --per-thread", r.Match, threadLabel))
		}
	}
}

// readTemplates refuses routes that would not keep threads apart.
func (h *Host) readTemplates() error {
	c := h.base.config
	for _, route := range c.Routes {
		t, err := newTemplate(route)
		if err != nil {
			return fmt.Errorf("route %s: %w", route.Match, err)
		}
		t.info.ReadOnly = t.info.ReadOnly || c.ReadOnly
		h.templates, h.labels = append(h.templates, t), append(h.labels, t.names...)
	}
	slices.Sort(h.labels)
	h.labels = slices.DeleteFunc(slices.Compact(h.labels), func(name string) bool { return name == threadLabel })
	return cmp.Or(h.checkPathsApart(), h.checkNamespacesApart(), h.checkExecApart())
}

// checkPathsApart refuses two places of which one could lie in the other. A
// thread could see another's files there, or put a symlink in the way.
func (h *Host) checkPathsApart() error {
	type place struct{ path, owner string }
	c := h.base.config
	places := []place{{string(h.records), "the threads' state"}, {sharedState(c.State, ""), "the threads' state"}}
	if h.base.mounted {
		places = append(places, place{c.Dir, "the mountpoint"})
	}
	for _, secret := range c.Secrets {
		path, _ := state.Canonical(secret) // what cannot be resolved cannot be read
		dir, _ := state.Canonical(filepath.Dir(secret))
		link := filepath.Join(dir, filepath.Base(secret)) // a symlink there could be replaced
		places = append(places, place{cmp.Or(path, secret), "a secret"}, place{link, "a secret"})
	}
	for _, t := range h.templates {
		if t.kind.target != pathTarget || t.spec.Target == defaultResults(c) {
			continue
		}
		for _, given := range t.kind.paths(t.spec) {
			path, err := state.Canonical(given)
			if err != nil {
				return fmt.Errorf("route %s: %w", t.Match, err)
			}
			for _, other := range places {
				alias := path == other.path && strings.HasPrefix(other.owner, "route")
				if !alias && spec.MayNest(path, other.path) {
					return fmt.Errorf("route %s: %s could overlap %s (%s), so threads would not be apart: give each a directory of its own, as in threads/{thread} and users/{user}",
						t.Match, given, other.path, other.owner)
				}
			}
			places = append(places, place{path, "route " + t.Match})
		}
	}
	return nil
}

// defaultResults returns the file of the route that a workspace has by default.
func defaultResults(c Config) string {
	if c.PerThread {
		return filepath.Join(string(state.ThreadsIn(c.State)), "{"+threadLabel+"}", "results.db")
	}
	return filepath.Join(c.State, "results.db")
}

// checkNamespacesApart refuses two routes of which an ID or a label could make
// one show the other. Namespaces may nest, as a route shows none but its own.
func (h *Host) checkNamespacesApart() error {
	stores := slices.DeleteFunc(slices.Clone(h.templates), func(t template) bool { return !t.isStore() })
	for i, a := range stores {
		for _, b := range stores[:i] {
			these, those := a.namespacePlace(), b.namespacePlace()
			if len(a.names)+len(b.names) == 0 || these == those || (a.kind.name == "langgraph") != (b.kind.name == "langgraph") {
				continue
			}
			// What is left out may default to anything, and no namespace shows all.
			mayEqual := func(x, y string) bool { return x == "" || y == "" || spec.MayEqual(x, y) }
			if slices.EqualFunc(these[:], those[:], mayEqual) {
				return fmt.Errorf("routes %s and %s could show the same namespace, so threads would not be apart: start each with a word of its own, as in threads.{thread} and users.{user}",
					b.Match, a.Match)
			}
		}
	}
	return nil
}

// namespacePlace returns a store's database, schema and namespace. One server
// goes by many names, so that is left out.
func (t template) namespacePlace() [3]string {
	_, rest := t.splitTarget()
	return [3]string{cmp.Or(t.spec.Options["dbname"], strings.Trim(rest, "/")), t.spec.Options["schema"], t.spec.Options["namespace"]}
}

func (h *Host) checkExecApart() error {
	w := h.base
	e := w.config.Exec
	if e.Mode == modeShell {
		w.warnings = append(w.warnings, "--exec shell keeps no threads apart, as a command can read every thread's files: use --exec sandbox")
	}
	for _, t := range h.templates {
		if !strings.HasPrefix(e.Mode, "/") || filepath.Clean(e.Mode) != filepath.Clean(t.Match) {
			continue
		}
		apart := t.createsSandbox() && t.isOwn()
		switch {
		case !t.isSandbox() && t.Backend == nil:
			return fmt.Errorf("the route %s is not a remote sandbox, so it cannot run commands", t.Match)
		case !apart && len(e.Copy) > 0:
			return fmt.Errorf("--exec-copy would put each thread's files into a sandbox that others use: write route %s like %s:{thread}", t.Match, t.info.Kind)
		case !apart:
			w.warnings = append(w.warnings, fmt.Sprintf("threads run their commands in the same sandbox: for one each, write route %s like %s:{thread}", t.Match, t.info.Kind))
		}
	}
	return nil
}
