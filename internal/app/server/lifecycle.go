package server

import (
	"net/http"

	"github.com/deepmount/deepmount/mount"
)

// UnmountRequest is the body of POST /v1/unmount.
type UnmountRequest struct {
	Force bool `json:"force"`
}

// UnmountResult is its answer.
type UnmountResult struct {
	Mountpoint string            `json:"mountpoint"`
	Discarded  []mount.Discarded `json:"discarded"`
}

func (s *Server) addLifecycleRoutes() {
	s.handle("GET /v1/status", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, s.Status()) })
	s.handle("POST /v1/unmount", s.unmount)
	s.handle("GET /metrics", s.metrics)
}

// unmount answers 409 if the workspace runs on, and 500 if it ended badly.
func (s *Server) unmount(w http.ResponseWriter, r *http.Request) {
	var request UnmountRequest
	if !readJSON(w, r, &request) {
		return
	}
	if request.Force {
		_ = s.workspace.Close() // Unmount repeats its result
	}
	discarded, err := s.workspace.Unmount()
	select {
	case <-s.workspace.Done():
		s.withdraw()
	default:
		writeError(w, http.StatusConflict, err)
		return
	}
	if err != nil {
		writeError(w, http.StatusInternalServerError, err)
		return
	}
	writeJSON(w, http.StatusOK, UnmountResult{s.Status().Mountpoint, append([]mount.Discarded{}, discarded...)})
}
