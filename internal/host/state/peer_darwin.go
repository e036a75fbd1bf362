package state

import "net"

func peer(*net.UnixConn) uint32 { return 0 }
