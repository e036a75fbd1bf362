//go:build linux

package run

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// summary gives each step as its command, or its process in brackets, and its paths.
func (p *person) summary() string {
	var lines []string
	for _, step := range p.steps() {
		line := step.Command
		if line == "" && step.Process != nil {
			line = "[" + step.Process.Name + "]"
		}
		var paths []string
		for _, change := range step.Changes {
			paths = append(paths, change.Path)
		}
		lines = append(lines, line+": "+strings.Join(slices.Compact(paths), " "))
	}
	return strings.Join(lines, "; ")
}

func TestEachCommandIsAStep(t *testing.T) {
	const (
		slow   = "touch c; sleep 1.6; sh -c 'touch d'; echo >> e"
		script = `#!/usr/bin/python3
import os, subprocess, sys
if os.environ.setdefault("LAUNCHED", str(os.getpid())) == str(os.getpid()):
    sys.exit(subprocess.call(sys.argv))
open("own", "w").close()
subprocess.call(["bash", "-lc", "` + slow + `"])
subprocess.call(["touch", "f g"])
subprocess.run(["bash"], input=b"touch h\ntouch i\ntrue\n")
open("later", "w").close()`
	)
	for name, command := range map[string][]string{
		"behind a launcher":    {"helper"},
		"started from a shell": {"sh", "-c", "timeout 600 aider; true"},
	} {
		t.Run(name, func(t *testing.T) {
			asPerson(t, func(p *person) {
				name := "helper"
				if len(command) > 1 {
					name = "aider"
				}
				harness.Check(t, os.WriteFile(p.home+"/.local/bin/"+name, []byte(script), 0o755))
				p.run(command...).OK(t)
				same(t, "the steps", p.summary(), fmt.Sprintf("[%s]: /own; %s: /c /d /e; touch 'f g': /f g; touch h: /h; touch i: /i; [%[1]s]: /later", name, slow))
				p.try("dm log").Fails(t, 0, "process touch 'f g'")
				p.sh(fmt.Sprint("dm undo ", p.steps()[1].ID))
				p.sees("ls", "a b f g h i later own")
			})
		})
	}
}

func TestAShellsRedirectionBelongsToItsCommand(t *testing.T) {
	asPerson(t, func(p *person) {
		a := p.start()
		a.do("sort a b > c")
		a.end()
		same(t, "the steps", p.summary(), "sort a b: /c")
	})
}

func TestTheDocumentedHookMakesACheckpoint(t *testing.T) {
	if os.Geteuid() == 0 {
		guide, err := os.ReadFile("../../docs/run.md")
		harness.Check(t, err)
		var settings struct {
			Hooks struct {
				UserPromptSubmit []struct{ Hooks []struct{ Command string } }
			}
		}
		harness.Check(t, json.Unmarshal(regexp.MustCompile("(?s)```json(.*?)```").FindSubmatch(guide)[1], &settings))
		t.Setenv("HOOK", settings.Hooks.UserPromptSubmit[0].Hooks[0].Command)
	}
	asPerson(t, func(p *person) {
		hook := os.Getenv("HOOK")
		p.prints(hook+"; ls -A; echo key > .env", ".git a b")
		a := p.start("--deny", "read:/.env")
		a.do("echo before >> a; mkdir sub; cd sub; " + hook + " && cd ..")
		a.do("echo after >> a; rm b")
		same(t, "the past", a.do("cat .deepmount/at/prompt-*/[ab]; cat .deepmount/at/prompt-*/.env 2>/dev/null || true"), "a before b")
		a.do("! mkdir .deepmount/at/12345 && ! mkdir .deepmount/other && ! touch .deepmount/at/file && ! rmdir .deepmount/at/prompt-*")
		p.sh(`dm restore "$(dm checkpoint | grep -o 'prompt-[0-9-]*')"`)
		same(t, "the present", a.do("cat a b"), "a before b")
		a.end()
	})
}
