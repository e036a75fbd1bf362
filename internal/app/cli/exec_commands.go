package cli

import (
	"encoding"
	"errors"
	"slices"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/backends/policy"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/mount"
)

func execCommands() []command { return []command{execCommand(), jobsCommand()} }

func addExecFlags(flags *pflag.FlagSet, c *mount.Config) {
	e := &c.Exec
	flags.StringVar(&e.Mode, "exec", e.Mode, "grant execute; `MODE` is sandbox, shell (no isolation), or a remote sandbox's prefix")
	textFlag(flags, &e.Timeout, "exec-timeout", "end a command after `DURATION`, unless the call gives a timeout (default 2m)")
	textFlag(flags, &e.MaxOutput, "exec-max-output", "return at most `SIZE` of a command's output (default 100000)")
	flags.StringVar(&e.Shell, "exec-shell", e.Shell, "run commands in the shell at `PATH`, such as /bin/sh (default bash, where there is one)")
	listFlag(flags, &e.Env, "exec-env", "give commands the variable `NAME[=VALUE]` (repeatable)")
	listFlag(flags, &e.Paths, "exec-path", "show the host's `PATH` in the sandbox, read-only (repeatable)")
	flags.BoolVar(&e.Network, "exec-network", e.Network, "give the sandbox the host's network")
	listFlag(flags, &e.AllowHosts, "exec-allow-host", "let the sandbox reach `HOST[:PORT]`, such as pypi.org or *.example.com:443, and no unlisted one (repeatable)")
	textFlag(flags, &e.MaxMemory, "exec-max-memory", "limit a sandboxed command to `SIZE` of memory")
	flags.IntVar(&e.MaxProcesses, "exec-max-processes", e.MaxProcesses, "limit a sandboxed command to `N` processes and threads")
	flags.BoolVar(&e.Keep, "exec-keep", e.Keep, "keep one sandbox across commands, so that a server started by one answers the next")
	wordFlag(flags, "exec-publish", "open the kept sandbox's `PORT`, such as 8000, on this machine's loopback (repeatable)", func(text string) error {
		port, err := strconv.Atoi(text)
		if err != nil {
			return errors.New("give one port's number, such as 8000, which is the same inside and outside")
		}
		e.Publish = append(e.Publish, port)
		return nil
	})
	listFlag(flags, &e.Copy, "exec-copy", "copy the route at `PREFIX` into the remote sandbox (repeatable)")
}

// addPolicyFlags keeps the rules in the order of the command line, ahead of the file's.
func addPolicyFlags(flags *pflag.FlagSet, c *mount.Config) {
	p, given := &c.Policy, 0
	for _, rule := range [][2]string{
		{"allow", "allow `OPS:GLOB`, such as read,write:/dir/**; the first rule that matches decides"},
		{"deny", "deny `OPS:GLOB`, and all below it"},
		{"ask", "deny `OPS:GLOB`, unless a person approves the agent's tool call"},
	} {
		verb, usage := rule[0], rule[1]
		flags.Func(verb, usage+" (repeatable)", func(text string) error {
			text, err := spec.CleanGlob(text)
			if err != nil {
				return err
			}
			_, err = policy.ParseRule(verb == "allow", text)
			p.Rules = slices.Insert(p.Rules, given, verb+" "+text)
			given++
			return err
		})
	}
	wordFlag(flags, "default-policy", "the `POLICY` where no rule matches: allow (the default) or deny", func(text string) error {
		p.Default = text
		if text != "allow" && text != "deny" {
			return errors.New("use allow or deny")
		}
		return nil
	})
}

func textFlag(flags *pflag.FlagSet, value encoding.TextUnmarshaler, name, usage string) {
	flags.Func(name, usage, func(text string) error { return value.UnmarshalText([]byte(text)) })
}

// listFlag adds to what the config file has put in the list.
func listFlag(flags *pflag.FlagSet, list *[]string, name, usage string) {
	flags.Func(name, usage, func(text string) error {
		*list = append(*list, text)
		return nil
	})
}
