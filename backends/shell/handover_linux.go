package shell

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// The daemon cannot enter a sandbox, so descriptors cross its wall over Unix sockets.

// sendDescriptors is the sandbox's side of [receiveFiles].
func sendDescriptors(socket int, fds ...int) error {
	return unix.Sendmsg(socket, []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
}

// receiveFiles reads one message, and returns the files that came with it: one at least.
func receiveFiles(from *net.UnixConn, message []byte) (files []*os.File, err error) {
	const most = orderFD + 1
	oob := make([]byte, unix.CmsgSpace(unix.SizeofUcred)+unix.CmsgSpace(most*4))
	_, size, _, _, err := from.ReadMsgUnix(message, oob)
	if err != nil {
		return nil, err
	}
	parts, _ := unix.ParseSocketControlMessage(oob[:size]) // Without them, there are no files.
	for _, part := range parts {
		fds, _ := unix.ParseUnixRights(&part) // The other holds credentials.
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "received"))
		}
	}
	if len(files) == 0 {
		return nil, errors.New("no descriptor arrived")
	}
	return files, nil
}

func closeFiles(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
