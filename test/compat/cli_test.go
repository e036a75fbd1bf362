package compat

import (
	"encoding"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/mount"
	"github.com/deepmount/deepmount/test/internal/harness"
)

var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z]+)  +[A-Z]`)
	// flagLine captures the short name, the long name and the value's name.
	flagLine = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( \S+)?  `)
)

func TestCommandsAndFlags(t *testing.T) {
	var facts []string
	for _, command := range commandLine.FindAllStringSubmatch(harness.Run(t, "/", "--help").OK(t), -1) {
		name := command[1]
		facts = append(facts, name)
		for _, flag := range flagLine.FindAllStringSubmatch(harness.Run(t, "/", name, "--help").OK(t), -1) {
			short, long, value := flag[1], flag[2], ""
			if flag[3] != "" {
				value = " VALUE"
			}
			facts = append(facts, name+" "+long+value)
			if short != "" {
				facts = append(facts, name+" "+short+" is "+long)
			}
		}
	}
	checkFacts(t, "commands.txt", facts)
}

func TestConfigKeys(t *testing.T) {
	checkFacts(t, "config.txt", configKeys("", reflect.TypeFor[mount.Config]()))
}

// These keys are the command's own, and so are not in mount.Config.
func TestConfigKeysOfTheCommand(t *testing.T) {
	w := harness.New(t, "-c", "deepmount.toml")
	w.Command = "serve"
	harness.Check(t, os.WriteFile(filepath.Join(w.Base, "deepmount.toml"), []byte("foreground = false\nparent = 0\njson = true\n"), 0o644))
	w.Start()
}

// configKeys returns the keys at and below one, each with what it takes.
func configKeys(key string, typ reflect.Type) []string {
	switch {
	case reflect.PointerTo(typ).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return []string{fmt.Sprintf("%s: %s", key, typ.Name())}
	case typ.Kind() == reflect.Pointer:
		return configKeys(key, typ.Elem())
	case typ.Kind() == reflect.Slice:
		return configKeys(key+"[]", typ.Elem())
	case typ.Kind() != reflect.Struct:
		return []string{fmt.Sprintf("%s: %s", key, typ.Kind())}
	}
	var keys []string
	for _, field := range reflect.VisibleFields(typ) {
		name, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		if name != "" && name != "-" {
			keys = append(keys, configKeys(strings.TrimPrefix(key+"."+name, "."), field.Type)...)
		}
	}
	return keys
}
