package standin

import (
	"context"
	"encoding/base64"
	"net"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	pb "github.com/modal-labs/modal-client/go/proto/modal_proto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// modalServer is the control plane. Its traps: a sandbox lives for a day at most
// and cannot be extended, and the command router does not tell that one is over.
type modalServer struct {
	pb.UnimplementedModalClientServer
	*Service
}

// modalRouter runs commands.
type modalRouter struct {
	pb.UnimplementedTaskCommandRouterServer
	*Service
	processes sync.Map // by exec id
}

// modalProcess runs when its output is first read, by when its input is complete.
type modalProcess struct {
	mu    sync.Mutex
	stdin []byte
	fault Fault
	run   func() result
}

func (s *Service) serveModal() {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		s.t.Fatal(err)
	}
	m := &modalServer{Service: s}
	server := grpc.NewServer(grpc.UnaryInterceptor(m.admit), grpc.WaitForHandlers(true))
	pb.RegisterModalClientServer(server, m)
	pb.RegisterTaskCommandRouterServer(server, &modalRouter{Service: s})
	s.url = listener.Addr().String()
	s.env = map[string]string{"MODAL_SERVER_URL": "http://" + s.url, "MODAL_TOKEN_ID": "ak-standin"}
	if s.options.Alternate {
		s.env["MODAL_SANDBOX_V2"] = "0"
	}
	go func() { _ = server.Serve(listener) }()
	s.t.Cleanup(server.Stop)
}

func (m *modalServer) admit(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	m.trip()
	key, want := "x-modal-token-secret", Secret
	if strings.Contains(info.FullMethod, "TaskCommandRouter") {
		key, want = "authorization", "Bearer "+token()
	}
	if !slices.Contains(metadata.ValueFromIncomingContext(ctx, key), want) {
		return nil, status.Error(codes.Unauthenticated, "unknown token")
	}
	fault := none
	if method := path.Base(info.FullMethod); strings.HasPrefix(method, "Sandbox") {
		fault = m.next(&m.lifecycle)
	}
	if err := modalRefusal(fault); err != nil {
		return nil, err
	}
	answer, err := handle(ctx, request)
	if fault == Cut {
		return nil, modalRefusal(Drop)
	}
	return answer, err
}

// modalRefusal returns the answer to a call, if the fault is one by which it has no effect.
func modalRefusal(fault Fault) error {
	return map[Fault]error{
		Throttle: status.Error(codes.ResourceExhausted, "slow down"), Drop: status.Error(codes.Aborted, "upstream failed"),
	}[fault]
}

