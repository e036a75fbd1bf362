package tools

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// Code says for programs what went wrong.
type Code string

// The codes. The first four are those of Deep Agents' uploads and downloads.
const (
	CodeNotFound         Code = "file_not_found"
	CodePermissionDenied Code = "permission_denied"
	CodeIsDirectory      Code = "is_directory"
	CodeInvalidPath      Code = "invalid_path"
	CodeNotDirectory     Code = "not_a_directory"
	CodeInvalidArgument  Code = "invalid_argument"
	CodeExists           Code = "already_exists"
	CodeNoMatch          Code = "no_match"
	CodeMultipleMatches  Code = "multiple_matches"
	CodeStaleVersion     Code = "stale_version"
	CodeNotText          Code = "not_text"
	CodeTooLarge         Code = "too_large"
	CodeNoSpace          Code = "no_space"
	CodeBusy             Code = "busy"
	CodeUnsupported      Code = "unsupported"
	CodeCancelled        Code = "cancelled"
	CodeApprovalRequired Code = "approval_required"
	CodeIO               Code = "io_error"
)

// Error is a failed tool call. It wraps the backend's error, if there was one.
type Error struct {
	Code Code
	// Message names the cause and, where there is one, the fix.
	Message string
	cause   error
}

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return e.cause }

func fail(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")}
}

var errnoMeanings = map[syscall.Errno]Error{
	syscall.ENOENT:       {Code: CodeNotFound, Message: "not found; use ls or glob to see what exists"},
	syscall.ESTALE:       {Code: CodeNotFound, Message: "not found: it was deleted or replaced just now"},
	syscall.EACCES:       {Code: CodePermissionDenied, Message: "permission denied"},
	syscall.EPERM:        {Code: CodePermissionDenied, Message: "permission denied"},
	syscall.EROFS:        {Code: CodePermissionDenied, Message: "permission denied: this part of the workspace is read-only"},
	syscall.EISDIR:       {Code: CodeIsDirectory, Message: "is a directory; name a file in it (ls lists them)"},
	syscall.ENOTDIR:      {Code: CodeNotDirectory, Message: "not a directory"},
	syscall.EEXIST:       {Code: CodeExists, Message: "already exists"},
	syscall.ENOTEMPTY:    {Code: CodeExists, Message: "the directory is not empty"},
	syscall.EINVAL:       {Code: CodeInvalidPath, Message: "this route cannot hold that name"},
	syscall.EILSEQ:       {Code: CodeInvalidPath, Message: "this route cannot hold that name"},
	syscall.ENAMETOOLONG: {Code: CodeInvalidPath, Message: "the name is too long for this route"},
	syscall.EFBIG:        {Code: CodeTooLarge, Message: "the file would be larger than this route allows"},
	syscall.ENOSPC:       {Code: CodeNoSpace, Message: "no space is left on this route; delete files or write elsewhere"},
	syscall.EDQUOT:       {Code: CodeNoSpace, Message: "the disk quota is used up; delete files or write elsewhere"},
	syscall.EBUSY:        {Code: CodeBusy, Message: "it is, or holds, a route's own directory, which stays where it is"},
	syscall.ENOTSUP:      {Code: CodeUnsupported, Message: "this route does not support that"},
}

// explain words an error that came up at subject, a path in its text form.
func explain(err error, subject string) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	errno := backends.Errno(err)
	meaning, known := errnoMeanings[errno]
	switch {
	case errors.Is(err, context.Canceled):
		meaning = Error{Code: CodeCancelled, Message: "the call was cancelled"}
	case errors.Is(err, tree.ErrNeedsApproval):
		meaning = Error{Code: CodeApprovalRequired, Message: err.Error()}
	case !known:
		meaning = Error{Code: CodeIO, Message: err.Error()}
	case err.Error() == errno.Error() || errno == syscall.ENOENT:
	case strings.Contains(err.Error(), meaning.Message):
		meaning.Message = err.Error()
	default: // the backend has said more than the errno does
		meaning.Message += " (" + err.Error() + ")"
	}
	e := fail(meaning.Code, "%s: %s", subject, meaning.Message)
	e.cause = err
	return e
}

// failAs returns an error with its own words that still matches errno.
func failAs(errno syscall.Errno, format string, args ...any) *Error {
	e := fail(errnoMeanings[errno].Code, format, args...)
	e.cause = errno
	return e
}

// reword returns the error with more said about it.
func (e *Error) reword(format string, args ...any) *Error {
	return &Error{Code: e.Code, Message: e.Message + fmt.Sprintf(format, args...), cause: e.cause}
}

func hasCode(err error, codes ...Code) bool {
	if err == nil {
		return false
	}
	return slices.Contains(codes, explain(err, "").Code)
}
