//go:build linux

package run

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestSecretsAndOtherProjectsAreOutOfSight(t *testing.T) {
	asPerson(t, func(p *person) {
		p.in(".").sh(`put() { mkdir -p "$(dirname "$1")"; echo "$2" > "$1"; }
			for file in .ssh/id_ed25519 .aws/credentials .config/gcloud/credentials.db .config/gh/hosts.yml .kube/config .netrc \
				.git-credentials .cargo/credentials.toml .codex/auth.json .local/share/keyrings/login .bash_history other/src/main.c; do
				put $file HIDDEN
			done
			put .npmrc '//registry.example.com/:_authToken=HIDDEN'
			put .config/pip/pip.conf 'index-url = https://me:HIDDEN@example.com/simple'
			put .m2/settings.xml '<password>HIDDEN</password>'
			put .config/uv/uv.toml 'cache-dir = "/opt/tokenizer/cache"'
			git config --global http.extraHeader 'Authorization: HIDDEN'
			# A tool from a checkout, an installed one, and libraries beside the home's own programs.
			git init -q other; put other/bin/built '#!/bin/sh'; mkdir other/lib lib .local/lib
			put opt/tool/bin/tool 'cat "$(dirname "$(readlink -f "$0")")/../lib/data"'; put opt/tool/lib/data installed
			chmod +x other/bin/built opt/tool/bin/tool; ln -s ~/opt/tool/bin/tool .local/bin/
			ln -s "$HOME" alias; mkdir bin`)
		p.env = append(p.env, "PATH="+strings.ReplaceAll("~/alias/.local/bin:~/.local/bin:~/bin:~/other/bin:~:~/.config:/usr/bin:/bin", "~", p.home),
			"AWS_SECRET_ACCESS_KEY=HIDDEN", "GITHUB_TOKEN=HIDDEN", "SSH_AUTH_SOCK=HIDDEN", "OPENAI_API_KEY=HIDDEN", "NODE_AUTH_TOKEN=HIDDEN",
			"CARGO_REGISTRY_TOKEN=HIDDEN", "MISE_SOPS_AGE_KEY=HIDDEN", "PIP_INDEX_URL=https://me:HIDDEN@example.com", "UV_INDEX=https://example.com/?token=HIDDEN",
			"PYTHONPATH=/opt/tokenizer", "MINE=given")
		p.sees(`grep -rl HIDDE[N] ~ /etc /tmp || true; env | grep HIDDE[N] || true; ls ~/.local/state 2>/dev/null || true`, "")
		p.sees(`tool; built; echo $PYTHONPATH $MINE; cat ~/.config/uv/uv.toml; touch ~/opt/tool/lib/data 2>&1 | grep -o Read-only`,
			`installed /opt/tokenizer given cache-dir = "/opt/tokenizer/cache" Read-only`, "--exec-env", "MINE")
		p.sees(`shell=$(getent passwd $UID | cut -d: -f7); echo $shell; $shell -lc tool`, "/bin/bash installed")
	})
}

func TestCachesAreWrittenWithoutHarm(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sh(`mkdir -p ~/.cache/pip; echo real > ~/.cache/pip/kept; echo real > ~/.cache/pip/gone`)
		p.sees(`cd ~/.cache/pip; cat kept; echo poison > kept; rm gone; echo new > new; mkdir ../other; echo own > ../other/file; touch /tmp/scratch`, "real").
			Fails(t, 0, "nothing has changed")
		// One more cache must not shift the others' layers.
		p.prints(`mkdir ~/.cache/go-build; cd ~/.cache; ls . pip; cat pip/kept`, ".: go-build pip pip: gone kept real")
		p.sees(`cd ~/.cache; ls go-build; cat pip/* other/file; test ! -e /tmp/scratch`, "poison new own")
		p.sees(`cat ~/.cache/pip/*`, "real real", "--fork", "fresh")
	})
}

