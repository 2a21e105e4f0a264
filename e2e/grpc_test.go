//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// serveGRPC never returns in a machine that has GRPC set. It echoes each message until
// the client ends the stream, or sends "enough".
func serveGRPC() {
	if os.Getenv("GRPC") == "" {
		return
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Getenv("PORT"))
	if err != nil {
		panic(err)
	}
	panic(grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		if method, _ := grpc.MethodFromServerStream(stream); method != "/test.Echo/Echo" {
			return status.Error(codes.Unimplemented, "only trailers")
		}
		for count := 0; ; count++ {
			var message wrapperspb.StringValue
			err := stream.RecvMsg(&message)
			if err != nil || message.GetValue() == "enough" {
				stream.SetTrailer(metadata.Pairs("count", fmt.Sprint(count)))
				if errors.Is(err, io.EOF) {
					return nil
				}
				return status.Error(codes.OutOfRange, "that is enough")
			}
			if err := stream.SendMsg(&message); err != nil {
				return err
			}
		}
	})).Serve(listener))
}

func TestGRPCWakesAMachineAndStreamsAcrossBothHops(t *testing.T) {
	c := newCluster(t, "edge ams --roles edge --https 127.0.0.1:0", "host ams --roles host")
	edge := c.nodes["edge"]
	a := edge.deploy("echo", settings{env: "GRPC = 1", service: suspends + "http_options.h2_backend = true", wake: "idle = '200ms'"})
	own := edge.importCertificate("echo.localhost", "--app", "echo")

	for addr, security := range map[string]credentials.TransportCredentials{
		edge.HTTP: insecure.NewCredentials(), edge.HTTPS: credentials.NewClientTLSFromCert(own.Roots, ""),
	} {
		conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(security), grpc.WithAuthority("echo.localhost"), grpc.WithNoProxy())
		Check(t, err)
		defer func() { _ = conn.Close() }()
		open := func() (grpc.ClientStream, func(string)) {
			stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/test.Echo/Echo")
			Check(t, err)
			return stream, func(text string) {
				var echo wrapperspb.StringValue
				Check(t, errors.Join(stream.SendMsg(wrapperspb.String(text)), stream.RecvMsg(&echo)))
				Equal(t, "the echo is whole", echo.GetValue() == text, true)
			}
		}
		a.await(machine.Suspended)
		stream, echo := open()
		echo("first")
		echo(strings.Repeat("large ", 500_000))
		header, err := stream.Header()
		Check(t, errors.Join(err, stream.CloseSend()))
		Contains(t, fmt.Sprint(header["server-timing"]), "desc=suspended")
		Equal(t, "the end", stream.RecvMsg(&wrapperspb.StringValue{}), io.EOF)
		Equal(t, "the trailer", fmt.Sprint(stream.Trailer()["count"]), "[2]")

		// The server ends a stream that its client keeps open.
		stream, echo = open()
		echo("first")
		Check(t, stream.SendMsg(wrapperspb.String("enough")))
		ErrorContains(t, stream.RecvMsg(&wrapperspb.StringValue{}), "OutOfRange", "that is enough")
		Equal(t, "the trailer", fmt.Sprint(stream.Trailer()["count"]), "[1]")

		var reply wrapperspb.StringValue
		Check(t, conn.Invoke(t.Context(), "/test.Echo/Echo", wrapperspb.String("unary"), &reply))
		Equal(t, "the reply", reply.GetValue(), "unary")
		ErrorContains(t, conn.Invoke(t.Context(), "/test.Echo/Other", &reply, &reply), "Unimplemented", "only trailers")
	}
}
