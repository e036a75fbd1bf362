// Package mount turns a configuration into a running workspace. It is the entry
// point for Go programs: [Mount] gives a directory and the tools, [Serve] the
// tools alone.
package mount

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/state"
)

// Config describes a workspace. The tags are the keys of the config file.
type Config struct {
	// Dir is the mountpoint. For Serve it only names the workspace.
	Dir string `toml:"dir"`
	// Routes say where files are kept. With none, "/" and "/tmp/" are in memory
	// and "/results/" is in a bbolt file in the state directory. Otherwise "/" is
	// in memory unless it is named.
	Routes []Route `toml:"route"`
	// State is the directory for the log, the history and the default store. It
	// defaults to one for this Dir under $XDG_STATE_HOME/deepmount.
	State string `toml:"state"`
	// AllowOther lets other users into the mount, as far as file modes allow.
	AllowOther bool `toml:"allow-other"`
	// ReadOnly refuses every change, through any door.
	ReadOnly bool `toml:"read-only"`

	Policy  Policy  `toml:"policy"`
	Exec    Exec    `toml:"exec"`
	History History `toml:"history"`

	// PerThread asks for a workspace per thread, at Dir/THREAD. [MountHost] and
	// [ServeHost] imply it, and [Mount] and [Serve] refuse it.
	PerThread bool    `toml:"per-thread"`
	Threads   Threads `toml:"threads"`

	// Secrets are files on this machine that the agent must not reach, such as the
	// keys of your own server. No route may hold one, and the sandbox hides them.
	Secrets []string `toml:"-"`

	// LogLevel is the least level that goes to the log in the state directory.
	LogLevel slog.Level `toml:"log-level"`
	// Logger, if set, is used instead of that log.
	Logger *slog.Logger `toml:"-"`

	// Ready, if set, is the last step of the start. If it fails, so does the
	// start, which unlike an unmount leaves alone what an earlier mount left.
	Ready func(*Workspace) error `toml:"-"`
	// HostReady takes the place of Ready in the start of a [Host].
	HostReady func(*Host) error `toml:"-"`
}

// Route gives part of the workspace to a backend.
type Route struct {
	// Match is a prefix such as "/results/" or a glob rule such as "**/*.log".
	Match string `toml:"match"`
	// Spec names the backend, such as "memory" or "bolt:results.db".
	Spec string `toml:"spec"`
	// Backend is one of your own, in place of Spec. The workspace closes it.
	Backend backends.Backend `toml:"-"`
}

// Resolve makes the relative paths in c, those in SPECs included, relative to
// base. Mount and Serve take what is still relative from the current directory.
//
// Deprecated: exported only for wiring. Give absolute paths, and check a SPEC with [CheckSpec].
func (c *Config) Resolve(base string) error {
	c.Dir, c.State = state.Resolve(base, c.Dir), state.Resolve(base, c.State)
	c.Routes = slices.Clone(c.Routes)
	for i, route := range c.Routes {
		if route.Backend != nil {
			continue
		}
		_, s, err := parseSpec(route.Spec, base)
		if err != nil {
			return fmt.Errorf("route %s: %w", spec.Redact(route.Match), err)
		}
		c.Routes[i].Spec = s.Text()
	}
	c.Secrets = slices.Clone(c.Secrets)
	for i, secret := range c.Secrets {
		c.Secrets[i] = state.Resolve(base, secret)
	}
	c.Exec.resolve(base)
	return nil
}

// complete returns c with canonical paths and the default routes.
func (c Config) complete() (Config, error) {
	if c.Dir == "" {
		return c, fmt.Errorf("the workspace needs a directory")
	}
	cwd, _ := state.Canonical(".") // without one, Canonical refuses what is relative
	err := c.Resolve(cwd)
	if err != nil {
		return c, err
	}
	c.Dir, err = state.Canonical(c.Dir)
	if err != nil {
		return c, err
	}
	if c.State == "" {
		c.State, err = state.Default(c.Dir)
	} else {
		c.State, err = state.Canonical(c.State)
	}
	if err != nil {
		return c, err
	}
	if len(c.Routes) == 0 {
		results := spec.Spec{Kind: "bolt", Target: defaultResults(c)}
		c.Routes = []Route{{Match: "/tmp/", Spec: "memory"}, {Match: "/results/", Spec: results.Text()}}
	}
	texts := make([]string, len(c.Routes))
	for i, route := range c.Routes {
		texts[i] = route.Match
	}
	matches, err := spec.ParseMatches(texts)
	if err != nil {
		return c, err
	}
	for i, m := range matches {
		c.Routes[i].Match = m.String()
	}
	if !slices.ContainsFunc(matches, spec.Match.IsRoot) {
		c.Routes = slices.Insert(c.Routes, 0, Route{Match: "/", Spec: "memory"})
	}
	return c, nil
}
