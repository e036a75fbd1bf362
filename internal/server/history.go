package server

func (s *Server) addHistoryRoutes() {}