func token() string {
	return "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp":4102444800}`)) + ".x"
}

func (*modalServer) AuthTokenGet(context.Context, *pb.AuthTokenGetRequest) (*pb.AuthTokenGetResponse, error) {
	return pb.AuthTokenGetResponse_builder{Token: token()}.Build(), nil
}

func (*modalServer) AppGetOrCreate(context.Context, *pb.AppGetOrCreateRequest) (*pb.AppGetOrCreateResponse, error) {
	return pb.AppGetOrCreateResponse_builder{AppId: "ap-1"}.Build(), nil
}

func (*modalServer) EnvironmentGetOrCreate(context.Context, *pb.EnvironmentGetOrCreateRequest) (*pb.EnvironmentGetOrCreateResponse, error) {
	return &pb.EnvironmentGetOrCreateResponse{}, nil
}

func (*modalServer) ImageGetOrCreate(_ context.Context, r *pb.ImageGetOrCreateRequest) (*pb.ImageGetOrCreateResponse, error) {
	return pb.ImageGetOrCreateResponse_builder{
		ImageId: strings.TrimPrefix(r.GetImage().GetDockerfileCommands()[0], "FROM "),
		Result:  pb.GenericResult_builder{Status: pb.GenericResult_GENERIC_STATUS_SUCCESS}.Build(),
	}.Build(), nil
}

func (m *modalServer) createAs(id string, d *pb.Sandbox) error {
	lifetime := time.Duration(d.GetTimeoutSecs()) * time.Second
	if lifetime > 24*time.Hour {
		return status.Error(codes.InvalidArgument, "the timeout must be at most 86400 s")
	}
	m.create(id, d.GetName(), d.GetImageId(), lifetime)
	return nil
}

func (m *modalServer) SandboxCreateV2(_ context.Context, r *pb.SandboxCreateV2Request) (*pb.SandboxCreateV2Response, error) {
	id := newID("sb-")
	return pb.SandboxCreateV2Response_builder{SandboxId: id}.Build(), m.createAs(id, r.GetDefinition())
}

func (m *modalServer) SandboxGetFromNameV2(_ context.Context, r *pb.SandboxGetFromNameRequest) (*pb.SandboxGetFromNameResponse, error) {
	b := m.named(r.GetSandboxName())
	if b == nil {
		return nil, status.Error(codes.NotFound, "no such sandbox")
	}
	return pb.SandboxGetFromNameResponse_builder{SandboxId: b.ID}.Build(), nil
}

func (*modalServer) SandboxGetTaskIdV2(_ context.Context, r *pb.SandboxGetTaskIdRequest) (*pb.SandboxGetTaskIdResponse, error) { //nolint:revive // The protocol names it.
	return pb.SandboxGetTaskIdResponse_builder{TaskId: new(r.GetSandboxId())}.Build(), nil
}

// SandboxGetCommandRouterAccess must say https, which the SDK drops on loopback.
func (m *modalServer) SandboxGetCommandRouterAccess(context.Context, *pb.SandboxGetCommandRouterAccessRequest) (*pb.SandboxGetCommandRouterAccessResponse, error) {
	return pb.SandboxGetCommandRouterAccessResponse_builder{Jwt: token(), Url: "https://" + m.url}.Build(), nil
}

func (m *modalServer) SandboxWaitV2(_ context.Context, r *pb.SandboxWaitRequest) (*pb.SandboxWaitResponse, error) {
	if m.Box(r.GetSandboxId()) != nil {
		return &pb.SandboxWaitResponse{}, nil
	}
	return pb.SandboxWaitResponse_builder{Result: pb.GenericResult_builder{Status: pb.GenericResult_GENERIC_STATUS_TIMEOUT}.Build()}.Build(), nil
}

func (m *modalServer) SandboxTerminateV2(_ context.Context, r *pb.SandboxTerminateRequest) (*pb.SandboxTerminateResponse, error) {
	b := m.Box(r.GetSandboxId())
	if b == nil {
		return nil, status.Error(codes.NotFound, "no such sandbox")
	}
	b.Expire()
	return &pb.SandboxTerminateResponse{}, nil
}

func (m *modalRouter) TaskExecStart(_ context.Context, r *pb.TaskExecStartRequest) (*pb.TaskExecStartResponse, error) {
	b := m.Box(r.GetTaskId())
	if b == nil {
		return nil, status.Error(codes.NotFound, "no such task")
	}
	p := &modalProcess{fault: m.nextFault()}
	if err := modalRefusal(p.fault); err != nil {
		return nil, err
	}
	p.run = sync.OnceValue(func() result {
		p.mu.Lock()
		defer p.mu.Unlock()
		return b.run(p.stdin, r.GetCommandArgs()...)
	})
	m.processes.Store(r.GetExecId(), p)
	return &pb.TaskExecStartResponse{}, nil
}

func (m *modalRouter) process(id string) (*modalProcess, error) {
	value, _ := m.processes.Load(id)
	if p, ok := value.(*modalProcess); ok {
		return p, nil
	}
	return nil, status.Error(codes.NotFound, "no such process")
}

func (m *modalRouter) TaskExecStdinWrite(_ context.Context, r *pb.TaskExecStdinWriteRequest) (*pb.TaskExecStdinWriteResponse, error) {
	p, err := m.process(r.GetExecId())
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stdin = append(p.stdin[:r.GetOffset()], r.GetData()...)
	return &pb.TaskExecStdinWriteResponse{}, nil
}

func (m *modalRouter) TaskExecStdioRead(r *pb.TaskExecStdioReadRequest, stream grpc.ServerStreamingServer[pb.TaskExecStdioReadResponse]) error {
	m.trip()
	p, err := m.process(r.GetExecId())
	if err != nil {
		return err
	}
	defer m.processes.Delete(r.GetExecId())
	for chunk := range slices.Chunk(p.fault.shorten(p.run().stdout), 64<<10) {
		if err := stream.Send(pb.TaskExecStdioReadResponse_builder{Data: chunk}.Build()); err != nil {
			return err
		}
		if p.fault == Cut {
			return status.Error(codes.Unavailable, "the connection was reset")
		}
	}
	return nil
}
