package manual

import (
	"strings"
	"testing"
)

func TestAPageFailsWhereItIsWrong(t *testing.T) {
	for page, want := range map[string]string{
		"~~~sh\nx=1\n~~~\n~~~console\n$ echo $x \\\n 2\n1   2\n~~~":                    "",
		"<!-- setup\ntouch f\n-->\n\n~~~console\n$ ls ~/work/f\n/home/you/work/f\n~~~": "",
		"~~~console\n$ seq 9 12; date +%T\n9\n...\n1...\n09:30:00\n~~~":                "",
		"~~~console\n$ false # exits with 1\n~~~":                                      "",
		"<!-- not run: why -->\n~~~sh\nfalse\n~~~\n~~~sh\ntrue\n~~~":                   "",
		"<!-- not run: why -->\n~~~sh\ntrue\n~~~\n~~~sh\nfalse\n~~~":                   "line 6: the shell ended",
		"~~~sh\nfalse\ntrue\n~~~":                                                      "line 2: the shell ended",
		"~~~sh\nfalse && true\n~~~":                                                    "line 2: exit status 1",
		"~~~console\n$ true\n$ false\n~~~":                                             "line 3: exit status 1",
		"~~~console\n$ true # exits with 1\n~~~":                                       "line 2: exit status 0",
		"~~~console\n$ seq 2\n1\n~~~":                                                  "the page shows",
		"~~~console\n$ seq 2\n1...2\n~~~":                                              "the page shows",
		"~~~console\n$ echo warning >&2\n~~~":                                          "the page shows",
		"~~~toml\na = 1\n~~~":                                                          "no commands",
	} {
		err := NewReader(t).follow([]byte(page))
		if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q gives %v, want %q", page, err, want)
		}
	}
}
