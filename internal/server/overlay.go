package server

func (s *Server) addOverlayRoutes() {}
