package sandbox

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	_ "embed" // for the scripts
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/deepmount/deepmount/internal/format"
)

var (
	//go:embed scripts/frame.sh
	frameScript string
	//go:embed scripts/files.sh
	filesScript string
	//go:embed scripts/job.sh
	jobScript string
)

// maxAnswer limits an answer once it is unpacked.
const maxAnswer = 256 << 20

// script is one call to the sandbox's shell.
type script struct {
	library string // the functions that body calls
	body    []byte
	// change is not zero for a script that must take effect at most once.
	change uint64
}

// add appends a command. Its arguments are data, whatever bytes but NUL they hold.
func (s *script) add(command string, args ...string) {
	s.body = appendCommand(s.body, command, args...)
}

func appendCommand(text []byte, command string, args ...string) []byte {
	text = append(text, command...)
	for _, arg := range args {
		text = append(append(text, ' '), format.ShellWord(arg)...)
	}
	return append(text, '\n')
}

// printfFormat returns a format with which printf prints data.
func printfFormat(data []byte) string {
	format := make([]byte, 0, len(data)+len(data)/16)
	for i, c := range data {
		if c == 0 || c == '%' || c == '\\' || c == '-' && i == 0 {
			format = append(format, '\\', '0'+c>>6, '0'+c>>3&7, '0'+c&7)
		} else {
			format = append(format, c)
		}
	}
	return string(format)
}

// text returns the whole program, and the mark that frames its answer. The program
// first deletes the trash. Nothing in it runs unless all of it has arrived.
func (s *script) text(scratch string, trash []string) (program []byte, mark string) {
	mark = rand.Text()
	program = fmt.Appendf(nil, "{\nmark=%s scratch=%s\n", mark, format.ShellWord(scratch))
	for line := range strings.Lines(frameScript + s.library) {
		if !strings.HasPrefix(line, "#") {
			program = append(program, line...)
		}
	}
	if len(trash) > 0 {
		program = appendCommand(program, "rm 2>/dev/null -rf", trash...)
	}
	program = fmt.Appendf(program, "main() {\n:\n%s}\n", s.body)
	if s.change != 0 {
		return fmt.Appendf(program, "answer_once %d\n}\n", s.change), mark
	}
	return append(program, "answer\n}\n"...), mark
}

// unframe returns the sections of an answer, each of which "sep" has ended.
func unframe(output []byte, mark string) ([][]byte, error) {
	_, rest, _ := bytes.Cut(output, []byte("<"+mark))
	encoded, noise, whole := bytes.Cut(rest, []byte(">"+mark))
	if !whole && len(rest) == 0 && len(output) > 0 {
		return nil, fmt.Errorf("the sandbox's shell answered %.300q", bytes.TrimSpace(output))
	}
	cut := errors.New("the sandbox's answer was cut")
	data, err := base64.StdEncoding.AppendDecode(nil, encoded)
	if !whole || err != nil {
		return nil, cut
	}
	if unpacked, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
		data, err = io.ReadAll(io.LimitReader(unpacked, maxAnswer))
		if err != nil {
			return nil, cut
		}
	}
	data, whole = bytes.CutSuffix(data, []byte("\x00"+mark+"."))
	if !whole {
		return nil, fmt.Errorf("%w: %.300q", cut, bytes.TrimSpace(noise))
	}
	sections := bytes.Split(data, []byte("\x00"+mark+"\x00"))
	return sections[:len(sections)-1], nil
}
