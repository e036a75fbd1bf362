package spec

import (
	"strings"
	"testing"
)

// Users' stores are found by these.
func TestExpansionsNeverChange(t *testing.T) {
	values := map[string]string{"id": "9b1d-4c_x", "mail": "ann@example.com", "odd": "../a:b+%é", "long": strings.Repeat("x", 41)}
	for _, c := range []struct {
		escaping       Escaping
		template, want string
	}{
		{InPath, "/s/{mail}/{id}.db", "/s/ann@example+2Ecom/9b1d-4c_x.db"},
		{InPath, "/s/{odd}", "/s/+2E+2E+2Fa:b+2B+25+C3+A9"},
		{InPath, "/s/{id}-{id}", "/s/9b1d+2D4c_x-9b1d-4c_x"},
		{InNamespace, "users.{odd}", "users.+2E+2E+2Fa+3Ab+2B+25+C3+A9"},
		{InIdentifier, "t_{long}", "t_xxxxxx++3164596df4fdd018b2c567ec8c03e79b"},
	} {
		if got := c.escaping.Expand(c.template, values); got != c.want {
			t.Errorf("%s gives %s, want %s", c.template, got, c.want)
		}
	}
}

func TestDifferentValuesGiveDifferentText(t *testing.T) {
	values := []string{"a", "a-", "-a", "a-a", "a_", "_a", "a.a", ".", "+2E", "a+2Da", "a/a", "a:a", strings.Repeat("a", 150), strings.Repeat("a", 151)}
	for _, template := range []string{"{x}-{y}", "{x}_a{y}", "{x}.{y}", "{x}a.{y}", "{x}/{y}", "{x}:{y}"} {
		for _, escaping := range []Escaping{InPath, InNamespace, InIdentifier} {
			seen := map[string][2]string{}
			for _, x := range values {
				for _, y := range values {
					text := escaping.Expand(template, map[string]string{"x": x, "y": y})
					if earlier, taken := seen[text]; taken {
						t.Errorf("%s gives %s for %q and for %q", template, text, earlier, [2]string{x, y})
					}
					seen[text] = [2]string{x, y}
				}
			}
		}
	}
}

func TestMayNest(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"/d/{a}", "/d/{b}"}: true, {"/d/{a}", "/d"}: true, {"/d/{a}", "/d/skills/x"}: true, {"/", "/d/{a}"}: true,
		{"/d/{a}.db", "/d/all.db"}: true, {"/d/t{a}", "/d/th{b}x"}: true, {"/d/{a}-x", "/d/y-{b}"}: true,
		{"/d/{a}.db", "/d/{b}"}: false, {"/d/t-{a}", "/d/u-{b}"}: false, {"/d/{a}/x", "/d/{b}/y"}: false,
		{"/d/t-{a}", "/d/t"}: false, {"/d/a", "/d/ab"}: false,
	} {
		if MayNest(pair[0], pair[1]) != want || MayNest(pair[1], pair[0]) != want {
			t.Errorf("%q: want %t", pair, want)
		}
	}
}
