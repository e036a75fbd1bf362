package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/mount"
)

// Checkpoint makes a checkpoint, and tells opts.Progress how far it is.
func (c *Client) Checkpoint(ctx context.Context, opts mount.CheckpointOptions) (made history.Pinned, err error) {
	body, err := json.Marshal(opts)
	if err != nil {
		return made, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "/v1/history/checkpoints", bytes.NewReader(body))
	if err != nil {
		return made, err
	}
	request.Header.Set("Accept", linesType)
	response, err := c.do(request)
	if err != nil {
		return made, err
	}
	defer response.Body.Close()
	decoder := json.NewDecoder(response.Body)
	if response.Header.Get("Content-Type") != linesType { // a daemon that is older than this command
		err = decoder.Decode(&made)
		return made, err
	}
	for {
		var line CheckpointLine
		switch err := decoder.Decode(&line); {
		case err != nil:
			return made, fmt.Errorf("the workspace stopped answering: %w", err)
		case line.Error != "":
			return made, errors.New(line.Error)
		case line.Checkpoint != nil:
			return *line.Checkpoint, nil
		case line.Progress != nil && opts.Progress != nil:
			opts.Progress(*line.Progress)
		}
	}
}
