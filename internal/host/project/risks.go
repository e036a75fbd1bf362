package project

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/config"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// Risk is a file or a directory that a program would later run, or take commands
// from, with the user's rights and without their asking for it.
type Risk struct{ Path, Reason string }

// runners are such paths, from any directory, and what runs them.
var runners = map[string]string{
	".envrc": "direnv", ".mise.toml": "mise", "mise.toml": "mise", "mise.local.toml": "mise",
	".husky": "git, through husky,", ".pre-commit-config.yaml": "git, through pre-commit,",
	"lefthook.yml": "git, through lefthook,", ".lefthook.yml": "git, through lefthook,", "lefthook-local.yml": "git, through lefthook,",
	".vscode/tasks.json": "your editor", ".vscode/settings.json": "your editor", ".zed/settings.json": "your editor",
	".nvim.lua": "your editor", ".exrc": "your editor", ".dir-locals.el": "your editor",
	".claude/settings.json": "an agent", ".claude/settings.local.json": "an agent", ".claude/hooks": "an agent", ".mcp.json": "an agent",
	".codex/config.toml": "an agent", ".gemini/settings.json": "an agent", ".cursor/mcp.json": "an agent", ".cursor/hooks.json": "an agent",
}

// packageDirs hold installed packages, which no one opens as a project.
var packageDirs = []string{"node_modules", "site-packages"}

// plainSetting matches what git init and git clone write.
var plainSetting = regexp.MustCompile(`^(core\.(repositoryformatversion|filemode|bare|logallrefupdates|worktree|ignorecase|precomposeunicode|symlinks)` +
	`|remote\.(url|fetch)|branch\.(remote|merge)|submodule\.(url|active)|extensions\.(objectformat|refstorage)|user\.(name|email))$`)

// Risks judges the staged changes to a directory.
type Risks struct {
	dir string
	// These remember, by directory, what its checkout's git reads, and whether it is a git directory.
	targets map[string][]Risk
	gitDirs map[string]bool
}

// NewRisks takes the real directory's canonical path.
func NewRisks(dir string) *Risks { return &Risks{dir, map[string][]Risk{}, map[string]bool{}} }

// Of returns the risk that a changed path is or lies in, with no reason if there is
// none. Paths are relative, and staged is the directory with its changes.
func (r *Risks) Of(ctx context.Context, staged backends.Backend, path string, before, after backends.Mode) Risk {
	if after == 0 || after.IsDir() {
		return Risk{}
	}
	if strings.EqualFold(filepath.Base(path), ".git") && before != 0 {
		return Risk{path, "it tells git where its settings and hooks are"}
	}
	installed := slices.ContainsFunc(strings.Split(path, "/"), func(name string) bool { return slices.Contains(packageDirs, name) })
	for dir := range tree.Above(path) {
		name := strings.TrimPrefix(path[len(dir):], "/")
		if risk := gitRisk(ctx, staged, dir, name, before); risk.Reason != "" && r.isGitDir(ctx, staged, dir) {
			return risk
		}
		for top := name; top != "" && !installed; top, _ = tree.Split(top) {
			if runner := runners[top]; runner != "" {
				return Risk{tree.Join(dir, top), runner + " runs what it says"}
			}
		}
	}
	host := filepath.Join(r.dir, path)
	for dir := range tree.Above(host) {
		for _, target := range r.targetsOf(dir) {
			if tree.Within(host, target.Path) && tree.Within(target.Path, r.dir) {
				return Risk{strings.TrimPrefix(target.Path[len(r.dir):], "/"), target.Reason}
			} else if tree.Within(target.Path, host) { // a symlink on the way there
				return Risk{path, target.Reason}
			}
		}
	}
	return Risk{}
}

