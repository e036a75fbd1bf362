package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"unsafe"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/state"
)

const aboutRoutes = `A route is MATCH=SPEC. MATCH is a prefix (/results/) or a glob rule (**/*.log,
**/node_modules/). Rules are tried first, in order; then the longest prefix.

  memory[?max-size=1G]              RAM; gone at unmount
  disk:DIR                          ordinary files
  bolt:FILE[?max-size=10G]          one bbolt file
  overlay:DIR[?upper=FILE&touch]    reads DIR and leaves it untouched until apply
  postgres://...?namespace=a.b      a LangGraph Store's own table
  langgraph:URL?namespace=a.b       a LangGraph Store, over its server's API
  modal: daytona: deno: e2b: langsmith: agentcore:     a remote sandbox

Every SPEC takes the option ro. With no routes, / and /tmp/ are in memory and
/results/ is kept. With routes, there are only those, and / in memory unless named.`

func mountCommand() command {
	return command{
		name: "mount", args: "DIR", maxArgs: 1,
		summary: "Mount a workspace, and return once it is usable", about: aboutRoutes,
		examples: `deepmount mount workspace
deepmount mount workspace -r /results/=disk:./out -r '**/node_modules/=memory'
deepmount mount workspace --exec sandbox --deny 'read,write:/secrets/**'
deepmount mount workspace --per-thread -r '/=bolt:threads/{thread}.db' -r '/memories/=bolt:users/{user}.db'
deepmount mount workspace --listen :7070 --token-file tokens --tls-cert cert.pem --tls-key key.pem
deepmount mount workspace -c deepmount.toml --foreground`,
		setup: setupStart,
	}
}

func serveCommand() command {
	return command{
		name: "serve", args: "DIR", maxArgs: 1,
		summary:  "Run a workspace for the tools alone, with no FUSE",
		about:    "DIR only names the workspace. `deepmount unmount DIR` ends it.\n\n" + aboutRoutes,
		examples: "deepmount serve workspace -r /results/=disk:./out\ndeepmount -C workspace ls /\ndeepmount serve workspace --per-thread --listen 127.0.0.1:7070 --token-file tokens",
		setup:    setupStart,
	}
}

func setupStart(flags *pflag.FlagSet) runFunc {
	given := new(settings)
	given.addFlags(flags)
	return func(ctx context.Context, e *env, _ []string) error {
		l, err := newLaunch(e, given.configFile)
		if err != nil {
			return err
		}
		l.Argv = hideSecrets(l.Argv)
		s, err := l.settings()
		if err != nil {
			return err
		}
		announce := func(status api.Status) error {
			if status.Mounted && status.Mountpoint == l.Cwd {
				fmt.Fprintln(e.stderr, `warning: your shell is still in the directory that the mount covers: enter the workspace with cd "$PWD"`)
			}
			return printStarted(e, status, s.JSON)
		}
		if s.Foreground {
			return runWorkspace(ctx, l, s, announce)
		}
		status, err := startDaemon(l)
		if err != nil {
			return err
		}
		return announce(status)
	}
}

func newLaunch(e *env, configFile string) (launch, error) {
	l := launch{Argv: e.argv}
	var err error
	l.Cwd, err = state.Canonical(".")
	if err != nil {
		return l, err
	}
	configFile, err = pathCleaner(l.Cwd)(configFile)
	if err != nil {
		return l, usagef("--config: %w", err)
	}
	const limit = 1 << 20
	source := e.stdin
	switch configFile {
	case "":
		return l, nil
	case "-":
	default:
		file, err := os.Open(configFile)
		if err != nil {
			return l, fmt.Errorf("cannot read the config file: %w", err)
		}
		defer file.Close()
		source = file
	}
	l.ConfigText, err = io.ReadAll(io.LimitReader(source, limit+1))
	if err != nil {
		return l, fmt.Errorf("cannot read the config file: %w", err)
	}
	if len(l.ConfigText) > limit {
		return l, fmt.Errorf("%s is over 1 MiB, so it is not a config file: check the path", configFile)
	}
	return l, nil
}

// hideSecrets blanks the passwords and keys in this process's command line, which
// every user can read. It returns a copy of args, whose own text is that memory.
func hideSecrets(args []string) (intact []string) {
	for _, arg := range args {
		intact = append(intact, strings.Clone(arg))
	}
	for _, arg := range os.Args {
		if redacted := spec.Redact(arg); redacted != arg {
			copy(unsafe.Slice(unsafe.StringData(arg), len(arg)), redacted+strings.Repeat(" ", len(arg))) //nolint:gosec // There is no other way to it.
		}
	}
	return intact
}

func printStarted(e *env, status api.Status, asJSON bool) error {
	if asJSON {
		return printJSON(e.stdout, status)
	}
	verb := "Mounted"
	if !status.Mounted {
		verb = "Serving the tools, with no mount, for"
	}
	fmt.Fprintln(e.stdout, verb, status.Mountpoint)
	printRoutes(e.stdout, status, false)
	printProblems(e.stderr, status)
	return nil
}
