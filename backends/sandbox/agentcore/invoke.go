package agentcore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/bedrockagentcore"
	"github.com/aws/aws-sdk-go-v2/service/bedrockagentcore/schemas"
	"github.com/aws/aws-sdk-go-v2/service/bedrockagentcore/types"
	"github.com/aws/smithy-go/transport/http/protocol/restjson1"

	"github.com/deepmount/deepmount/backends/internal/pace"
)

const (
	// longestCall is within the 15 minutes after which the service ends a call. A task
	// may last as long as a session.
	longestCall = 14 * time.Minute
	// maxTaskFailures is how many questions about a task may fail in a row.
	maxTaskFailures = 5
)

// answer is what the results of a tool say.
type answer struct {
	text   []byte
	failed bool
	task   string
	status types.TaskStatus
}

func (a *answer) add(result types.CodeInterpreterResult) {
	a.failed = a.failed || aws.ToBool(result.IsError)
	if streams := result.StructuredContent; streams != nil {
		a.text = append(append(a.text, aws.ToString(streams.Stdout)...), aws.ToString(streams.Stderr)...)
		a.task, a.status = cmp.Or(aws.ToString(streams.TaskId), a.task), cmp.Or(streams.TaskStatus, a.status)
		return
	}
	for _, block := range result.Content {
		a.text = append(a.text, aws.ToString(block.Text)...)
	}
}

// invoke calls a tool.
func (p *provider) invoke(ctx context.Context, tool types.ToolName, arguments types.ToolArguments) (a answer, err error) {
	request := sdk.InvokeCodeInterpreterInput{Name: tool, Arguments: &arguments}
	request.CodeInterpreterIdentifier, request.SessionId = split(*p.id.Load())
	reply, err := p.client.InvokeCodeInterpreter(ctx, &request, func(o *sdk.Options) {
		// The client's own protocol has one decoder, on which parallel streams would race.
		o.Protocol = restjson1.New(schemas.AmazonBedrockAgentCore)
	})
	if err != nil {
		return a, classify(err)
	}
	stream := reply.GetStream()
	defer func() { _ = stream.Close() }()
	results := 0
	for event := range stream.Events() {
		if result, ok := event.(*types.CodeInterpreterStreamOutputMemberResult); ok {
			results++
			a.add(result.Value)
		}
	}
	// Throttling may come inside the stream. That does not say that nothing ran, so
	// it is not classified.
	if err := stream.Err(); err != nil || results == 0 {
		return answer{}, cmp.Or(err, errors.New("the stream of results was cut"))
	}
	return a, nil
}

// Run makes a task of what may take longer than a call can.
func (p *provider) Run(ctx context.Context, line string) ([]byte, error) {
	if !pace.Fits(ctx, longestCall) {
		a, err := p.invoke(ctx, types.ToolNameExecuteCommand, types.ToolArguments{Command: &line})
		return a.text, err
	}
	started, err := p.invoke(ctx, types.ToolNameStartCommandExecution, types.ToolArguments{Command: &line})
	if err != nil {
		return nil, err
	}
	if started.task == "" {
		return nil, fmt.Errorf("no task was started: %.200s", started.text)
	}
	return p.await(ctx, started.task)
}

func (p *provider) await(ctx context.Context, task string) ([]byte, error) {
	var a answer
	failures := 0
	err := pace.Until(ctx, func() (done bool, err error) {
		a, err = p.invoke(ctx, types.ToolNameGetTask, types.ToolArguments{TaskId: &task})
		if err == nil {
			failures = 0
			return a.status != types.TaskStatusSubmitted && a.status != types.TaskStatusWorking, nil
		}
		failures++
		if failures < maxTaskFailures {
			return false, nil
		}
		return false, errors.New(err.Error()) // The command has started, whatever the class of this.
	})
	return a.text, err
}

// Upload writes to the session's working directory, the only place it may.
func (p *provider) Upload(ctx context.Context, name string, data []byte) (string, error) {
	a, err := p.invoke(ctx, types.ToolNameWriteFiles, types.ToolArguments{Content: []types.InputContentBlock{{Path: &name, Blob: data}}})
	if a.failed {
		err = fmt.Errorf("upload: %.200s", a.text)
	}
	return "./" + name, err
}
