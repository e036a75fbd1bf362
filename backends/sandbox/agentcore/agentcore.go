// Package agentcore reaches a session of an AWS Bedrock AgentCore code
// interpreter through the AWS SDK.
package agentcore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	sdk "github.com/aws/aws-sdk-go-v2/service/bedrockagentcore"
	"github.com/aws/aws-sdk-go-v2/service/bedrockagentcore/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/web"
	"github.com/deepmount/deepmount/backends/sandbox"
	"github.com/deepmount/deepmount/backends/sandbox/internal/rest"
	"github.com/deepmount/deepmount/internal/host/remote"
)

const (
	// defaultLifetime is the longest allowed, because it cannot be extended.
	defaultLifetime    = 8 * time.Hour
	defaultInterpreter = "aws.codeinterpreter.v1"
	variables          = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
)

type provider struct {
	client *sdk.Client
	id     atomic.Pointer[string]
}

var _ remote.Namer = (*provider)(nil)

// New returns a provider for the account and region that the usual AWS settings
// name. An image is a code interpreter's identifier. An id is a session's, after
// "INTERPRETER/" unless it is one of the built-in interpreter.
func New() (sandbox.Provider, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	settings, err := config.LoadDefaultConfig(ctx, config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, err
	}
	if _, err := settings.Credentials.Retrieve(ctx); err != nil {
		return nil, fmt.Errorf("no credentials: set %s (%w)", variables, err)
	}
	if settings.Region == "" {
		return nil, errors.New("no region: set AWS_REGION")
	}
	// The SDK's own retries would run a command twice.
	return &provider{client: sdk.NewFromConfig(settings, func(o *sdk.Options) { o.Retryer = aws.NopRetryer{} })}, nil
}

func (*provider) Kind() string { return "agentcore" }

func split(id string) (interpreter, session *string) {
	if interpreter, session, ok := strings.Cut(id, "/"); ok {
		return &interpreter, &session
	}
	return new(defaultInterpreter), &id
}

// classify returns the error of a request as [sandbox.Provider] asks for it.
func classify(err error) error {
	failure, ok := errors.AsType[smithy.APIError](err)
	if !ok {
		return err
	}
	switch failure.ErrorCode() {
	case "ThrottlingException", "ServiceQuotaExceededException":
		busy := &sandbox.BusyError{Message: failure.ErrorMessage()}
		if reply, ok := errors.AsType[*awshttp.ResponseError](err); ok {
			busy.RetryAfter = web.RetryAfter(reply.Response.Header)
		}
		return busy
	case "AccessDeniedException", "UnrecognizedClientException", "InvalidSignatureException", "ExpiredTokenException":
		// The message is left out, as it may quote the signed request and its token.
		return backends.Errorf(syscall.EACCES, "the credentials were refused; check %s: %s", variables, failure.ErrorCode())
	case "ValidationException", "ResourceNotFoundException":
		return backends.Errorf(syscall.EINVAL, "%w", failure)
	}
	return err
}

// gone is classify for a call about one session.
func gone(err error) error {
	if _, ok := errors.AsType[*types.ResourceNotFoundException](err); ok {
		return sandbox.ErrGone
	}
	return classify(err)
}

func (p *provider) Create(ctx context.Context, interpreter string, lifetime time.Duration) (string, time.Time, error) {
	return p.CreateNamed(ctx, remote.NewName(), interpreter, lifetime)
}

func (p *provider) CreateNamed(ctx context.Context, name, interpreter string, lifetime time.Duration) (string, time.Time, error) {
	session, err := p.client.StartCodeInterpreterSession(ctx, &sdk.StartCodeInterpreterSessionInput{
		CodeInterpreterIdentifier: new(cmp.Or(interpreter, defaultInterpreter)),
		Name:                      &name,
		SessionTimeoutSeconds:     new(int32(rest.Units(cmp.Or(lifetime, defaultLifetime), time.Second))),
	})
	if err != nil {
		return "", time.Time{}, classify(err)
	}
	if interpreter != "" {
		interpreter += "/"
	}
	return interpreter + aws.ToString(session.SessionId), time.Time{}, nil
}

func (p *provider) Connect(ctx context.Context, id string, _ time.Duration) (time.Time, error) {
	var request sdk.GetCodeInterpreterSessionInput
	request.CodeInterpreterIdentifier, request.SessionId = split(id)
	session, err := p.client.GetCodeInterpreterSession(ctx, &request)
	if err != nil {
		return time.Time{}, gone(err)
	}
	if session.Status == types.CodeInterpreterSessionStatusTerminated {
		return time.Time{}, sandbox.ErrGone
	}
	p.id.Store(&id)
	if session.CreatedAt == nil || session.SessionTimeoutSeconds == nil {
		return time.Time{}, nil
	}
	return session.CreatedAt.Add(time.Duration(*session.SessionTimeoutSeconds) * time.Second), nil
}

func (p *provider) Named(ctx context.Context, name, interpreter string) (string, error) {
	interpreter = cmp.Or(interpreter, defaultInterpreter)
	request := sdk.ListCodeInterpreterSessionsInput{
		CodeInterpreterIdentifier: &interpreter, Status: types.CodeInterpreterSessionStatusReady, MaxResults: new(int32(100)),
	}
	for {
		page, err := p.client.ListCodeInterpreterSessions(ctx, &request)
		if err != nil {
			return "", classify(err)
		}
		for _, session := range page.Items {
			if aws.ToString(session.Name) == name {
				return interpreter + "/" + aws.ToString(session.SessionId), nil
			}
		}
		request.NextToken = page.NextToken
		if aws.ToString(page.NextToken) == "" {
			return "", nil
		}
	}
}

func (p *provider) Destroy(ctx context.Context, id string) error {
	var request sdk.StopCodeInterpreterSessionInput
	request.CodeInterpreterIdentifier, request.SessionId = split(id)
	_, err := p.client.StopCodeInterpreterSession(ctx, &request)
	return gone(err)
}

func (*provider) Close() error { return nil }
