package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/project"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/mount"
)

// launch is all that a workspace is started from. A daemon gets it through a
// pipe, so that no password shows in its command line.
type launch struct {
	Argv       []string // from "mount", "serve" or "run" on
	Cwd        string
	ConfigText []byte
	// UsersFile, if set, has the daemon end with the last of a run's [project.Users].
	UsersFile string
}

// settings is what the flags and the config file can say.
type settings struct {
	mount.Config
	Foreground bool `toml:"foreground"`
	Parent     int  `toml:"parent"`
	JSON       bool `toml:"json"`
	// Level stands in for Config.LogLevel, so that the key is read as the flag is.
	Level  levelValue       `toml:"log-level"`
	Listen api.ListenConfig `toml:"listen"`
	Run    runSettings      `toml:"run"`

	// run, runDir, deleteRun and command are set for `deepmount run`.
	runDir     string
	deleteRun  bool
	run        project.Run
	command    []string
	configFile string
	routes     []string
}

// addFlags binds the flags to s, with what s holds as their defaults.
func (s *settings) addFlags(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&s.routes, "route", "r", nil, "keep what `MATCH=SPEC` matches in that backend (repeatable)")
	flags.StringVarP(&s.configFile, "config", "c", "", "read settings from a TOML `FILE`, or - for standard input; flags win")
	flags.StringVar(&s.State, "state", s.State, "keep the socket, log, history and default store in `DIR`")
	flags.BoolVarP(&s.Foreground, "foreground", "f", s.Foreground, "stay in the foreground until unmounted or interrupted")
	flags.BoolVar(&s.AllowOther, "allow-other", s.AllowOther, "let other users in, as far as file modes allow; unless you are root, /etc/fuse.conf needs user_allow_other")
	flags.BoolVar(&s.ReadOnly, "read-only", s.ReadOnly, "refuse every change")
	addExecFlags(flags, &s.Config)
	addPolicyFlags(flags, &s.Config)
	addHistoryFlags(flags, &s.Config)
	addThreadsFlags(flags, &s.Config)
	addListenFlags(flags, &s.Listen)
	flags.IntVar(&s.Parent, "parent", s.Parent, "unmount when the process with this `PID` ends")
	flags.Var(&s.Level, "log-level", "the least `LEVEL` to log: "+logLevels)
	flags.BoolVar(&s.JSON, "json", s.JSON, "print the status as one line of JSON")
}

func addListenFlags(flags *pflag.FlagSet, c *api.ListenConfig) {
	flags.StringVar(&c.Address, "listen", c.Address, "serve the API over TCP too, at `ADDR` such as 127.0.0.1:7070; needs --token-file")
	flags.StringVar(&c.TokenFile, "token-file", c.TokenFile, "let in the tokens in `FILE`, one a line: TOKEN [thread=ID] [LABEL=VALUE]...")
	flags.StringVar(&c.TLSCert, "tls-cert", c.TLSCert, "serve HTTPS with the certificate chain in this PEM `FILE`")
	flags.StringVar(&c.TLSKey, "tls-key", c.TLSKey, "the certificate's private key, in this PEM `FILE`")
	flags.BoolVar(&c.TLSProxy, "tls-proxy", c.TLSProxy, "allow plain HTTP off loopback, because a proxy in front ends TLS")
	textFlag(flags, &c.MaxUpload, "listen-max-upload", "refuse a request over TCP that is larger than `SIZE` (default 1GiB)")
	textFlag(flags, &c.Timeout, "listen-timeout", "end a request over TCP after `DURATION` (default 1h)")
}

type levelValue slog.Level

const logLevels = "debug, info, warn or error"

func (l *levelValue) String() string { return strings.ToLower(slog.Level(*l).String()) }
func (l *levelValue) Type() string   { return "level" }

func (l *levelValue) UnmarshalText(text []byte) error { return l.Set(string(text)) }

func (l *levelValue) Set(text string) error {
	text, err := spec.Clean(text)
	if err != nil {
		return err
	}
	if err := (*slog.Level)(l).UnmarshalText([]byte(text)); err != nil {
		return errors.New("write " + logLevels)
	}
	return nil
}

