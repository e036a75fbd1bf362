package spec

import (
	"reflect"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Spec{
		"memory":                  {"memory", "", map[string]string{}},
		"memory?max-size=1G&ro":   {"memory", "", map[string]string{"max-size": "1G", "ro": ""}},
		"disk:a b/100%:c":         {"disk", "a b/100%:c", map[string]string{}},
		"disk:why?/not?":          {"disk", "why?/not", map[string]string{}},
		"postgres://h/d?n=a+%26b": {"postgres", "//h/d", map[string]string{"n": "a+&b"}},
	} {
		if got, err := Parse(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %#v, %v", text, got, err)
		}
	}
}

func TestSecretsStayOutOfTextAndErrors(t *testing.T) {
	for _, text := range []string{
		"postgres://u:hunter2@h/d", "postgres://u:a@hunter2@h/d", "postgres://u:a/hunter2@h/d", "postgres://u:a?hunter2@h/d",
		"postgres://h/d?password=hunter2&x=y", "postgres://h?sslpassword=hunter2", "langgraph:http://u:hunter2@h?api-key=hunter2",
		"://u:hunter2@h", "postgres://me@corp:hunter2@h/d", "postgres://u:a?b?hunter2@h", "postgres://h?password=hunter2%",
	} {
		s, err := Parse(text)
		shown := s.String() + Redact(text)
		if err != nil {
			shown += err.Error()
		}
		if strings.Contains(shown, "hunter2") {
			t.Errorf("%s shows as %s", text, shown)
		}
	}
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"1": 1, "10B": 10, "2k": 2048, "1.5 MiB": 3 << 19, "1Gi": 1 << 30, "1GB": 1e9,
		"": 0, "0": 0, "-1M": 0, "1X": 0, "1,5G": 0, "99999999P": 0,
	} {
		if got, err := ParseSize(text); got != want || (err == nil) != (want > 0) {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
}

// A SPEC is written out and read again whenever its paths are resolved.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{"memory?ro", "disk:a?b?", "bolt:x?max-size=1%25", "postgres://u:p@h/d?a=%3F&b", "a:?", "a?b=%00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(s.Text()); err != nil || !reflect.DeepEqual(again, s) {
			t.Errorf("%q became %q, which reads as %#v, %v", text, s.Text(), again, err)
		}
	})
}
