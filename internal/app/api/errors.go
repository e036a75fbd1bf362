package api

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/mount"
	"github.com/deepmount/deepmount/tools"
)

// Error is an answer with a status of 400 or more.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"error"`
	Code    string `json:"code,omitempty"`
}

// The codes that the API has beside the tools'.
const (
	codeThreadRequired = "thread_required"
	codeThreadNotFound = "thread_not_found"
	codeNotPerThread   = "not_per_thread"
	codeUnauthorized   = "unauthorized"
	codeForbidden      = "forbidden"
	codeTimeout        = "timeout"
)

var workspaceErrors = []struct {
	err    error
	status int
	code   string
}{
	{mount.ErrThreadUnavailable, http.StatusServiceUnavailable, "thread_unavailable"},
	{mount.ErrThreadRequired, http.StatusBadRequest, codeThreadRequired},
	{mount.ErrInvalidThread, http.StatusBadRequest, "invalid_thread"},
	{mount.ErrLabelRequired, http.StatusBadRequest, "label_required"},
	{mount.ErrLabelsDiffer, http.StatusConflict, "labels_differ"},
	{mount.ErrThreadNotFound, http.StatusNotFound, codeThreadNotFound},
	{mount.ErrForkNotFound, http.StatusNotFound, "fork_not_found"},
}

func (e *Error) Error() string { return e.Message }

func refusef(status int, code, format string, args ...any) *Error {
	return &Error{status, fmt.Sprintf(format, args...), code}
}

func invalid(format string, args ...any) error {
	return refusef(http.StatusBadRequest, "", format, args...)
}

// badArgument is [invalid] for the routes whose errors have codes.
func badArgument(format string, args ...any) error {
	return &tools.Error{Code: tools.CodeInvalidArgument, Message: fmt.Sprintf(format, args...)}
}

var statusByCode = map[tools.Code]int{
	tools.CodeNotFound:         http.StatusNotFound,
	tools.CodePermissionDenied: http.StatusForbidden,
	tools.CodeApprovalRequired: http.StatusForbidden,
	tools.CodeIsDirectory:      http.StatusBadRequest,
	tools.CodeInvalidPath:      http.StatusBadRequest,
	tools.CodeInvalidArgument:  http.StatusBadRequest,
	tools.CodeStaleVersion:     http.StatusConflict,
	tools.CodeBusy:             http.StatusConflict,
	tools.CodeTooLarge:         http.StatusRequestEntityTooLarge,
	tools.CodeNoSpace:          http.StatusInsufficientStorage,
}

var statusByErrno = map[syscall.Errno]int{
	syscall.EINVAL: http.StatusBadRequest, syscall.EISDIR: http.StatusBadRequest,
	syscall.ENOTDIR: http.StatusBadRequest, syscall.ENAMETOOLONG: http.StatusBadRequest,
	syscall.EACCES: http.StatusForbidden, syscall.ENOENT: http.StatusNotFound,
	syscall.EEXIST: http.StatusConflict, syscall.EBUSY: http.StatusConflict,
	syscall.ENOSPC: http.StatusInsufficientStorage, syscall.ENOTCONN: http.StatusServiceUnavailable,
}

// refusalOf turns any route's error into its answer.
func refusalOf(err error) *Error {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal
	}
	for _, known := range workspaceErrors {
		if errors.Is(err, known.err) {
			return &Error{known.status, err.Error(), known.code}
		}
	}
	if failure, ok := errors.AsType[*tools.Error](err); ok {
		return &Error{cmp.Or(statusByCode[failure.Code], http.StatusInternalServerError), failure.Message, string(failure.Code)}
	}
	otherwise := http.StatusInternalServerError
	if errors.Is(err, history.ErrLost) {
		otherwise = http.StatusGone
	}
	return &Error{Status: cmp.Or(statusByErrno[backends.Errno(err)], otherwise), Message: err.Error()}
}

// HasStatus reports whether err is the API's answer with that status.
func HasStatus(err error, status int) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Status == status
}
