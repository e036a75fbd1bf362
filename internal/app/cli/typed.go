package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/mount"
)

// This file puts flags and config values through the check of [spec.Clean].

// cleaner returns a setting without what is stray around it, or says what is stray in it.
type cleaner func(string) (string, error)

// parseArgs is flags.Parse, with the numbers and switches cleaned.
func parseArgs(flags *pflag.FlagSet, argv []string) error {
	if err := checkDashes(flags, argv); err != nil {
		return err
	}
	return flags.ParseAll(argv, func(f *pflag.Flag, value string) (err error) {
		if kind := f.Value.Type(); kind == "bool" || strings.HasPrefix(kind, "int") || strings.HasPrefix(kind, "uint") {
			value, err = spec.Clean(value)
		}
		if err != nil {
			return fmt.Errorf("--%s: %w", f.Name, err)
		}
		return flags.Set(f.Name, value)
	})
}

// checkDashes refuses a flag whose dashes a word processor has changed. It would
// be taken for an argument, and --dry-run would then be no dry run.
func checkDashes(flags *pflag.FlagSet, argv []string) error {
	if end := slices.Index(argv, "--"); end >= 0 {
		argv = argv[:end]
	}
	for _, arg := range argv {
		typed, _, _ := strings.Cut(arg, "=")
		plain := strings.Map(plainDash, spec.Trim(typed))
		name := strings.TrimLeft(plain, "-")
		known := flags.Lookup(name) != nil || len(name) == 1 && flags.ShorthandLookup(name) != nil
		if plain == typed || name == plain || !known {
			continue
		}
		if _, err := spec.Clean(typed); err != nil {
			return err
		}
		return fmt.Errorf("the flag %q has a space or an invisible character at one end: type it again", typed)
	}
	return nil
}

func plainDash(r rune) rune {
	if unicode.Is(unicode.Pd, r) || r == '−' {
		return '-'
	}
	return r
}

// wordFlag declares a flag whose value is cleaned before set gets it.
func wordFlag(flags *pflag.FlagSet, name, usage string, set func(string) error) {
	flags.Func(name, usage, func(text string) error {
		text, err := spec.Clean(text)
		if err != nil {
			return err
		}
		return set(text)
	})
}

// existsFrom returns a test for paths that are relative to base.
func existsFrom(base string) func(string) bool {
	return func(path string) bool {
		_, err := os.Lstat(state.Resolve(base, path))
		return err == nil
	}
}

func pathCleaner(base string) cleaner {
	return func(text string) (string, error) { return spec.CleanPath(text, existsFrom(base)) }
}

// cleanVariable checks the name in NAME[=VALUE]. The value may be anything.
func cleanVariable(text string) (string, error) {
	name, value, assigned := strings.Cut(text, "=")
	if !assigned {
		return spec.Clean(name)
	}
	if strings.Contains(strings.TrimLeft(name, " "), " ") {
		return "", fmt.Errorf("the name %q has a space: write NAME=VALUE with none around the =", name)
	}
	name, err := spec.Clean(name)
	return name + "=" + value, err
}

func cleanRoute(r mount.Route, base string) (_ mount.Route, err error) {
	r.Match, err = spec.CleanMatch(r.Match)
	if err != nil {
		return r, fmt.Errorf("route: %w", err)
	}
	r.Spec, err = spec.CleanSpec(r.Spec, existsFrom(base))
	if err != nil {
		return r, fmt.Errorf("route %s: %w", r.Match, err)
	}
	return r, nil
}

// clean checks every setting that is text, but for the routes. Paths are relative to base.
func (s *settings) clean(base string) error {
	path := pathCleaner(base)
	for _, setting := range []struct {
		name   string
		clean  cleaner
		values []*string
	}{
		{"dir", path, []*string{&s.Dir}},
		{"state", path, []*string{&s.State}},
		{"policy rule", spec.CleanGlob, each(s.Policy.Rules)},
		{"default policy", spec.Clean, []*string{&s.Policy.Default}},
		{"exec mode", spec.Clean, []*string{&s.Exec.Mode}},
		{"exec shell", path, []*string{&s.Exec.Shell}},
		{"exec env", cleanVariable, each(s.Exec.Env)},
		{"exec path", path, each(s.Exec.Paths)},
		{"exec allowed host", spec.Clean, each(s.Exec.AllowHosts)},
		{"exec copy", spec.Clean, each(s.Exec.Copy)},
		{"listen address", spec.Clean, []*string{&s.Listen.Address}},
		{"token file", path, []*string{&s.Listen.TokenFile}},
		{"TLS file", path, []*string{&s.Listen.TLSCert, &s.Listen.TLSKey}},
		{"run fork", spec.Clean, []*string{&s.Run.Fork}},
		{"run writable", path, each(s.Run.Writable)},
		{"history exclude", spec.CleanGlob, each(s.History.Exclude)},
	} {
		for _, value := range setting.values {
			cleaned, err := setting.clean(*value)
			if err != nil {
				return fmt.Errorf("%s: %w", setting.name, err)
			}
			*value = cleaned
		}
	}
	return nil
}

func each(list []string) []*string {
	pointers := make([]*string, len(list))
	for i := range list {
		pointers[i] = &list[i]
	}
	return pointers
}
