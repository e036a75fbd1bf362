package server

import (
	"errors"
	"net/http"
	"syscall"

	"github.com/deepmount/deepmount/backends/overlay"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/mount"
)

// ApplyRequest is the body of POST /v1/overlay/apply.
type ApplyRequest struct {
	Path string `json:"path"`
	mount.ApplyOptions
}

// ApplyResult is its answer.
type ApplyResult struct {
	mount.Applied
	// Refused is true if a change has a conflict, and so was not made.
	Refused bool `json:"refused"`
}

func (s *Server) addOverlayRoutes() {
	s.handle("GET /v1/overlay/diff", s.overlayDiff)
	s.handle("POST /v1/overlay/apply", s.overlayApply)
}

var errNoOverlayPath = errors.New(`"path" is missing: give the prefix of an overlay route`)

func (s *Server) overlayApply(w http.ResponseWriter, r *http.Request) {
	var request ApplyRequest
	if !readJSON(w, r, &request) {
		return
	}
	if request.Path == "" {
		writeError(w, http.StatusBadRequest, errNoOverlayPath)
		return
	}
	applied, err := s.workspace.Apply(r.Context(), format.UnescapePath(request.Path), request.ApplyOptions)
	for i := range applied.Changes {
		applied.Changes[i].Path = format.EscapePath(applied.Changes[i].Path)
	}
	if refused := errors.Is(err, overlay.ErrConflict); err == nil || refused {
		writeJSON(w, http.StatusOK, ApplyResult{applied, refused})
	} else {
		writeOverlayError(w, err)
	}
}

func (s *Server) overlayDiff(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if query.Get("path") == "" {
		writeError(w, http.StatusBadRequest, errNoOverlayPath)
		return
	}
	w.Header().Set("Content-Type", "text/x-diff")
	body := &watchedWriter{ResponseWriter: w}
	switch err := s.workspace.WritePending(r.Context(), body, format.UnescapePath(query.Get("path")), query.Get("binary") == "brief"); {
	case err == nil:
	case body.used:
		panic(http.ErrAbortHandler) // half a patch must not pass for a whole one
	default:
		writeOverlayError(w, err)
	}
}

type watchedWriter struct {
	http.ResponseWriter
	used bool
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	w.used = true
	return w.ResponseWriter.Write(p)
}

func writeOverlayError(w http.ResponseWriter, err error) {
	switch {
	case errors.Is(err, mount.ErrNotOverlay):
		writeJSON(w, http.StatusNotFound, map[string]string{"error": err.Error(), "code": "not_overlay"})
	case errors.Is(err, syscall.EINVAL), errors.Is(err, syscall.EROFS):
		writeError(w, http.StatusBadRequest, err)
	default:
		writeError(w, http.StatusInternalServerError, err)
	}
}
