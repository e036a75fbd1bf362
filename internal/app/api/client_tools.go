package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/deepmount/deepmount/tools"
)

// In this file, a tool's own failure is a [*tools.Error]; any other error means
// that the workspace was not reached.

func (c *Client) send(ctx context.Context, method, target string, body io.Reader) (*http.Response, error) {
	resp, err := c.Do(ctx, method, target, body)
	if refusal, ok := errors.AsType[*Error](err); ok {
		err = &tools.Error{Code: tools.Code(refusal.Code), Message: refusal.Message}
	}
	return resp, err
}

// exchange sends a request and decodes the answer into result.
func (c *Client) exchange(ctx context.Context, method, target string, body io.Reader, result any) error {
	resp, err := c.send(ctx, method, target, body)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err != nil {
		return fmt.Errorf("the workspace's answer was cut off: %w", err)
	}
	var failure Failure
	for _, into := range []any{&failure, result} {
		if err := json.Unmarshal(answer, into); err != nil {
			return fmt.Errorf("the workspace answered %s with %.200q: %w", resp.Status, answer, err)
		}
	}
	if failure.Error != "" {
		return &tools.Error{Code: failure.Code, Message: failure.Error}
	}
	return nil
}

// OfferedTools returns the tools that the workspace grants.
func (c *Client) OfferedTools(ctx context.Context) ([]Tool, error) {
	var list listing
	err := c.exchange(ctx, http.MethodGet, "/v1/tools", nil, &list)
	var granted []Tool
	for _, entry := range list.Tools {
		if tool, known := LookupTool(entry.Name); known {
			granted = append(granted, tool)
		}
	}
	return granted, err
}

// CallTool calls a tool. The result, a pointer, may be filled in despite an error.
func (c *Client) CallTool(ctx context.Context, name string, args, result any) error {
	body, err := json.Marshal(args)
	if err != nil {
		return err
	}
	return c.exchange(ctx, http.MethodPost, "/v1/tools/"+name, bytes.NewReader(body), result)
}

// Upload stores content, of any length, as a file.
func (c *Client) Upload(ctx context.Context, path, version string, content io.Reader) (result tools.WriteResult, err error) {
	query := url.Values{"path": {path}, "version": {version}}
	err = c.exchange(ctx, http.MethodPut, "/v1/files?"+query.Encode(), content, &result)
	return result, err
}

// Download writes a file's bytes to w.
func (c *Client) Download(ctx context.Context, path string, w io.Writer) error {
	resp, err := c.send(ctx, http.MethodGet, "/v1/files?path="+url.QueryEscape(path), nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(w, resp.Body); err != nil {
		return fmt.Errorf("the download of %s is incomplete: %w", path, err)
	}
	return nil
}
