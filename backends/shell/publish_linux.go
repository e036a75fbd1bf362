package shell

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/deepmount/deepmount/internal/host/proxy"
)

// publish takes all of the ports on the host's loopback, or none.
func (k *kept) publish(ports []int) error {
	ctx, stop := context.WithCancel(context.Background())
	k.unpublish = stop
	for _, port := range slices.Compact(slices.Sorted(slices.Values(ports))) {
		listener, err := k.listen(port)
		if err != nil {
			stop()
			k.publishing.Wait()
			return fmt.Errorf("cannot publish port %d: %w; give another to --exec-publish", port, err)
		}
		k.publishing.Go(func() {
			proxy.Forward(ctx, listener, func() (net.Conn, error) {
				in := k.latest.Load()
				if in == nil {
					return nil, errors.New("no command has run yet")
				}
				return in.connect(ctx, port)
			})
		})
	}
	return nil
}

func (k *kept) listen(port int) (net.Listener, error) {
	address := "127.0.0.1:" + strconv.Itoa(port)
	if len(k.hosts) > 0 && (address == httpProxy || address == socksProxy) {
		return nil, errors.New("the sandbox has its proxy there")
	}
	return net.Listen("tcp", address)
}
