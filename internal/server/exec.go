package server

func (s *Server) addExecRoutes() {}
