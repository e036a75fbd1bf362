package cli

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/mount"
)

const aboutPoints = `A point is a checkpoint's name, a step's number for the workspace as that step
left it, a number and ^ for the workspace as the step found it, or "now".`

func historyCommands() []command {
	return []command{logCommand(), diffCommand(), undoCommand(), checkpointCommand(), restoreCommand(), forgetCommand()}
}

func addHistoryFlags(flags *pflag.FlagSet, c *mount.Config) {
	h := &c.History
	flags.BoolVar(&h.Off, "no-history", h.Off, "keep no history")
	textFlag(flags, &h.MaxSize, "history-max-size", "drop the oldest steps beyond this `SIZE` on disk (default 1GiB)")
	textFlag(flags, &h.MaxAge, "history-max-age", "drop the steps older than this `AGE` (default 30d)")
	textFlag(flags, &h.MaxMemory, "history-max-memory", "keep memory routes' old content in this `SIZE` of RAM (default 64MiB, or 8MiB a thread)")
	listFlag(flags, &h.Exclude, "history-exclude", "leave what this `GLOB` matches out of the history (repeatable)")
}

// openStream returns the body of a GET, which the caller closes.
func openStream(ctx context.Context, c *api.Client, path string, query url.Values) (io.ReadCloser, error) {
	response, err := c.Do(ctx, http.MethodGet, path+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}
