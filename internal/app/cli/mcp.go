package cli

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/mcp"
)

func mcpCommand() command {
	return command{
		name:     "mcp",
		summary:  "Offer a running workspace's tools to an MCP client, over stdio",
		about:    "Mount or serve the workspace first, and give the client this configuration:\n\n  " + mcpSnippet,
		examples: "deepmount mcp -C workspace\ndeepmount mcp -C workspace --history\ndeepmount mcp -C https://files.example.com:7070/t1 --token-file token",
		setup: func(flags *pflag.FlagSet) runFunc {
			find := addWorkspaceFlag(flags)
			withHistory := flags.Bool("history", false, "add log, diff, checkpoint, undo, fork and merge, so that the agent can try things and take them back")
			return func(ctx context.Context, e *env, _ []string) error {
				c, err := find()
				if err != nil {
					return err
				}
				status, err := fetchStatus(ctx, c)
				if err != nil {
					return err
				}
				if status.Threads != nil && status.Thread == "" {
					return c.NeedsThread()
				}
				return mcp.Serve(ctx, c, *withHistory, e.stdin, e.stdout)
			}
		},
	}
}

const mcpSnippet = `{"mcpServers": {"deepmount": {"command": "deepmount", "args": ["mcp", "-C", "/absolute/path/to/workspace"]}}}`
