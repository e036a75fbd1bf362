package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/wholefile"
)

// outcome is what one operation of files.sh answered.
type outcome struct {
	data       []byte
	complaints string
}

// operations is a script of file operations.
type operations struct {
	script
	count int
}

func newOperations() *operations { return &operations{script: script{library: filesScript}} }

// try adds an operation that prints data, and act one that does not.
func (o *operations) try(name string, args ...string) { o.count++; o.add("try "+name, args...) }
func (o *operations) act(name string, args ...string) { o.count++; o.add("act "+name, args...) }

// run returns the outcome of each operation. The sender is box.ask or box.change.
func (o *operations) run(ctx context.Context, sender func(context.Context, *script) ([][]byte, error)) ([]outcome, error) {
	sections, err := sender(ctx, &o.script)
	if err != nil {
		return nil, err
	}
	if len(sections) != 2*o.count {
		return nil, fmt.Errorf("the sandbox answered %d of %d operations", len(sections)/2, o.count)
	}
	outcomes := make([]outcome, o.count)
	for i := range outcomes {
		outcomes[i] = outcome{sections[2*i], string(sections[2*i+1])}
	}
	return outcomes, nil
}

// complaintEndings has the ways in which the utilities and shells word an errno.
var complaintEndings = [...]struct {
	text  string
	errno syscall.Errno
}{
	{"No such file or directory", syscall.ENOENT},
	{"Permission denied", syscall.EACCES},
	{"Operation not permitted", syscall.EPERM},
	{"Not a directory", syscall.ENOTDIR},
	{"Is a directory", syscall.EISDIR},
	{"is a directory", syscall.EISDIR},
	{"with non-directory", syscall.EISDIR},
	{"Directory not empty", syscall.ENOTEMPTY},
	{"File exists", syscall.EEXIST},
	{"No space left on device", syscall.ENOSPC},
	{"uota exceeded", syscall.EDQUOT},
	{"Read-only file system", syscall.EROFS},
	{"ame too long", syscall.ENAMETOOLONG},
	{"File too large", syscall.EFBIG},
	{"busy", syscall.EBUSY},
	{"symbolic links", syscall.ELOOP},
}

func errnoOf(complaint string) syscall.Errno {
	for _, ending := range complaintEndings {
		if strings.HasSuffix(strings.TrimSpace(complaint), ending.text) {
			return ending.errno
		}
	}
	return syscall.EIO
}

func (o outcome) err() error {
	if o.complaints == "" {
		return nil
	}
	return backends.Errorf(errnoOf(o.complaints), "in the sandbox: %.500s", strings.TrimSpace(o.complaints))
}

// walkErr is err for an operation on many paths, of which some may have vanished
// meanwhile or be out of the user's reach.
func (o outcome) walkErr() error {
	for line := range strings.Lines(o.complaints) {
		if errno := errnoOf(line); errno != syscall.ENOENT && errno != syscall.ENOTDIR && errno != syscall.EACCES {
			return outcome{complaints: line}.err()
		}
	}
	return nil
}

var errUnreadable = errors.New("the sandbox's stat printed something unexpected")

// cutEntry reads the record of stat at the start of data. The entry has the path
// as it was printed, and a version that starts with the inode number and a space.
func cutEntry(data []byte) (e wholefile.Entry, rest []byte, err error) {
	record, rest, whole := bytes.Cut(data, []byte("//\n"))
	// Mode, size, inode, then date, time and zone of mtime and of ctime, then the path.
	fields := strings.SplitN(string(record), " ", 10)
	if !whole || len(fields) != 10 {
		return e, nil, errUnreadable
	}
	mode, modeErr := strconv.ParseUint(fields[0], 16, 32)
	size, sizeErr := strconv.ParseInt(fields[1], 10, 64)
	if modeErr != nil || sizeErr != nil || size < 0 {
		return e, nil, errUnreadable
	}
	e = wholefile.Entry{Path: fields[9], Mode: backends.Mode(mode)}
	// A year that has not four digits is left as the zero time.
	e.Mtime, _ = time.Parse(timeLayout, fields[3]+" "+fields[4])
	if e.Mode.IsFile() {
		e.Size = size
	}
	if !e.Mode.IsDir() {
		e.Version = strings.Join([]string{fields[2], fields[1], fields[3], fields[4], fields[6], fields[7]}, " ")
	}
	return e, rest, nil
}

// parseEntries reads records of stat, mixed with those of links' targets.
func parseEntries(data []byte) ([]wholefile.Entry, error) {
	var entries []wholefile.Entry
	targets := map[string]string{}
	for len(data) > 0 {
		if data[0] == 'L' {
			fields := bytes.SplitN(data[1:], []byte{0}, 3)
			if len(fields) != 3 {
				return nil, errUnreadable
			}
			targets[string(fields[0])], data = string(fields[1]), fields[2]
			continue
		}
		e, rest, err := cutEntry(data)
		if err != nil {
			return nil, err
		}
		entries, data = append(entries, e), rest
	}
	whole := entries[:0]
	for _, e := range entries {
		// A link without a target was removed between the two looks at it.
		e.Target = targets[e.Path]
		if e.Mode.IsSymlink() == (e.Target != "") {
			whole = append(whole, e)
		}
	}
	return whole, nil
}
