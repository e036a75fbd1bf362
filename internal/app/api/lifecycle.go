package api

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

func (s *Server) lifecycleRoutes() []route {
	return []route{
		{pattern: "GET /v1/status", serve: s.status, ofDaemon: true},
		{pattern: "POST /v1/unmount", serve: s.unmount, ofDaemon: true, socketOnly: true},
		{pattern: "GET /metrics", serve: s.metrics, ofDaemon: true},
		{pattern: "GET /v1/openapi.json", serve: func(*call) (any, error) { return describe() }, ofDaemon: true},
	}
}

// unmount answers 409 if the workspace runs on, and 500 if it ended badly.
func (s *Server) unmount(c *call) (any, error) {
	var request UnmountRequest
	if err := c.readJSON(&request); err != nil {
		return nil, err
	}
	if request.Force {
		_ = s.daemon.Close() // Unmount repeats its result
	}
	discarded, err := s.daemon.Unmount()
	select {
	case <-s.daemon.Done():
		s.withdraw()
	default:
		return nil, refusef(http.StatusConflict, "", "%v", err)
	}
	if err != nil {
		return nil, refusef(http.StatusInternalServerError, "", "%v", err)
	}
	return UnmountResult{s.Status().Mountpoint, append([]mount.Discarded{}, discarded...)}, nil
}
