package remote_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/internal/testkit/standin"
)

// TestVendorSDKs shows that the stand-ins speak the real protocols. Modal's and
// AgentCore's need no such test: the providers reach them through the vendors' SDKs.
func TestVendorSDKs(t *testing.T) {
	t.Parallel()
	witness, err := os.ReadFile("witness.mjs")
	if err != nil {
		t.Fatal(err)
	}
	for _, kind := range []string{"daytona", "deno", "e2b", "langsmith"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := standin.Start(t, kind, standin.Options{})
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			node := exec.CommandContext(ctx, "node", "--input-type=module", "-", kind)
			node.Dir, node.Stdin = "../../.cache/remote", strings.NewReader(string(witness))
			node.Env = s.Env("PATH="+os.Getenv("PATH"), "HOME="+t.TempDir())
			output, err := node.CombinedOutput()
			if err != nil || !strings.HasSuffix(string(output), "witnessed\n") {
				t.Fatalf("%v (test/remote/setup.sh installs the SDKs)\n%s", err, output)
			}
			if s.Trips() == 0 || len(s.Boxes()) != 0 {
				t.Errorf("the stand-in saw %d requests, and has %d sandboxes left", s.Trips(), len(s.Boxes()))
			}
		})
	}
}
