package example

import (
	"context"
	"fmt"
	"net"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// GRPC names a variable that, if set, makes the app serve gRPC without TLS in place of HTTP/1.1.
const GRPC = "SERVE_GRPC"

// The app's gRPC methods are unary, and take and return a google.protobuf.StringValue.
const (
	grpcService = "example.Example"
	// EchoMethod answers with the app's name, a space and the request's text.
	EchoMethod = "/" + grpcService + "/Echo"
	// AboutMethod answers as AboutPath does.
	AboutMethod = "/" + grpcService + "/About"
)

func serveGRPC(listener net.Listener, port string) error {
	// Fixed windows spare a proxy the PINGs with which gRPC would size them. Those cost
	// most where each call has a connection to itself, as behind nginx.
	const window = 1 << 20
	// Workers keep their stacks, which leaves more of a shared core to a load test.
	const workers = 64
	server := grpc.NewServer(grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(window), grpc.NumStreamWorkers(workers))
	name := os.Getenv("FLY_APP_NAME")
	server.RegisterService(&grpc.ServiceDesc{ServiceName: grpcService, Methods: []grpc.MethodDesc{
		unaryMethod("Echo", func(text string) string { return name + " " + text }),
		unaryMethod("About", func(string) string { return fmt.Sprintln(os.Getpid(), port) }),
	}}, nil)
	return server.Serve(listener)
}

func unaryMethod(name string, answer func(text string) string) grpc.MethodDesc {
	handler := func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		var request wrapperspb.StringValue
		if err := decode(&request); err != nil {
			return nil, err
		}
		return wrapperspb.String(answer(request.GetValue())), nil
	}
	return grpc.MethodDesc{MethodName: name, Handler: handler}
}
