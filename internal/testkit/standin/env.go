package standin

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"

	"github.com/deepmount/deepmount/backends/sandbox"
	"github.com/deepmount/deepmount/backends/sandbox/agentcore"
	"github.com/deepmount/deepmount/backends/sandbox/daytona"
	"github.com/deepmount/deepmount/backends/sandbox/deno"
	"github.com/deepmount/deepmount/backends/sandbox/e2b"
	"github.com/deepmount/deepmount/backends/sandbox/langsmith"
	"github.com/deepmount/deepmount/backends/sandbox/modal"
)

// Providers has the constructor of each kind.
var Providers = map[string]func() (sandbox.Provider, error){
	"modal": modal.New, "daytona": daytona.New, "deno": deno.New,
	"e2b": e2b.New, "langsmith": langsmith.New, "agentcore": agentcore.New,
}

// Credentials has the variable that holds each kind's secret.
var Credentials = map[string]string{ //nolint:gosec // These are names.
	"modal": "MODAL_TOKEN_SECRET", "daytona": "DAYTONA_API_KEY", "deno": "DENO_DEPLOY_TOKEN",
	"e2b": "E2B_API_KEY", "langsmith": "LANGSMITH_API_KEY", "agentcore": "AWS_ACCESS_KEY_ID",
}

// Env returns the variables, as NAME=VALUE, that lead an SDK to the stand-in and
// nowhere else: they blank the user's own settings of every vendor, and turn off
// configuration files, the instance metadata service, proxies and telemetry.
// The overrides come last.
func (s *Service) Env(overrides ...string) []string {
	env := map[string]string{}
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		vendor, _, _ := strings.Cut(name, "_")
		switch vendor {
		case "MODAL", "DAYTONA", "DENO", "E2B", "LANGSMITH", "LANGCHAIN", "AWS", "OTEL":
			env[name] = ""
		}
	}
	maps.Copy(env, map[string]string{
		"MODAL_CONFIG_PATH": os.DevNull, "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "*", "no_proxy": "*",
		"DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true", "DAYTONA_OTEL_ENABLED": "false", "LANGSMITH_TRACING": "false",
		Credentials[s.Kind]: Secret,
	})
	maps.Copy(env, s.env)
	var pairs []string
	for name, value := range env {
		pairs = append(pairs, name+"="+value)
	}
	return append(pairs, overrides...)
}

// environment is held while the process's variables lead to one stand-in.
var environment sync.Mutex

// Provider returns a provider that was made under Env. Parallel tests may call it.
func (s *Service) Provider(overrides ...string) (sandbox.Provider, error) {
	environment.Lock()
	defer environment.Unlock()
	for _, pair := range s.Env(overrides...) {
		name, value, _ := strings.Cut(pair, "=")
		if old, ok := os.LookupEnv(name); ok {
			defer func() { _ = os.Setenv(name, old) }()
		} else {
			defer func() { _ = os.Unsetenv(name) }()
		}
		if err := os.Setenv(name, value); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return Providers[s.Kind]()
}
