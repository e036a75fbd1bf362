package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/process"
)

// withTerminal runs the command on a terminal of its own, so that it never
// holds the one that a person types into.
func (s *execSession) withTerminal(ctx context.Context, c backends.Command, start ExecRequest) (int, error) {
	master, tty, err := openTerminal()
	if err != nil {
		return 1, fmt.Errorf("cannot open a terminal: %w", err)
	}
	ctx, heir := process.OfferTerminal(ctx)
	defer func() { retireTerminal(master, heir()) }()
	resize := func(size TerminalSize) {
		if conn, err := master.SyscallConn(); err == nil {
			_ = conn.Control(func(fd uintptr) { // the old size stays if this fails
				_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
			})
		}
	}
	resize(*start.Terminal)
	s.reading.Go(func() { s.readInput(master, resize) })
	shown, screen := make(chan struct{}), c.Stdout
	go func() {
		defer close(shown)
		show(screen, master)
	}()

	c.Stdin, c.Stdout, c.Stderr = tty, tty, tty
	code, err := s.box.Run(ctx, c)
	_, _ = tty.Close(), master.SetReadDeadline(time.Now())
	<-shown
	return code, err
}

// retireTerminal closes a terminal: at once, or if its output has an heir, when nobody has it open.
func retireTerminal(master *os.File, heir io.Writer) {
	if heir == nil {
		_ = master.Close()
		return
	}
	_, _ = master.SetWriteDeadline(time.Now()), master.SetReadDeadline(time.Time{})
	go func() {
		defer master.Close()
		_, _ = io.Copy(heir, master) // its end is an EIO
	}()
}

// openTerminal returns a pair whose master has working deadlines.
func openTerminal() (master, tty *os.File, err error) {
	blocking, tty, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer blocking.Close()
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, nil, errors.Join(err, tty.Close())
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, nil, errors.Join(err, unix.Close(fd), tty.Close())
	}
	return os.NewFile(uintptr(fd), "terminal"), tty, nil
}

// show copies a terminal's output until nobody has it open or, once its deadline
// has been set, until it pauses: a background process may have kept it.
func show(to io.Writer, master *os.File) {
	buf := make([]byte, 32<<10)
	if _, err := io.CopyBuffer(to, struct{ io.Reader }{master}, buf); !errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	const moreThanBuffered = 32 // reads, of 4 KiB each if the terminal is full
	for range moreThanBuffered {
		_ = master.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
		n, err := master.Read(buf)
		if err != nil {
			return
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}
