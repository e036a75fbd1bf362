package cli

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/app/inspector"
	"github.com/deepmount/deepmount/internal/host/project"
)

func uiCommand() command {
	return command{
		name: "ui", summary: "Review, undo, apply and merge in a web browser",
		about: `It prints an address and serves it until interrupted. The page has the workspace
and its forks, and all of a daemon's threads unless -C names one. Whoever has
the address can read and change all that, so keep it to yourself.`,
		examples: "deepmount ui\ndeepmount ui --port 8123    # then: ssh -L 8123:127.0.0.1:8123 HOST\ndeepmount ui -C https://files.example.com:7070/t1 --token-file token",
		setup: func(flags *pflag.FlagSet) runFunc {
			port := flags.Uint16("port", 0, "listen on this `PORT` of 127.0.0.1 (default: any free one)")
			at, asJSON := addPlaceFlags(flags), addJSONFlag(flags)
			at.addForkFlag(flags)
			return func(ctx context.Context, e *env, _ []string) error {
				c, err := at.workspace()
				if err == nil {
					err = checkInspectable(ctx, c)
				}
				if err != nil {
					return err
				}
				listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", *port))
				if err != nil {
					return fmt.Errorf("%w: choose another --port", err)
				}
				page := inspector.New(c, runsBeside(c, at.fork))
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

// checkInspectable fails unless there is a history, or threads to choose from.
func checkInspectable(ctx context.Context, c *api.Client) error {
	status, err := fetchStatus(ctx, c)
	if err != nil || status.Threads != nil {
		return err
	}
	return c.Call(ctx, http.MethodGet, "/v1/history/steps?limit=1", nil, nil)
}

// projectRuns joins each run's daemon when the page asks for it, and again when a
// run has ended, which takes the daemon with it.
type projectRuns struct {
	dir, first string

	mu     sync.Mutex // also guards reviewDaemons
	joined map[string]*api.Client
}

// runsBeside returns the runs of the project that c is a run of, or nil.
func runsBeside(c *api.Client, fork string) inspector.Runs {
	if !c.IsRun {
		return nil
	}
	return &projectRuns{dir: c.Mountpoint, first: fork, joined: map[string]*api.Client{fork: c}}
}

func (r *projectRuns) First() string { return r.first }

func (r *projectRuns) Names() []string {
	p, err := project.Find(r.dir)
	if err != nil {
		return []string{r.first}
	}
	if _, found := p.Latest(""); found {
		return append([]string{""}, p.Forks()...)
	}
	return p.Forks()
}

func (r *projectRuns) Open(name string) (*api.Client, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.joined[name]; c != nil && answers(c.Socket) {
		return c, nil
	}
	p, found := findProject(r.dir)
	if !found {
		return nil, fmt.Errorf("%s has no such run", r.dir)
	}
	c, err := findRun(p, name)
	if err != nil {
		return nil, err
	}
	r.joined[name] = c
	return c, nil
}

func answers(socket string) bool {
	conn, err := net.Dial("unix", socket)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}
