//go:build soak

package bolt

import "testing"

func TestSoakEveryFlippedByte(t *testing.T) {
	s := newSpecimen(t)
	for _, off := range s.telling() {
		s.flip(off, 1<<(off%7))
		s.flip(off, 0xFF)
	}
}
