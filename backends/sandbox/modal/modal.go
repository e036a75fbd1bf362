// Package modal reaches a Modal sandbox through Modal's own Go SDK.
package modal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	sdk "github.com/modal-labs/modal-client/go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/sandbox"
	"github.com/deepmount/deepmount/backends/sandbox/internal/rest"
	"github.com/deepmount/deepmount/internal/host/remote"
)

const (
	// defaultLifetime is long because it cannot be extended.
	defaultLifetime = 8 * time.Hour
	defaultImage    = "python:3.13-slim"
	appName         = "deepmount"
	chunkSize       = 1 << 20
	variables       = "MODAL_TOKEN_ID and MODAL_TOKEN_SECRET"
)

type provider struct {
	client *sdk.Client
	box    atomic.Pointer[sdk.Sandbox]
}

var _ remote.Namer = (*provider)(nil)

// New returns a provider for the account in MODAL_TOKEN_ID and MODAL_TOKEN_SECRET,
// or in ~/.modal.toml. An image is a registry tag, or the id of one that is built.
func New() (sandbox.Provider, error) {
	// The SDK's debug log would hold every command, and so the content of files.
	client, err := sdk.NewClientWithOptions(&sdk.ClientParams{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	return &provider{client: client}, nil
}

func (*provider) Kind() string { return "modal" }

// classify returns err as [sandbox.Provider] asks for it.
func classify(err error) error {
	if err == nil {
		return nil
	}
	if strings.Contains(err.Error(), "missing credentials") {
		return backends.Errorf(syscall.EACCES, "no credentials: set %s", variables)
	}
	switch status.Code(err) {
	case codes.Unauthenticated, codes.PermissionDenied:
		return backends.Errorf(syscall.EACCES, "the credentials were refused; check %s: %w", variables, err)
	case codes.ResourceExhausted:
		return &sandbox.BusyError{Message: status.Convert(err).Message()}
	case codes.InvalidArgument:
		return backends.Errorf(syscall.EINVAL, "%w", err)
	default:
		return err
	}
}

// gone is classify for a call about one sandbox.
func gone(err error) error {
	if status.Code(err) == codes.NotFound {
		return sandbox.ErrGone
	}
	return classify(err)
}

func (p *provider) Create(ctx context.Context, tag string, lifetime time.Duration) (string, time.Time, error) {
	return p.CreateNamed(ctx, remote.NewName(), tag, lifetime)
}

func (p *provider) CreateNamed(ctx context.Context, name, tag string, lifetime time.Duration) (string, time.Time, error) {
	app, err := p.client.Apps.FromName(ctx, appName, &sdk.AppFromNameParams{CreateIfMissing: true})
	if err != nil {
		return "", time.Time{}, classify(err)
	}
	image := p.client.Images.FromRegistry(cmp.Or(tag, defaultImage), nil)
	if strings.HasPrefix(tag, "im-") {
		image, err = p.client.Images.FromID(ctx, tag, nil)
		if err != nil {
			return "", time.Time{}, classify(err)
		}
	}
	lifetime = time.Duration(rest.Units(cmp.Or(lifetime, defaultLifetime), time.Second)) * time.Second
	box, err := p.client.Sandboxes.Create(ctx, app, image, &sdk.SandboxCreateParams{
		Name:    name,
		Timeout: lifetime,
		Command: []string{"sleep", "2147483647"}, // The image's own command might exit.
	})
	if err != nil {
		return "", time.Time{}, classify(err)
	}
	p.box.Store(box)
	return box.SandboxID, time.Now().Add(lifetime), nil
}

func (p *provider) find(ctx context.Context, id string) (*sdk.Sandbox, error) {
	if p.box.Load() == nil {
		box, err := p.client.Sandboxes.FromID(ctx, id, nil)
		if err != nil {
			return nil, gone(err)
		}
		p.box.CompareAndSwap(nil, box)
	}
	return p.box.Load(), nil
}

func (p *provider) Connect(ctx context.Context, id string, _ time.Duration) (time.Time, error) {
	box, err := p.find(ctx, id)
	if err != nil {
		return time.Time{}, err
	}
	exit, err := box.Poll(ctx, nil)
	if exit != nil {
		return time.Time{}, sandbox.ErrGone
	}
	return time.Time{}, gone(err)
}

func (p *provider) Run(ctx context.Context, line string) ([]byte, error) {
	process, err := p.box.Load().Exec(ctx, []string{"/bin/sh", "-c", "exec 2>&1; " + line}, &sdk.SandboxExecParams{Stderr: sdk.Ignore})
	if err != nil {
		return nil, classify(err)
	}
	return readOutput(ctx, process)
}

// readOutput does not classify its errors, since the process has started.
func readOutput(ctx context.Context, process *sdk.ContainerProcess) ([]byte, error) {
	// Reading takes no context, and ends when the stream is closed.
	defer context.AfterFunc(ctx, func() { _ = process.Stdout.Close() })()
	defer func() { _ = process.Stdout.Close() }()
	output, err := io.ReadAll(io.LimitReader(process.Stdout, rest.MaxReply))
	return output, cmp.Or(ctx.Err(), err)
}

// Upload pipes into cat, which is all that the SDK's own file calls amount to.
func (p *provider) Upload(ctx context.Context, name string, data []byte) (string, error) {
	path := "/tmp/" + name
	process, err := p.box.Load().Exec(ctx, []string{"/bin/sh", "-c", `exec 2>&1; cat >"$0" && echo ok`, path}, &sdk.SandboxExecParams{Stderr: sdk.Ignore})
	if err != nil {
		return "", classify(err)
	}
	// Writing takes no context either. The SDK gives up by itself in the end.
	written := make(chan error, 1)
	go func(data []byte) { written <- writeInput(process.Stdin, data) }(slices.Clone(data))
	select {
	case err = <-written:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return "", err
	}
	output, err := readOutput(ctx, process)
	if err == nil && string(output) != "ok\n" {
		err = fmt.Errorf("upload: %.200s", output)
	}
	return path, err
}

func writeInput(stdin io.WriteCloser, data []byte) error {
	for chunk := range slices.Chunk(data, chunkSize) {
		if _, err := stdin.Write(chunk); err != nil {
			return errors.Join(err, stdin.Close())
		}
	}
	return stdin.Close()
}

func (p *provider) Named(ctx context.Context, name, _ string) (string, error) {
	box, err := p.client.Sandboxes.FromName(ctx, appName, name, nil)
	if _, none := errors.AsType[sdk.NotFoundError](err); none {
		return "", nil
	}
	if err != nil {
		return "", classify(err)
	}
	return box.SandboxID, nil
}

func (p *provider) Destroy(ctx context.Context, id string) error {
	box, err := p.find(ctx, id)
	if err != nil {
		return err
	}
	_, err = box.Terminate(ctx, nil)
	return gone(err)
}

func (p *provider) Close() error {
	defer p.client.Close()
	if box := p.box.Load(); box != nil {
		return box.Detach()
	}
	return nil
}
