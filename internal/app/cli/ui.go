package cli

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/inspector"
)

func uiCommand() command {
	return command{
		name: "ui", summary: "Inspect the history in a web browser",
		about: `It prints an address and serves it until interrupted. Whoever has the address can
read the workspace and undo steps, so keep it to yourself.`,
		examples: "deepmount ui\ndeepmount ui --port 8123    # then: ssh -L 8123:127.0.0.1:8123 HOST\ndeepmount ui -C https://files.example.com:7070/t1 --token-file token",
		setup: func(flags *pflag.FlagSet) runFunc {
			port := flags.Uint16("port", 0, "listen on this `PORT` of 127.0.0.1 (default: any free one)")
			find, asJSON := addWorkspaceFlag(flags), addJSONFlag(flags)
			return func(ctx context.Context, e *env, _ []string) error {
				c, err := find()
				if err == nil {
					err = c.Call(ctx, http.MethodGet, "/v1/history/steps?limit=1", nil, nil)
				}
				if err != nil {
					return err
				}
				listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", *port))
				if err != nil {
					return fmt.Errorf("%w: choose another --port", err)
				}
				page := inspector.New(c)
				if *asJSON {
					err = printJSON(e.stdout, map[string]string{"url": page.URL(listener)})
				} else {
					fmt.Fprintf(e.stderr, "Inspecting %s. Open this address; Ctrl-C stops.\n", c.Name)
					_, err = fmt.Fprintln(e.stdout, page.URL(listener))
				}
				if err != nil {
					return err
				}
				return (&http.Server{Handler: page, ReadHeaderTimeout: time.Minute}).Serve(listener)
			}
		},
	}
}
