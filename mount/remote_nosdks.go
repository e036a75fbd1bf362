//go:build nosdks

package mount

import (
	"errors"

	"github.com/deepmount/deepmount/backends/sandbox"
)

var errNoSDKs = errors.New("this deepmount was built without the vendors' SDKs: build it without -tags nosdks")

func newModal() (sandbox.Provider, error)     { return nil, errNoSDKs }
func newAgentCore() (sandbox.Provider, error) { return nil, errNoSDKs }
