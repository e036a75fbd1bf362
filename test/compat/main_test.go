// Package compat holds the present code to the interface of each release.
//
// Go names are compared by apidiff with the release's commit. All else is
// written as facts, one a line, and every fact in test/fixtures/interface must
// still hold. To record a release, add it to [releases] and run
//
//	go test ./test/compat -record VERSION
package compat

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// releases maps each version to its commit.
var releases = map[string]string{"0.1.0": "3fbc1ec"}

var record = flag.String("record", "", "write the present interface as that of this `version`")

func TestMain(m *testing.M) { harness.Main(m) }

// checkFacts fails for each fact of a release that is not among the present ones.
func checkFacts(t *testing.T, file string, present []string) {
	t.Helper()
	fixtures := filepath.Join(harness.Root(t), "test/fixtures/interface")
	slices.Sort(present)
	present = slices.Compact(present)
	if *record != "" {
		harness.Check(t, os.MkdirAll(filepath.Join(fixtures, *record), 0o755))
		harness.Check(t, os.WriteFile(filepath.Join(fixtures, *record, file), []byte(strings.Join(present, "\n")+"\n"), 0o644))
	}
	for version := range releases {
		released, err := os.ReadFile(filepath.Join(fixtures, version, file))
		harness.Check(t, err)
		for _, fact := range lines(string(released)) {
			if _, holds := slices.BinarySearch(present, fact); !holds && !requiresLess(present, fact) {
				t.Errorf("released in %s, and gone or changed: %s", version, fact)
			}
		}
	}
}

// requiresLess reports whether a released list of what callers must send has only become shorter.
func requiresLess(present []string, fact string) bool {
	subject, released, isList := strings.Cut(fact, " requires [")
	words := func(list string) []string { return strings.Fields(strings.TrimSuffix(list, "]")) }
	return isList && slices.ContainsFunc(present, func(other string) bool {
		now, isSame := strings.CutPrefix(other, subject+" requires [")
		return isSame && !slices.ContainsFunc(words(now), func(word string) bool { return !slices.Contains(words(released), word) })
	})
}

func lines(text string) []string { return strings.Split(strings.TrimSpace(text), "\n") }
