package server

import "github.com/deepmount/deepmount/internal/app/toolapi"

func (s *Server) addToolRoutes() {
	for pattern, handler := range toolapi.Handlers(s.workspace.Tools()) {
		s.handle(pattern, handler)
	}
	s.handle("GET /v1/openapi.json", serveDescription)
}
