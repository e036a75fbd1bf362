//go:build linux && soak

package forks_test

import (
	"fmt"
	"testing"
)

func TestSoakForks(t *testing.T) {
	for n := range uint64(10) {
		t.Run(fmt.Sprint("seed ", *seed+n), func(t *testing.T) { runModel(t, *seed+n, 10) })
	}
}
