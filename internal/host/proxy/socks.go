package proxy

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// The numbers of SOCKS 5, from RFC 1928. Only CONNECT is served, without authentication.
const (
	socksVersion = 5

	methodNone, methodUnacceptable = 0, 0xFF
	commandConnect                 = 1
	typeIPv4, typeName, typeIPv6   = 1, 3, 4

	replySuccess, replyNotAllowed, replyUnreachable, replyRefused, replyBadCommand = 0, 2, 4, 5, 7
)

var errNotSOCKS = errors.New("not a SOCKS 5 request")

func (p *Proxy) serveSOCKSClient(ctx context.Context, client net.Conn) {
	defer client.Close()
	patience := time.AfterFunc(requestTime, func() { _ = client.Close() })
	command, target, err := readSOCKSRequest(client)
	patience.Stop()
	if err != nil {
		return
	}
	// The address in a reply is of no use to the client of a CONNECT.
	reply := func(code byte) { _, _ = client.Write([]byte{socksVersion, code, 0, typeIPv4, 0, 0, 0, 0, 0, 0}) }
	if command != commandConnect {
		reply(replyBadCommand)
		return
	}
	server, err := p.dial(ctx, target)
	_, refused := errors.AsType[*Refusal](err)
	switch {
	case refused:
		reply(replyNotAllowed)
	case errors.Is(err, syscall.ECONNREFUSED):
		reply(replyRefused)
	case err != nil:
		reply(replyUnreachable)
	default:
		defer server.Close()
		reply(replySuccess)
		tunnel(ctx, client, client, server)
	}
}

// readSOCKSRequest answers the greeting, and returns what follows it.
func readSOCKSRequest(client io.ReadWriter) (command byte, target string, err error) {
	// After a failure, read gives zeros, and err keeps the cause.
	read := func(size byte) []byte {
		data := make([]byte, size)
		if err == nil {
			_, err = io.ReadFull(client, data)
		}
		return data
	}
	greeting := read(2)
	if greeting[0] != socksVersion {
		return 0, "", errNotSOCKS
	}
	methods := read(greeting[1])
	if !slices.Contains(methods, methodNone) {
		_, _ = client.Write([]byte{socksVersion, methodUnacceptable})
		return 0, "", errNotSOCKS
	}
	_, _ = client.Write([]byte{socksVersion, methodNone}) // The next read meets a failure too.

	header := read(4)
	var host string
	switch header[3] {
	case typeIPv4:
		host = netip.AddrFrom4([4]byte(read(4))).String()
	case typeIPv6:
		host = netip.AddrFrom16([16]byte(read(16))).String()
	case typeName:
		length := read(1)[0]
		host = string(read(length))
	default:
		return 0, "", errNotSOCKS
	}
	port := binary.BigEndian.Uint16(read(2))
	return header[1], net.JoinHostPort(host, strconv.Itoa(int(port))), err
}
