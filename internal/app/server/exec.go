package server

import "github.com/deepmount/deepmount/internal/app/execapi"

func (s *Server) addExecRoutes() {
	box := s.workspace.Tools()
	s.handle(execapi.Route, execapi.Handler(box, box.ExecuteTimeout()))
}
