package project

import "strings"

// agent is what a known coding agent needs of the user's own.
type agent struct {
	// settings are written through. One that ends in a slash is made if it is missing.
	settings []string
	// variables are the prefixes of those that are passed on, keys included.
	variables []string
}

var agents = map[string]agent{
	"aider":    {[]string{".aider/", ".aider.conf.yml"}, []string{"AIDER_", "ANTHROPIC_", "DEEPSEEK_", "GEMINI_", "OPENAI_", "OPENROUTER_"}},
	"claude":   {[]string{".claude/", ".claude.json", "$CLAUDE_CONFIG_DIR"}, []string{"ANTHROPIC_", "CLAUDE_"}},
	"codex":    {[]string{".codex/", "$CODEX_HOME"}, []string{"CODEX_", "OPENAI_"}},
	"gemini":   {[]string{".gemini/"}, []string{"GEMINI_"}},
	"opencode": {[]string{".config/opencode/", ".local/share/opencode/"}, []string{"ANTHROPIC_", "OPENAI_", "OPENCODE_"}},
}

func (a agent) takes(variable string) bool {
	for _, prefix := range a.variables {
		if strings.HasPrefix(variable, prefix) {
			return true
		}
	}
	return false
}