func TestTheAgentsOwnSettingsPersist(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sh(`echo old > ~/.claude.json; mkdir ~/.codex; touch ~/.codex/auth.json
			echo 'echo login > ~/.claude/credentials; echo new >> ~/.claude.json; ls ~/.codex 2>/dev/null; echo $ANTHROPIC_API_KEY $OPENAI_API_KEY' > ~/.local/bin/claude
			chmod +x ~/.local/bin/claude`)
		p.env = append(p.env, "ANTHROPIC_API_KEY=its-own", "OPENAI_API_KEY=anothers")
		same(t, "the agent's output", p.run("claude").OK(t), "its-own")
		p.prints(`cat ~/.claude/credentials ~/.claude.json`, "login old new")
		p.sees(`cat ~/.claude/* ~/.claude.json 2>/dev/null || true`, "")
	})
}

func TestWritable(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sh(`mkdir ~/notes ~/more; printf '[run]\nwritable = ["more"]\n' > ~/run.toml`)
		p.sees(`echo 1 > ~/notes/n; echo 2 > ~/more/n`, "", "--writable", "../notes", "-c", "../run.toml")
		p.prints(`cat ~/notes/n ~/more/n`, "1 2")
		p.run("--writable", "../missing", "true").Fails(t, 1, "make it first")
		p.run("--writable", "a", "true").Fails(t, 1, "--in-place")
		p.run("--writable", p.home, "true").Fails(t, 1, "has its own")
	})
}

func TestWhatIsLeftInTheHomeCannotDivertAMount(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sees(`ln -s /oldroot$HOME/project ~/.config; touch ~/.cache; mkdir ~/.npmrc`, "")
		p.sh(`mkdir -p ~/.config/pip ~/.cache/pip; echo pip > ~/.config/pip/pip.conf; echo npm > ~/.npmrc`)
		p.sees(`cat ~/.config/pip/pip.conf ~/.npmrc; touch ~/.cache/pip/x`, "pip npm")
		p.prints(`ls`, "a b")
	})
}

func TestGitHasThePersonsIdentityAndIgnores(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sh(`echo '*.mine' > ~/.ignored; git config --global core.excludesFile '~/.ignored'
			printf '[user]\nname = "The \\"real\\" me"\n' > ~/.work; git config --global "includeIf.gitdir:$PWD/.path" ~/.work`)
		p.sees(`touch c d.mine; git add -A; git commit -qm two; git show --name-only --format='%an %ae'`, `The "real" me test@example.com c`)
		p.sh(`git config --global user.email new@example.com`)
		p.sees(`git config user.email`, "new@example.com")
	})
}

func TestDenyRules(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sh(`echo key > .env; echo key > .other`)
		p.sees(`cat .env .other 2>/dev/null || echo no; (echo x >> b) 2>/dev/null || echo no; echo more >> a`, "no no",
			"--deny", "read:/.env", "--deny", "read:"+p.dir+"/.other", "--deny", "write:/b").
			Fails(t, 0, "Refused:\n  read /.env\n  read /.other\n  write /b\n")
		p.try(`dm read /.env`).Fails(t, 1, "denied")
		p.try(`dm log`).Fails(t, 0, "denied write /b", "echo more")
	})
}

func TestNetwork(t *testing.T) {
	asPerson(t, func(p *person) {
		serve := func() string {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("reached ")) }))
			t.Cleanup(server.Close)
			return server.Listener.Addr().String()
		}
		listed, unlisted := serve(), serve()
		script := "for host in " + listed + " " + unlisted + "; do curl -fs http://$host || echo refused; done"
		p.sees(script, "reached reached").Fails(t, 0, "The network is open; --exec-allow-host HOST narrows it.")
		p.sees(script, "refused refused", "--exec-network=false").Fails(t, 0, "The network is off.")
		p.sees(script, "reached refused", "--exec-allow-host", listed).
			Fails(t, 0, "The network is limited to "+listed+".", "Refused:\n  connect "+unlisted+" (--exec-allow-host "+unlisted+" allows it)\n")
		p.try("dm log").Fails(t, 0, "denied connect "+unlisted)
		p.sees(script, "reached refused", "--exec-allow-host", listed, "--no-history").Fails(t, 0, "may not connect to "+unlisted)
	})
}
