package tools

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/deepmount/deepmount/internal/format/text"
)

// capture keeps at least limit bytes at each end of a stream.
type capture struct {
	limit int

	mu      sync.Mutex
	kept    []byte
	dropped bool // after the first limit bytes
}

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kept = append(c.kept, p...)
	if len(c.kept) > 3*c.limit {
		c.kept = append(c.kept[:c.limit], c.kept[len(c.kept)-c.limit:]...)
		c.dropped = true
	}
	return len(p), nil
}

// beside returns what a command should write to, for both c and w to get it.
func (c *capture) beside(w io.Writer) io.Writer {
	switch w.(type) {
	case nil:
		return c
	case *os.File: // it may be a terminal, which a pipe would hide
		return w
	}
	return io.MultiWriter(c, w)
}

func (c *capture) String() string { return strings.ToValidUTF8(string(c.kept), "\uFFFD") }

// formatOutput gives each stream half of the limit, and what the other leaves.
func formatOutput(stdout, stderr *capture, limit int) (output string, truncated bool) {
	out, errs := stdout.String(), ""
	if len(stderr.kept) > 0 {
		errs = "[stderr] " + strings.ReplaceAll(strings.TrimSpace(stderr.String()), "\n", "\n[stderr] ")
	}
	if out != "" && errs != "" {
		errs = "\n" + errs
	}
	shorten := func(s string, share int, dropped bool) string {
		if len(s) <= share && !dropped {
			return s
		}
		truncated, share = true, min(share, len(s))
		head, tail := text.TrimPartial([]byte(s[:share/2])), s[len(s)-(share-share/2):]
		for tail != "" && !utf8.RuneStart(tail[0]) {
			tail = tail[1:]
		}
		return fmt.Sprintf("%s\n\n... Output truncated at %d bytes. Its end follows.\n\n%s", head, limit, tail)
	}
	errShare := min(len(errs), max(limit/2, limit-len(out)))
	output = shorten(out, limit-errShare, stdout.dropped) + shorten(errs, errShare, stderr.dropped)
	return output, truncated
}
