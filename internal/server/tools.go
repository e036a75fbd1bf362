package server

func (s *Server) addToolRoutes() {}
