package harness

import (
	"io"
	"strings"
	"sync"
	"testing"
)

// Screen is what a terminal has shown.
type Screen struct {
	mu   sync.Mutex
	text string
}

// NewScreen reads a terminal until it is closed.
func NewScreen(terminal io.Reader) *Screen {
	s := new(Screen)
	go func() { _, _ = io.Copy(s, terminal) }()
	return s
}

func (s *Screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.text += string(p)
	return len(p), nil
}

// Await waits for a text, and forgets all up to its end. A shell that complains
// of having no job control fails the test.
func (s *Screen) Await(t *testing.T, want string) {
	t.Helper()
	defer func() {
		s.mu.Lock()
		if t.Failed() {
			t.Logf("the screen has %q", s.text)
		}
		s.mu.Unlock()
	}()
	Eventually(t, "the screen shows "+want, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		before, after, found := strings.Cut(s.text, want)
		if found {
			s.text = after
			if strings.Contains(before, "job control") {
				t.Errorf("the shell said %q", before)
			}
		}
		return found
	})
}