func (l launch) parseFlags(s *settings) ([]string, error) {
	flags := newFlagSet(l.Argv[0])
	if l.Argv[0] == runName {
		s.addRunFlags(flags)
	} else {
		s.addFlags(flags)
	}
	err := parseArgs(flags, l.Argv[1:])
	return flags.Args(), err
}

// settings reads the config file, and then the flags over it. All paths in the
// result are absolute.
func (l launch) settings() (*settings, error) {
	first, s := new(settings), new(settings)
	s.Exec.Network = l.Argv[0] == runName
	if _, err := l.parseFlags(first); err != nil {
		return nil, usageError{err}
	}
	if name, _ := pathCleaner(l.Cwd)(first.configFile); name != "" { // newLaunch has checked it
		base := filepath.Dir(name)
		if name == "-" || strings.HasPrefix(name, "/dev/") {
			base = "."
		}
		if !filepath.IsAbs(base) {
			base = filepath.Join(l.Cwd, base)
		}
		if err := decodeConfig(name, l.ConfigText, s); err != nil {
			return nil, err
		}
		for i, route := range s.Routes {
			var err error
			s.Routes[i], err = cleanRoute(route, base)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
		}
		if err := s.resolve(base); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	args, err := l.parseFlags(s)
	if err != nil {
		return nil, usageError{err}
	}
	if l.Argv[0] == runName {
		err = s.forRun(l.Cwd, args)
	} else if len(args) > 0 {
		s.Dir = args[0]
	}
	if err != nil {
		return nil, err
	}
	if spec.Trim(s.Dir) == "" {
		return nil, usagef("usage: deepmount %s DIR\nSee `deepmount %[1]s --help`.", l.Argv[0])
	}
	if err := s.addRoutes(l.Cwd); err != nil {
		return nil, usageError{err}
	}
	if err := s.resolve(l.Cwd); err != nil {
		return nil, usageError{err}
	}
	if !s.PerThread && s.Threads != (mount.Threads{}) {
		return nil, usagef("the limits on threads are for a workspace per thread: add --per-thread, or drop them")
	}
	if err := s.Listen.Check(); err != nil {
		return nil, usageError{err}
	}
	s.LogLevel = slog.Level(s.Level)
	s.Secrets = slices.DeleteFunc([]string{s.Listen.TokenFile, s.Listen.TLSKey}, func(path string) bool { return path == "" })
	return s, nil
}

// resolve cleans the settings, and makes their paths absolute.
func (s *settings) resolve(base string) error {
	if err := s.clean(base); err != nil {
		return err
	}
	for _, path := range []*string{&s.Listen.TokenFile, &s.Listen.TLSCert, &s.Listen.TLSKey} {
		*path = state.Resolve(base, *path)
	}
	for i, path := range s.Run.Writable {
		s.Run.Writable[i] = filepath.Clean(state.Resolve(base, path))
	}
	return s.Resolve(base)
}

// addRoutes adds the routes from the flags. One replaces the file's route with
// the same match.
func (s *settings) addRoutes(base string) error {
	var routes []mount.Route
	var texts []string
	for _, text := range s.routes {
		matchText, specText, ok := strings.Cut(text, "=")
		if !ok || matchText == "" || strings.Contains(matchText, "://") {
			if _, err := spec.Clean(spec.Redact(text)); err != nil {
				return fmt.Errorf("route: %w", err)
			}
			return fmt.Errorf("route %q is not MATCH=SPEC: write it like /results/=bolt:results.db", spec.Redact(text))
		}
		route, err := cleanRoute(mount.Route{Match: matchText, Spec: specText}, base)
		if err != nil {
			return err
		}
		routes, texts = append(routes, route), append(texts, route.Match)
	}
	matches, err := spec.ParseMatches(texts)
	if err != nil {
		return err
	}
	for i, route := range routes {
		same := slices.IndexFunc(s.Routes, func(other mount.Route) bool {
			m, _ := spec.ParseMatch(other.Match)
			return m.String() == matches[i].String()
		})
		if same >= 0 {
			s.Routes[same] = route
		} else {
			s.Routes = append(s.Routes, route)
		}
	}
	return nil
}
