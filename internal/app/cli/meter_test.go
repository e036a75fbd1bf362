package cli

import (
	"strings"
	"testing"
)

func TestMeterDrawsABarOnlyOnATerminal(t *testing.T) {
	for terminal, want := range map[bool]string{
		true:  "\r[==========                    ] 1 of 3 files, 5 B so far\x1b[K\r\x1b[K",
		false: "1 of 3 files, 5 B so far\n",
	} {
		var out strings.Builder
		m := meter{w: &out, terminal: terminal, total: 3}
		m.show(1, 5)
		m.clear()
		if out.String() != want {
			t.Errorf("got %q, want %q", out.String(), want)
		}
	}
}
