package cli

import (
	"encoding"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

const referenceFile = "../../../docs/commands.md"

var update = flag.Bool("update", false, "write docs/commands.md anew")

func TestReferenceIsCurrent(t *testing.T) {
	var want strings.Builder
	printReference(t, &want)
	if *update {
		if err := os.WriteFile(referenceFile, []byte(want.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, _ := os.ReadFile(referenceFile); string(got) != want.String() {
		t.Error("docs/commands.md is stale: run `make docs`")
	}
}

const referenceStart = `<!-- Generated from internal/app/cli by "make docs". Do not edit. -->
# Commands, flags and config keys

~deepmount COMMAND --help~ explains a command, with examples. The exit status is 0 when done, 1 on failure and 2 for
wrong usage. Commands that print data take ~--json~, and those that work on a running workspace take these:
`

const aboutKeys = `
Each flag has its key in the [config file](configuration.md#the-config-file) beside it: ~exec.mode~ is ~mode~ under
~[exec]~, and ~[]~ marks a list. The key for DIR is ~dir~.
`

func printReference(t *testing.T, w io.Writer) {
	fmt.Fprint(w, strings.ReplaceAll(referenceStart, "~", "`"))
	common := newFlagSet("")
	addWorkspaceFlag(common)
	printFlags(w, flagsBut(common, newFlagSet("")), nil)
	addJSONFlag(common)

	keys := keysByFlag(t)
	mountFlags, _ := mountCommand().flags()
	for _, g := range groups() {
		fmt.Fprintf(w, "\n## %s\n", g.title)
		for _, c := range g.commands {
			fmt.Fprintf(w, "\n### %s\n\n`%s`: %s.\n", c.name, c.synopsis(), c.summary)
			switch flags, _ := c.flags(); c.name {
			case "mount":
				fmt.Fprint(w, strings.ReplaceAll(aboutKeys, "~", "`"))
				printFlags(w, flagsBut(flags, newFlagSet("")), keys)
			case "serve", runName:
				printMountFlagsOf(w, flags, mountFlags)
				printFlags(w, flagsBut(flags, mountFlags), keys)
			default:
				printFlags(w, flagsBut(flags, common), nil)
			}
		}
	}
}

// flagsBut returns a set's flags, without those that are the same in another.
func flagsBut(flags, others *pflag.FlagSet) (rest []*pflag.Flag) {
	flags.VisitAll(func(f *pflag.Flag) {
		if other := others.Lookup(f.Name); other == nil || other.Usage != f.Usage {
			rest = append(rest, f)
		}
	})
	return rest
}

func printMountFlagsOf(w io.Writer, flags, mountFlags *pflag.FlagSet) {
	var missing []string
	for _, f := range flagsBut(mountFlags, flags) {
		if flags.Lookup(f.Name) == nil {
			missing = append(missing, "`--"+f.Name+"`")
		}
	}
	fmt.Fprint(w, "\nIt takes [mount's flags](#mount)")
	if len(missing) > 0 {
		fmt.Fprint(w, ", except ", strings.Join(missing, ", "))
	}
	fmt.Fprintln(w, ".")
}

var markdownEscapes = strings.NewReplacer("|", `\|`, "*", `\*`, "<", `\<`)

// printFlags prints a list, with the config keys that it is given.
func printFlags(w io.Writer, flags []*pflag.Flag, keys map[string]string) {
	if len(flags) > 0 {
		fmt.Fprintln(w)
	}
	for _, f := range flags {
		synopsis, usage := describeFlag(f)
		fmt.Fprintf(w, "- `%s`", synopsis)
		if keys[f.Name] != "" {
			fmt.Fprintf(w, " (`%s`)", keys[f.Name])
		}
		fmt.Fprintf(w, ": %s\n", markdownEscapes.Replace(usage))
	}
}

// keysByFlag finds each flag's config key by giving the flag, and seeing which
// setting that changes. A key that no flag has fails the test.
func keysByFlag(t *testing.T) map[string]string {
	keys := map[string]string{"route": "route[]"} // its flags are merged into the file's later on
	unset := settingsByKey("", reflect.ValueOf(settings{}))
	for _, command := range []command{mountCommand(), runCommand()} {
		flags, _ := command.flags()
		flags.VisitAll(func(f *pflag.Flag) {
			for _, value := range []string{"true", "7", "7m", "deny", "debug", "rw:/a"} {
				var s settings
				if _, err := (launch{Argv: []string{command.name, "--" + f.Name + "=" + value}}).parseFlags(&s); err != nil {
					continue
				}
				for key, set := range settingsByKey("", reflect.ValueOf(s)) {
					if set != unset[key] {
						keys[f.Name] = key
					}
				}
			}
		})
	}
	for key := range unset {
		if key != "dir" && !slices.Contains(slices.Collect(maps.Values(keys)), key) {
			t.Errorf("no flag sets the config key %s", key)
		}
	}
	return keys
}

// settingsByKey returns the values of a table's keys, as text.
func settingsByKey(prefix string, table reflect.Value) map[string]string {
	values := map[string]string{}
	for _, field := range reflect.VisibleFields(table.Type()) {
		key, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		value := table.FieldByIndex(field.Index)
		isText := reflect.PointerTo(field.Type).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
		switch {
		case key == "" || key == "-":
		case value.Kind() == reflect.Struct && !isText:
			maps.Copy(values, settingsByKey(prefix+key+".", value))
		case value.Kind() == reflect.Slice:
			values[prefix+key+"[]"] = fmt.Sprint(value)
		default:
			values[prefix+key] = fmt.Sprint(value)
		}
	}
	return values
}
