package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/internal/host/project"
)

// reportLines is the most that a run's report lists of one thing.
const reportLines = 10

func announceRun(w io.Writer, s *settings) {
	changes, network := "are staged", "is off"
	if s.run.InPlace {
		changes = "go straight through, and can be undone"
	}
	if len(s.Exec.AllowHosts) > 0 {
		network = "is limited to " + strings.Join(s.Exec.AllowHosts, ", ")
	} else if s.Exec.Network {
		network = "is open; --exec-allow-host HOST narrows it"
	}
	fmt.Fprintf(w, "deepmount: changes to %s %s. The network %s.\n", showPath(s.run.Dir), changes, network)
}

// reportRun says what changed, what was refused, and what can be done next. A
// daemon that cannot tell has died, which the caller reports.
func reportRun(ctx context.Context, w io.Writer, c *api.Client, run project.Run, since time.Time) {
	var changed, refused []string
	query := url.Values{"since": {since.Format(time.RFC3339Nano)}, "after": {"0"}, "limit": {"1000"}}
	for page := (api.StepPage{More: true}); page.More; {
		page = api.StepPage{}
		_ = c.Call(ctx, http.MethodGet, "/v1/history/steps?"+query.Encode(), nil, &page)
		for _, step := range page.Steps {
			query.Set("after", fmt.Sprint(step.ID))
			for _, denial := range step.Denied {
				refused = append(refused, refusalLine(denial))
			}
			if run.InPlace && step.ChangeCount > 0 {
				changed = append(changed, fmt.Sprintf("step %d, %s: %s", step.ID, counted(step.ChangeCount, "change", "changes"), headline(&step)))
			}
		}
	}
	next := []string{"log", "diff", "undo"}
	if !run.InPlace {
		changed, next = stagedLines(ctx, c), []string{"diff --stat", "apply", "apply --discard"}
	}
	printSome(w, "Refused:", slices.Compact(slices.Sorted(slices.Values(refused))))
	printSome(w, "Changed:", changed)
	if len(changed) == 0 {
		fmt.Fprintln(w, "deepmount: nothing has changed.")
		return
	}
	for i, command := range next {
		next[i] = inFork(run.Fork, command)
	}
	fmt.Fprintln(w, "Next:", strings.Join(next, ", or "))
}

// inFork returns a command line for a run's fork, or without one, for its main work.
func inFork(fork, words string) string {
	if fork != "" {
		words += " --fork " + fork
	}
	return "deepmount " + words
}

func refusalLine(d history.Denial) string {
	if d.Op == "connect" {
		return fmt.Sprintf("connect %s (--exec-allow-host %[1]s allows it)", d.Path)
	}
	return d.Op + " " + d.Path
}

func printSome(w io.Writer, title string, lines []string) {
	if len(lines) > 0 {
		fmt.Fprintln(w, title)
	}
	for _, line := range lines[:min(len(lines), reportLines)] {
		fmt.Fprintln(w, " ", patch.Printable(line))
	}
	if len(lines) > reportLines {
		fmt.Fprintf(w, "  and %d more\n", len(lines)-reportLines)
	}
}
