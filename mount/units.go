package mount

import (
	"strconv"
	"time"

	"github.com/deepmount/deepmount/internal/format/spec"
)

// Size is a number of bytes. As text, it may have a unit, as in "512M".
type Size int64

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Size) UnmarshalText(text []byte) error {
	var n int64
	given, err := spec.Clean(string(text))
	if err == nil && given != "0" {
		n, err = spec.ParseSize(given)
	}
	*s = Size(n)
	return err
}

// Duration is a length of time. As text, it is like "90s", "2h" or "30d", or a number of seconds.
// It is a struct so that a TOML integer is not taken for nanoseconds.
type Duration struct{ time.Duration }

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	given, err := spec.Clean(string(text))
	if err != nil {
		return err
	}
	if _, err := strconv.ParseFloat(given, 64); err == nil {
		given += "s"
	}
	d.Duration, err = time.ParseDuration(given)
	if err != nil || d.Duration != 0 {
		d.Duration, err = spec.ParseAge(given)
	}
	return err
}
