package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/deepmount/deepmount/internal/format/spec"
)

// meter shows progress: on a terminal as one line, elsewhere as a line now and then.
type meter struct {
	w        io.Writer
	terminal bool
	last     time.Time
	shown    bool
	total    int64 // how many files there are, or zero if that is not known
}

func newMeter(w io.Writer) *meter {
	_, terminal := asTerminal(w)
	return &meter{w: w, terminal: terminal, last: time.Now()}
}

func (m *meter) show(files, bytes int64) {
	interval, layout := 5*time.Second, "%s, %s so far\n"
	if m.terminal {
		interval, layout = 100*time.Millisecond, "\r%s, %s so far\x1b[K"
	}
	if time.Since(m.last) >= interval {
		done := counted(files, "file", "files")
		if m.total > 0 && files <= m.total {
			done = fmt.Sprintf("%d of %s", files, counted(m.total, "file", "files"))
			if m.terminal {
				done = bar(files, m.total) + " " + done
			}
		}
		fmt.Fprintf(m.w, layout, done, spec.FormatSize(bytes))
		m.last, m.shown = time.Now(), true
	}
}

func (m *meter) clear() {
	if m.terminal && m.shown {
		fmt.Fprint(m.w, "\r\x1b[K")
	}
}

func bar(done, total int64) string {
	const width = 30
	return fmt.Sprintf("[%-*s]", width, strings.Repeat("=", int(done*width/total)))
}
