package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format/spec"
)

const tokenVariable = "DEEPMOUNT_TOKEN" //nolint:gosec // A name, not a token.

// place is where a command looks for its workspace.
type place struct {
	dir       string // or URL
	tokenFile string
	fork      string
}

// addWorkspaceFlag declares -C, and returns a function that finds the workspace.
func addWorkspaceFlag(flags *pflag.FlagSet) func() (*api.Client, error) {
	p := addPlaceFlags(flags)
	p.addForkFlag(flags)
	return p.workspace
}

func (p *place) addForkFlag(flags *pflag.FlagSet) {
	flags.Func("fork", "work on the fork called `NAME`", func(name string) error {
		if name == "" { // an unset shell variable must not stand for the parent
			return errors.New("the name is empty")
		}
		p.fork = name
		return nil
	})
}

func addPlaceFlags(flags *pflag.FlagSet) *place {
	p := new(place)
	flags.StringVarP(&p.dir, "workspace", "C", "", "the workspace at `DIR`, DIR/THREAD or a URL (default: the one you are in, else the only one)")
	flags.StringVar(&p.tokenFile, "token-file", "", "for a URL, send the first token in `FILE` (default: $"+tokenVariable+")")
	return p
}

var hostAndPort = regexp.MustCompile(`^[^/]+:\d+(/|$)`)

func isURL(text string) bool { return strings.Contains(text, "://") }

// workspace returns the workspace there, which may be a thread's or a fork's.
func (p *place) workspace() (*api.Client, error) {
	if project, ok := findProject(p.dir); ok {
		return findRun(project, p.fork)
	}
	c, err := p.daemon()
	if errors.Is(err, api.ErrNotRunning) && p.fork != "" {
		return nil, fmt.Errorf("%w\nFor separate work on a project, there is `deepmount run --fork %s`", err, p.fork)
	} else if err != nil {
		return nil, err
	}
	if err := c.EnterThread(context.Background()); err != nil {
		return nil, err
	}
	return c, c.EnterForks(context.Background(), p.fork)
}

// daemon returns the daemon there, whichever thread that is in.
func (p *place) daemon() (*api.Client, error) {
	if isURL(p.dir) {
		return p.connect()
	}
	if p.tokenFile != "" {
		return nil, usagef("--token-file is for a daemon at a URL: add -C https://HOST:PORT, or drop it")
	}
	c, err := api.Find(p.dir)
	if !errors.Is(err, api.ErrNotRunning) {
		return c, err
	}
	cleaned, stray := pathCleaner(".")(p.dir)
	switch {
	case stray != nil:
		return nil, usagef("-C: %w", stray)
	case hostAndPort.MatchString(cleaned):
		return nil, fmt.Errorf("%w\nFor a daemon on the network, write -C https://%s", err, cleaned)
	case cleaned == p.dir || cleaned == "":
		return nil, err
	}
	return api.Find(cleaned)
}

func (p *place) connect() (*api.Client, error) {
	token := spec.Trim(os.Getenv(tokenVariable))
	if p.tokenFile != "" {
		file, err := pathCleaner(".")(p.tokenFile)
		if err != nil {
			return nil, usagef("--token-file: %w", err)
		}
		token, err = api.ReadToken(file)
		if err != nil {
			return nil, err
		}
	}
	if token == "" {
		return nil, usagef("a daemon at a URL needs a token: give --token-file FILE, or set %s", tokenVariable)
	}
	c, err := api.Connect(spec.Trim(p.dir), token)
	if err != nil {
		return nil, usageError{err}
	}
	return c, nil
}
