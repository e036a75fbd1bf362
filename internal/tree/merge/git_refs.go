package merge

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/internal/tree"
)

// refs has each ref's value: an object's name, or "ref: " and another ref.
type refs map[string]string

// resolve returns the object that a value leads to, or "" on an unborn branch.
func (r refs) resolve(value string) string {
	for range 5 { // git's own limit
		if name, symbolic := strings.CutPrefix(value, "ref: "); symbolic {
			value = r[name]
		}
	}
	return value
}

// clashes reports whether a new name would be another ref's directory, or the reverse.
func (r refs) clashes(name string) bool {
	for other := range r {
		if other != name && (tree.Within(other, name) || tree.Within(name, other)) {
			return true
		}
	}
	return false
}

func (r *repository) text(n tree.Node) string { return strings.TrimSpace(string(r.read(n))) }

func (r *repository) readRefs(side func(string) tree.Node) refs {
	all := refs{}
	for line := range strings.Lines(r.text(side(r.dir + "/packed-refs"))) {
		if value, name, ok := strings.Cut(strings.TrimSpace(line), " "); ok && value != "#" {
			all[name] = value
		}
	}
	for _, path := range r.below(side(r.dir + "/refs")) {
		if n := side(path); n.Mode.IsFile() && !strings.HasSuffix(path, ".lock") {
			all[path[len(r.dir)+1:]] = r.text(n)
		}
	}
	return all
}

func (r *repository) mergeRefs() {
	r.merged = maps.Clone(r.ourRefs)
	for name, value := range r.baseRefs {
		if r.theirRefs[name] == "" && r.ourRefs[name] == value {
			delete(r.merged, name)
		}
	}
	var aside []string
	for _, name := range slices.Sorted(maps.Keys(r.theirRefs)) {
		switch value := r.theirRefs[name]; {
		case value == r.baseRefs[name], value == r.ourRefs[name]:
		case r.ourRefs[name] == r.baseRefs[name] && !r.merged.clashes(name):
			r.merged[name] = value
		default:
			aside = append(aside, name)
		}
	}
	for _, name := range aside {
		r.setAside(name, r.baseRefs[name], r.theirRefs[name])
	}
}

var notInRefName = regexp.MustCompile(`[^\pL\pN_-]+`)

// setAside gives their value of a ref a new name. An earlier merge's is used again.
func (r *repository) setAside(name, earlier, value string) {
	stem := "refs/heads/detached"
	if parts := strings.SplitN(name, "/", 3); len(parts) == 3 {
		stem = parts[0] + "/" + parts[1] + "/" + strings.ReplaceAll(parts[2], "/", "-")
	} else if len(parts) == 2 {
		stem = name
	}
	stem += "-" + notInRefName.ReplaceAllString(r.TheirName, "-")
	saved := stem
	for i := 2; r.merged.clashes(saved) || !slices.Contains([]string{"", earlier, value}, r.merged[saved]); i++ {
		saved = fmt.Sprint(stem, "-", i)
	}
	r.merged[saved] = value
	r.Branches = append(r.Branches, Branch{Repository: cmp.Or(r.dir, "/"), Ref: name, SavedAs: saved})
}

// writeRefs makes each new value a loose ref, which overrides a packed one.
func (r *repository) writeRefs() {
	for name := range r.ourRefs {
		if r.merged[name] == "" {
			r.put(r.dir+"/"+name, entry{})
		}
	}
	for name, value := range r.merged {
		if value != r.ourRefs[name] {
			r.write(r.dir+"/"+name, []byte(value+"\n"))
		}
	}
	packed := string(r.read(r.ours(r.dir + "/packed-refs")))
	var kept strings.Builder
	keeping := true
	for line := range strings.Lines(packed) {
		// A line that starts with "^" belongs to the tag before it.
		if value, name, ok := strings.Cut(strings.TrimSpace(line), " "); ok {
			keeping = value == "#" || r.merged[name] != ""
		}
		if keeping {
			kept.WriteString(line)
		}
	}
	if kept.Len() < len(packed) {
		r.write(r.dir+"/packed-refs", []byte(kept.String()))
	}
}
