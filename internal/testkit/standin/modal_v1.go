package standin

import (
	"context"

	pb "github.com/modal-labs/modal-client/go/proto/modal_proto"
)

// The calls for Modal's V1 sandboxes, whose ids have 22 characters after "sb-".

func (m *modalServer) SandboxCreate(_ context.Context, r *pb.SandboxCreateRequest) (*pb.SandboxCreateResponse, error) {
	id := newID("sb-V1")
	return pb.SandboxCreateResponse_builder{SandboxId: id}.Build(), m.createAs(id, r.GetDefinition())
}

func (m *modalServer) SandboxGetFromName(ctx context.Context, r *pb.SandboxGetFromNameRequest) (*pb.SandboxGetFromNameResponse, error) {
	return m.SandboxGetFromNameV2(ctx, r)
}

func (m *modalServer) SandboxGetTaskId(ctx context.Context, r *pb.SandboxGetTaskIdRequest) (*pb.SandboxGetTaskIdResponse, error) { //nolint:revive // The protocol names it.
	return m.SandboxGetTaskIdV2(ctx, r)
}

func (m *modalServer) TaskGetCommandRouterAccess(context.Context, *pb.TaskGetCommandRouterAccessRequest) (*pb.TaskGetCommandRouterAccessResponse, error) {
	return pb.TaskGetCommandRouterAccessResponse_builder{Jwt: token(), Url: "https://" + m.url}.Build(), nil
}

func (m *modalServer) SandboxWait(ctx context.Context, r *pb.SandboxWaitRequest) (*pb.SandboxWaitResponse, error) {
	return m.SandboxWaitV2(ctx, r)
}

func (m *modalServer) SandboxTerminate(ctx context.Context, r *pb.SandboxTerminateRequest) (*pb.SandboxTerminateResponse, error) {
	return m.SandboxTerminateV2(ctx, r)
}
