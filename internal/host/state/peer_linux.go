package state

import (
	"net"

	"golang.org/x/sys/unix"
)

// peer returns the id of the process at a connection's other end, or 0.
func peer(conn *net.UnixConn) (pid uint32) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = uint32(cred.Pid)
			}
		})
	}
	return pid
}
