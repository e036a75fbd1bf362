package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/backends/shell"
	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format/patch"
)

func jobsCommand() command {
	return command{
		name: "jobs", summary: "List or stop what runs in a sandbox with --exec-keep",
		about: `A job is the processes that one command has started. Each is listed with the
last lines of its output, as are the last few that have ended.`,
		examples: `deepmount mount workspace --exec sandbox --exec-keep --exec-publish 8000
deepmount exec 'python3 -m http.server 8000 &'
deepmount jobs
deepmount jobs --output 1
deepmount jobs --stop 1`,
		setup: func(flags *pflag.FlagSet) runFunc {
			stop := flags.Int("stop", 0, "kill the processes of the job with this `ID`")
			output := flags.Int("output", 0, "print the last 64 KiB of output of the job with this `ID`")
			find, asJSON := addWorkspaceFlag(flags), addJSONFlag(flags)
			return func(ctx context.Context, e *env, _ []string) error {
				if flags.Changed("output") && (flags.Changed("stop") || *asJSON) {
					return usagef("--output takes no --stop or --json")
				}
				c, err := find()
				if err != nil {
					return err
				}
				if flags.Changed("stop") {
					return c.Call(ctx, http.MethodDelete, "/v1/jobs/"+strconv.Itoa(*stop), nil, nil)
				}
				var list api.JobList
				switch err := c.Call(ctx, http.MethodGet, "/v1/jobs", nil, &list); {
				case err != nil:
					return err
				case *asJSON:
					return printSafeJSON(e.stdout, list)
				case flags.Changed("output"):
					return printJobOutput(e, list.Jobs, *output)
				case len(list.Jobs) == 0:
					fmt.Fprintln(e.stderr, "No jobs: a command that ends in & leaves one.")
				}
				for _, job := range list.Jobs {
					printJob(e.stdout, job)
				}
				return nil
			}
		},
	}
}

func printJob(w io.Writer, job shell.Job) {
	const lastLines = 3
	fmt.Fprintf(w, "%d  %-10s  %s  %s\n", job.ID, job.State, job.Started.Local().Format(time.DateTime), cmp.Or(oneLine(job.Command), "(an interactive shell)"))
	lines := slices.Collect(strings.Lines(job.Output))
	for _, line := range lines[max(0, len(lines)-lastLines):] {
		fmt.Fprintf(w, "   | %s\n", oneLine(line))
	}
	if job.Killed != "" {
		fmt.Fprintf(w, "   %s\n", job.Killed)
	}
}

func printJobOutput(e *env, jobs []shell.Job, id int) error {
	i := slices.IndexFunc(jobs, func(job shell.Job) bool { return job.ID == id })
	if i < 0 {
		return fmt.Errorf("there is no job %d: `deepmount jobs` lists them", id)
	}
	if jobs[i].Truncated {
		fmt.Fprintln(e.stderr, "deepmount: the start of the output is no longer kept")
	}
	_, err := io.WriteString(e.stdout, patch.Printable(strings.ReplaceAll(jobs[i].Output, "\r\n", "\n")))
	return err
}
