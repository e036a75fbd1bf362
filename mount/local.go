package mount

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt"
	"github.com/deepmount/deepmount/backends/disk"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/tree"
)

func localKinds() []kind {
	return []kind{
		{name: "memory", example: "memory?max-size=1G", options: []string{"max-size"}, open: openMemory},
		{name: "disk", example: "disk:./results", target: pathTarget, options: []string{"direct"}, open: openDisk},
		{name: "bolt", example: "bolt:results.db", target: pathTarget, options: []string{"max-size"}, open: openBolt},
	}
}

func openMemory(_ context.Context, s spec.Spec, _ site) (backends.Backend, error) {
	size, err := s.Size("max-size")
	if err != nil {
		return nil, err
	}
	return memory.New(memory.Options{MaxSize: size}), nil
}

func openDisk(_ context.Context, s spec.Spec, at site) (backends.Backend, error) {
	if _, err := s.Bool("direct"); err != nil {
		return nil, err
	}
	if err := prepare(s.Target, s.Target, at); err != nil {
		return nil, err
	}
	return disk.Open(s.Target)
}

func openBolt(_ context.Context, s spec.Spec, at site) (backends.Backend, error) {
	size, err := s.Size("max-size")
	if err == nil {
		err = prepare(s.Target, filepath.Dir(s.Target), at)
	}
	if err != nil {
		return nil, err
	}
	return bolt.Open(s.Target, bolt.Options{MaxSize: size})
}

// prepare makes the directory for a store that is not there yet. A store that is
// only to be read must exist, unless it is the workspace's own.
func prepare(store, dir string, at site) error {
	if _, err := os.Stat(store); !os.IsNotExist(err) {
		return nil
	}
	if at.readOnly && (at.state == "" || !tree.Within(store, at.state)) {
		return fmt.Errorf("%s does not exist, and is to be read only: check the path", store)
	}
	return os.MkdirAll(dir, 0o777)
}
