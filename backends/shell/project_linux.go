package shell

import (
	"fmt"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/project"
)

// addProject adds what a run shows. The sandbox's root is then an empty directory.
func (v *view) addProject(p *project.View) error {
	for _, path := range p.ReadOnly {
		if !v.shows(path) {
			_ = v.show(path, readOnly) // a toolchain that has just gone is not missed
		}
	}
	for _, path := range p.Writable {
		if err := v.show(path, writable); err != nil {
			return fmt.Errorf("the host path %s cannot be shown: %w", path, err)
		}
	}
	for _, m := range p.Mounts() {
		v.binds = append(v.binds, point{m.Path, backends.TypeDir, m.Source, own})
	}
	// Sorted, each is mounted after the one that it lies in.
	slices.SortStableFunc(v.binds, func(a, b point) int { return strings.Compare(a.path, b.path) })
	return p.Prepare()
}

// clearWay precedes each command of a run.
func (v *view) clearWay(p *project.View) error {
	for _, b := range v.binds {
		if err := p.ClearWay(b.path, b.typ.IsDir()); err != nil {
			return fmt.Errorf("the sandbox cannot start: %w", err)
		}
	}
	return nil
}

// projectOptions follow a run's mounts.
func (v *view) projectOptions(p *project.View) (args []string) {
	for _, link := range v.links {
		args = append(args, "--symlink", link.target, link.path)
	}
	if p.GitDir != "" && !p.Direct {
		// The repository shows at its own path. Here git would take it for new files.
		args = append(args, "--tmpfs", p.Dir+project.GitRoute, "--remount-ro", p.Dir+project.GitRoute)
	}
	return args
}
