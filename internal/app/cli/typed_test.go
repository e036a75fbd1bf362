package cli

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func settingsOf(config string, args ...string) (*settings, error) {
	if config != "" {
		args = append(args, "-c", "-")
	}
	return launch{Argv: append([]string{"serve"}, args...), Cwd: "/nowhere", ConfigText: []byte(config)}.settings()
}

// textKeys returns a line of TOML, with %s for the value, for each key that takes text.
func textKeys(prefix string, typ reflect.Type) (lines []string) {
	for _, field := range reflect.VisibleFields(typ) {
		key := field.Tag.Get("toml")
		switch {
		case key == "" || key == "-":
		case field.Type.Kind() == reflect.String, reflect.PointerTo(field.Type).NumMethod() > 0 && field.Type.Kind() != reflect.Struct, field.Type.Name() == "Duration":
			lines = append(lines, prefix+key+` = "%s"`)
		case field.Type == reflect.TypeFor[[]string]():
			lines = append(lines, prefix+key+` = ["%s"]`)
		case field.Type.Kind() == reflect.Struct:
			lines = append(lines, textKeys(prefix+key+".", field.Type)...)
		}
	}
	return lines
}

func TestEveryKeyNamesAStrayCharacter(t *testing.T) {
	lines := append(textKeys("", reflect.TypeFor[settings]()), `route = [{match = "%s", spec = "memory"}]`, `route = [{match = "/", spec = "%s"}]`)
	for _, line := range lines {
		_, err := settingsOf(fmt.Sprintf(line, "a\u200bb"), "ws")
		if err == nil || !strings.Contains(err.Error(), `character 2 of "a\u200bb" is U+200B`) {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func TestWhatSurroundsAValueIsDropped(t *testing.T) {
	const config = `dir = "<ws>"
log-level = "<warn>"
route = [{match = "</a/>", spec = "<disk:out>"}]
policy = {rules = ["<deny read:/secrets/**>"], default = "<allow>"}
exec = {mode = "<sandbox>", timeout = "<5m>", env = ["<HOME>"], max-memory = "<1G>"}`
	flags := "-r|</b/=bolt:b.db>|--deny|<write:/a/**>|--state|<state>|--history-exclude|<*.pyc>|--parent|<1>|--default-policy|<deny>|--read-only=<true>"
	with := func(before, after string) *settings {
		pad := strings.NewReplacer("<", before, ">", after)
		s, err := settingsOf(pad.Replace(config), strings.Split(pad.Replace(flags), "|")...)
		if err != nil {
			t.Fatalf("%q and %q: %v", before, after, err)
		}
		s.routes = nil
		return s
	}
	want := with("", "")
	for _, pad := range [][2]string{{"", " "}, {" ", "\t"}, {"\ufeff", "\u00a0"}, {"\u3000", "\u200b "}} {
		if got := with(pad[0], pad[1]); !reflect.DeepEqual(got, want) {
			t.Errorf("%q:\ngot  %+v\nwant %+v", pad, got, want)
		}
	}
}

func TestStrayCharactersOutsideValues(t *testing.T) {
	for _, c := range []struct{ config, flag, words string }{
		{"state = “state”", "ws", "line 1, column 9: U+201C"},
		{"dir = 'ws'\n\u00a0state = 'a'", "ws", "line 2, column 1: U+00A0"},
		{"read–only = true", "ws", "U+2013"},
		{"'stаte' = 'a'", "ws", "U+0430"},
		{"dir = 'ws'", "—read-only", "character 1 of \"—read-only\" is U+2014"},
		{"dir = 'ws'", "--read‑only", "character 7 "},
		{"dir = 'ws'", "--route=/a/＝memory", "U+FF1D"},
		{"dir = 'ws'", "--exec-env=A = b", "has a space"},
		{"dir = 'ws'", "--deny=“read:/a”", "U+201C"},
	} {
		if _, err := settingsOf(c.config, c.flag); err == nil || !strings.Contains(err.Error(), c.words) {
			t.Errorf("%q %s: got %v", c.config, c.flag, err)
		}
	}
}
