// Package project works out what `deepmount run` shows a coding agent: the
// project at its own path, the user's toolchains, and nothing else of theirs.
package project

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/review"
)

// GitRoute is where the workspace has a git directory that lies outside the project.
const GitRoute = review.GitRoute

// Project is a directory that an agent works on.
type Project struct {
	Dir string
	// GitDir is its repository, if that is elsewhere, as a linked worktree's is.
	GitDir string
	// runs is the directory that holds the state of each of its runs.
	runs string
}

// Find returns the project around a canonical path: the nearest directory that has
// had a run or is the top of a git checkout, or else the path itself.
func Find(path string) (Project, error) {
	for dir := path; ; dir = filepath.Dir(dir) {
		p, err := at(dir)
		// A home directory that is a repository is not the project of all below it.
		if err == nil && (exists(p.runs) || exists(dir+"/.git")) {
			return p, nil
		}
		if dir == "/" {
			return at(path)
		}
	}
}

func at(dir string) (Project, error) {
	own, err := state.Default(dir)
	if err != nil {
		return Project{}, err
	}
	if tree.Within(own, dir) || tree.Within(home(), dir) {
		return Project{}, fmt.Errorf("%s holds your home or deepmount's state, so it cannot be a project: go to the project's own directory", dir)
	}
	return Project{Dir: dir, GitDir: LinkedGitDir(dir), runs: filepath.Join(filepath.Dir(own), "runs", filepath.Base(own))}, nil
}

// LinkedGitDir returns the repository of the checkout at dir, if that is outside it.
func LinkedGitDir(dir string) string {
	if gitDir := gitDirOf(dir); !tree.Within(gitDir, dir) && exists(gitDir+"/HEAD") && exists(gitDir+"/objects") {
		return gitDir
	}
	return ""
}

// gitDirOf returns where the checkout at dir, if it is one, has its objects and settings.
func gitDirOf(dir string) string {
	gitDir, linked := strings.CutPrefix(firstLine(dir+"/.git"), "gitdir: ")
	if !linked {
		return filepath.Join(dir, ".git")
	}
	gitDir = from(dir, gitDir)
	common, _ := state.Canonical(from(gitDir, firstLine(gitDir+"/commondir"))) // then it has none
	return common
}

// from returns a path that may be relative to dir.
func from(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

func firstLine(file string) string {
	text, _ := os.ReadFile(file)
	line, _, _ := strings.Cut(string(text), "\n")
	return strings.TrimSpace(line)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// home is the user's, or a stand-in for a user who has none.
func home() string {
	if dir, err := os.UserHomeDir(); err == nil && filepath.IsAbs(dir) && dir != "/" {
		return filepath.Clean(dir)
	}
	return "/home/agent"
}