// gitRisk judges a name, supposing that dir is a git directory.
func gitRisk(ctx context.Context, staged backends.Backend, dir, name string, before backends.Mode) Risk {
	path := tree.Join(dir, name)
	inWorktree := strings.HasPrefix(name, "worktrees/") && strings.Count(name, "/") == 2
	switch base := filepath.Base(name); {
	case tree.Within(name, "hooks") && !strings.HasSuffix(name, ".sample"):
		return Risk{tree.Join(dir, "hooks"), hookReason}
	case base == "git-rebase-todo" && hasExecLine(ctx, staged, path):
		return Risk{dir, "git rebase --continue runs what it says; it goes with the whole git directory, so name that"}
	case name == "commondir", inWorktree && base == "commondir" && before != 0:
		return Risk{path, "it tells git where its settings and hooks are"}
	case name == "config", name == "config.worktree", inWorktree && base == "config.worktree":
		if before != 0 || !isPlainConfig(ctx, staged, path) {
			return Risk{path, configReason}
		}
	}
	return Risk{}
}

const (
	hookReason   = "git runs it as a hook"
	configReason = "git's settings can name commands to run"
)

func (r *Risks) isGitDir(ctx context.Context, staged backends.Backend, dir string) bool {
	if _, known := r.gitDirs[dir]; !known {
		holds := func(name string) bool {
			n, _ := tree.Open(ctx, staged, tree.Join(dir, name)) // what cannot be read is no use to git either
			n.Release()
			return n.Exists()
		}
		r.gitDirs[dir] = strings.EqualFold(filepath.Base(dir), ".git") || holds("objects") && holds("refs")
	}
	return r.gitDirs[dir]
}

var execLine = regexp.MustCompile(`(?m)^\s*(x|exec)\s`)

func hasExecLine(ctx context.Context, staged backends.Backend, path string) bool {
	n, _ := tree.Open(ctx, staged, path) // then it is no file
	defer n.Release()
	text, err := n.Content(ctx, 1<<20)
	return !n.Mode.IsFile() || err != nil || execLine.Match(text)
}

func isPlainConfig(ctx context.Context, staged backends.Backend, path string) bool {
	n, _ := tree.Open(ctx, staged, path) // then it is no file
	defer n.Release()
	text, readErr := n.Content(ctx, 1<<20)
	settings, parseErr := parseSettings(text)
	unusual := slices.ContainsFunc(settings, func(s config.Option) bool { return !plainSetting.MatchString(s.Key) })
	return n.Mode.IsFile() && readErr == nil && parseErr == nil && !unusual
}

// parseSettings gives each key as section.name, in lower case and without its subsection.
func parseSettings(text []byte) (settings []config.Option, err error) {
	var parsed config.Config
	err = config.NewDecoder(bytes.NewReader(text)).Decode(&parsed)
	for _, section := range parsed.Sections {
		options := section.Options
		for _, sub := range section.Subsections {
			options = append(options, sub.Options...)
		}
		for _, o := range options {
			settings = append(settings, config.Option{Key: strings.ToLower(section.Name + "." + o.Key), Value: o.Value})
		}
	}
	return settings, err
}

// targetsOf returns the host paths at which the checkout at dir, if it is one, has
// hooks and settings. The real settings say so, since staged ones are a risk themselves.
func (r *Risks) targetsOf(dir string) []Risk {
	if targets, known := r.targets[dir]; known {
		return targets
	}
	gitDir := gitDirOf(dir)
	var targets []Risk
	add := func(path, reason string) {
		if real, err := filepath.EvalSymlinks(path); err == nil && real != path {
			targets = append(targets, Risk{real, reason})
		}
		targets = append(targets, Risk{path, reason})
	}
	text, err := os.ReadFile(gitDir + "/config")
	settings, _ := parseSettings(text) // those before an error count
	hooks := gitDir + "/hooks"
	for _, s := range settings {
		switch s.Key {
		case "core.hookspath":
			hooks = from(dir, s.Value)
			add(hooks, hookReason)
		case "include.path", "includeif.path":
			add(from(gitDir, s.Value), configReason)
		}
	}
	if err == nil {
		entries, _ := os.ReadDir(hooks) // there may be none
		for _, e := range entries {
			if !strings.HasSuffix(e.Name(), ".sample") {
				add(filepath.Join(hooks, e.Name()), hookReason)
			}
		}
	}
	r.targets[dir] = targets
	return targets
}
