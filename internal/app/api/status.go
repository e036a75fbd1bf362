package api

import "github.com/deepmount/deepmount/mount"

// Status is the answer of GET /v1/status.
type Status struct {
	mount.Status
	// URL is where the daemon serves the API over TCP, if it does.
	URL string `json:"url,omitempty"`
}

// Status returns the daemon's status.
func (s *Server) Status() Status {
	status := s.withAddresses(s.daemon.Status())
	if s.port != nil {
		status.Warnings = append(status.Warnings, s.port.problems()...)
	}
	return status
}

func (s *Server) withAddresses(of mount.Status) Status {
	status := Status{Status: of}
	status.Socket = s.socket
	if s.port != nil {
		status.URL = s.port.url
	}
	return status
}

// statusFor returns the status of the thread or fork that a call names, or else the
// daemon's. Asking makes no thread.
func (s *Server) statusFor(c *call) (Status, error) {
	namesThread := s.host != nil && c.request.Header.Get(threadHeader) != ""
	if !namesThread && c.request.Header[forkHeader] == nil {
		return s.Status(), nil
	}
	if s.host != nil {
		if _, err := s.findThread(c.grant, c.thread); err != nil {
			return Status{}, err
		}
	}
	w, release, err := s.open(c)
	if err != nil {
		return Status{}, err
	}
	defer release()
	return s.withAddresses(w.Status()), nil
}

func (s *Server) status(c *call) (any, error) {
	status, err := s.statusFor(c)
	if err != nil || !c.grant.limited() {
		return status, err
	}
	return s.limitStatus(status.Status, c.grant), nil
}

// limitStatus is what a limited token learns: nothing of other threads, nor of
// where the stores are. It names the fields to keep, so that a new one is left out.
func (s *Server) limitStatus(full mount.Status, g grant) Status {
	status := mount.Status{Mountpoint: full.Mountpoint, Version: full.Version, Started: full.Started, Mounted: full.Mounted, Exec: full.Exec, Fork: full.Fork}
	ofThread := full.Threads == nil
	if ofThread {
		status.Thread, status.Warnings = full.Thread, full.Warnings
	} else {
		status.Thread, status.Threads = g.thread, &mount.ThreadsStatus{Count: len(s.threadsWithin(g)), Labels: full.Threads.Labels}
	}
	for _, r := range full.Routes {
		kept := mount.RouteStatus{Match: r.Match, Backend: r.Backend, Persistent: r.Persistent, ReadOnly: r.ReadOnly, Shared: r.Shared, Calls: map[string]mount.Calls{}}
		if ofThread {
			kept.Calls = r.Calls
		}
		if ofThread && !r.Shared {
			kept.Usage, kept.Error, kept.PendingFiles, kept.PendingBytes = r.Usage, r.Error, r.PendingFiles, r.PendingBytes
		}
		status.Routes = append(status.Routes, kept)
	}
	return Status{Status: status}
}
