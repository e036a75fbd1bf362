//go:build linux

package run

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// Each project's test fails until the agent has turned the 41 in its source into 42.
var projects = map[string]struct {
	// lend returns a script that puts root's toolchain where a user would have it.
	lend                 func(t *testing.T) string
	setup, source, build string
}{
	"Python": {
		setup: `python3 -m venv .venv; echo 'ANSWER = 41' > answer.py; printf '.venv\n__pycache__\n' > .gitignore
			echo 'import answer, helper, unittest
class Test(unittest.TestCase):
    def test(self): self.assertEqual(answer.ANSWER, helper.WANT)' > test_answer.py
			mkdir -p ~/wheel/helper-1.dist-info; cd ~/wheel; echo 'WANT = 42' > helper.py
			printf 'Metadata-Version: 2.1\nName: helper\nVersion: 1\n' > helper-1.dist-info/METADATA
			printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > helper-1.dist-info/WHEEL; touch helper-1.dist-info/RECORD
			python3 -m zipfile -c ~/project/helper-1-py3-none-any.whl *`,
		source: "answer.py",
		build:  `. .venv/bin/activate && pip install -q --no-index --disable-pip-version-check *.whl && python -m unittest`,
	},
	"Node": {
		lend: lendNode,
		setup: `mkdir helper; echo '{"name": "helper", "version": "1.0.0"}' > helper/package.json; echo 'module.exports = 42' > helper/index.js
			echo '{"name": "answer", "dependencies": {"helper": "file:helper"}, "scripts": {"test": "node --test"}}' > package.json
			echo 'module.exports = 41' > answer.js; echo node_modules > .gitignore
			echo 'require("node:test")("answer", () => require("node:assert").equal(require("./answer"), require("helper")))' > answer.test.js`,
		source: "answer.js",
		build:  `export npm_config_update_notifier=false; npm install --offline --no-audit --no-fund && npm test`,
	},
	"Go": {
		lend: func(t *testing.T) string { return bind(ask(t, "go", "env", "GOROOT"), "sdk/go") },
		setup: `mkdir -p ~/.cache/go-build ~/go/pkg/mod; printf 'module answer\ngo 1.22\n' > go.mod; echo /answer > .gitignore
			printf 'package main\nconst Answer = 41\nfunc main() {}\n' > main.go
			printf 'package main\nimport "testing"\nfunc Test(t *testing.T) { if Answer != 42 { t.Fail() } }\n' > main_test.go`,
		source: "main.go",
		build:  `go build && ./answer && go test -vet=off`,
	},
	"Rust": {
		lend: lendRust,
		setup: `cargo --version; mkdir -p src ~/.cargo/registry; printf '[package]\nname = "answer"\nversion = "0.1.0"\nedition = "2021"\n' > Cargo.toml; echo /target > .gitignore
			printf 'const ANSWER: u8 = 41;\nfn main() { println!("{ANSWER}") }\n#[test]\nfn test() { assert_eq!(ANSWER, 42) }\n' > src/main.rs`,
		source: "src/main.rs",
		build:  `cargo build --offline && cargo test --offline`,
	},
}

// useToolchains puts the toolchains that are lent on the PATH.
func (p *person) useToolchains() {
	p.env = append(p.env, "PATH="+strings.ReplaceAll("~/.local/bin:~/sdk/go/bin:~/.cargo/bin:~/.nvm/node/bin:/usr/local/bin:/usr/bin:/bin", "~", p.home))
}

func ask(t *testing.T, program string, args ...string) string {
	return strings.TrimSpace(harness.Exec(t, exec.Command(program, args...)).OK(t))
}

func lendNode(t *testing.T) string {
	prefix := filepath.Dir(filepath.Dir(ask(t, "node", "-p", "process.execPath")))
	if strings.HasPrefix(prefix, "/usr") {
		return ""
	}
	return bind(prefix, ".nvm/node")
}

func lendRust(t *testing.T) string {
	rustup, err := exec.LookPath("rustup")
	if err != nil {
		return "" // it is the distribution's
	}
	toolchain := "stable-" + ask(t, "sh", "-c", "rustc -vV | sed -n 's/^host: //p'")
	return bind(filepath.Dir(rustup), ".cargo/bin") + bind(ask(t, "rustc", "--print", "sysroot"), ".rustup/toolchains/"+toolchain) +
		`printf 'version = "12"\ndefault_toolchain = "` + toolchain + `"\n[overrides]\n' > "$HOME/.rustup/settings.toml"` + "\n"
}

func TestProjectsBuildWhileAPersonCommits(t *testing.T) {
	for name, project := range projects {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			script := ""
			if project.lend != nil && os.Geteuid() == 0 {
				script = project.lend(t)
			}
			if !harness.AsUserAfter(t, script) {
				return
			}
			p := newPerson(t)
			p.useToolchains()
			p.sh("(" + project.setup + "); seq 20 > notes; git add -A; git commit -qm project")

			a := p.start()
			a.do("git status && sed -i s/41/42/ " + project.source + " && sed -i 1s/.*/agent/ notes")
			person := p.command("bash", "-ec", `for i in 1 2 3; do echo person $i >> notes; echo $i >> b; git commit -qam "person $i"; sleep 0.2; done`)
			harness.Check(t, person.Start())
			a.do(project.build)
			harness.Check(t, person.Wait())
			a.do("git add -A && git commit -qm agent")
			a.end().Fails(t, 0, project.source)
			p.prints("git status -s; grep -c 41 "+project.source+"; find ~/.cache/go-build -type f 2>/dev/null || true", "1")

			p.prints("dm apply >&2; grep -c 41 "+project.source+" || true; grep '[a-z]' notes; cat b", "0 agent person 1 person 2 person 3 b 1 2 3")
			p.prints("git log --all --format=%s | sort; git fsck --no-dangling 2>&1", "agent one person 1 person 2 person 3 project")
			p.prints("git log -1 --format=%s; git show main:b; git show main-agent:notes | head -1", "person 3 b 1 2 3 agent")
		})
	}
}
