//go:build !nosdks

package mount

import (
	"github.com/deepmount/deepmount/backends/sandbox"
	"github.com/deepmount/deepmount/backends/sandbox/agentcore"
	"github.com/deepmount/deepmount/backends/sandbox/modal"
)

func newModal() (sandbox.Provider, error)     { return modal.New() }
func newAgentCore() (sandbox.Provider, error) { return agentcore.New() }
