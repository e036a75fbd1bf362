//go:build linux && soak

package inspector_test

import (
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func init() { harness.Patience = 15 * time.Minute }

func TestSoakOtherRoutes(t *testing.T) {
	t.Run("scenes", func(t *testing.T) { onRoutes(t, "everywhere", "overlay", "bolt") })
	t.Run("large", func(t *testing.T) { onRoutes(t, "large", "overlay") })
}

func TestSoakFirefox(t *testing.T) {
	t.Setenv("BROWSER", "firefox")
	t.Run("scenes", func(t *testing.T) { onRoutes(t, "everywhere", "bolt") })
	t.Run("large", TestALargeStep)
	t.Run("debugging", TestDebuggingARun)
	t.Run("project", TestReviewingARunInAProject)
	t.Run("threads", TestThreadsOverTCP)
	t.Run("stopping", TestStopping)
}
