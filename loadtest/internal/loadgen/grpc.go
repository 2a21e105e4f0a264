package loadgen

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/net/http2/hpack"
	"google.golang.org/protobuf/encoding/protowire"

	"rouse/internal/lab/example"
	"rouse/loadtest/internal/h2client"
)

// messageHead is the size of what precedes a message's text: gRPC's flag and length, and the field's tag.
const messageHead = 6

var (
	grpcFields = []hpack.HeaderField{{
		Name:  "content-type",
		Value: "application/grpc",
	}, {Name: "user-agent", Value: "rouse-loadtest"}, {Name: "te", Value: "trailers"}}
	echoes = workload{(*exchange).prepareEcho, (*exchange).checkEcho}
)

// SaturateCalls returns a ClosedLoop of unary gRPC calls over TLS, with that many on each connection.
func SaturateCalls(streams int) ClosedLoop { return echoes.closedLoop(streams) }

// Call calls one of the example app's gRPC methods on a new connection, and returns the answer's text.
func Call(ctx context.Context, edge Edge, app App, method string) (string, error) {
	conn, err := edge.dialer(app).Dial(ctx, time.Now().Add(time.Minute))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	e := newExchange()
	e.prepareCall(method, "")
	if err := conn.Do(&e.Stream); err != nil {
		return "", err
	}
	if err := e.checkCall(); err != nil {
		return "", err
	}
	text, size := protowire.ConsumeString(e.response.Bytes()[min(messageHead, e.response.Len()):])
	return text, protowire.ParseError(size)
}

func (e *exchange) prepareCall(method, text string) {
	e.response.Reset()
	e.message = appendMessage(e.message[:0], text)
	e.body.Reset(e.message)
	e.Request = h2client.Request{Method: http.MethodPost, Path: method, Fields: grpcFields, Body: &e.body, BodySize: len(e.message)}
}

func (e *exchange) checkCall() error {
	if err := checkStatus(&e.Stream); err != nil {
		return err
	}
	if e.GRPCStatus != "0" {
		return fmt.Errorf("a call went wrong: its grpc-status trailer is %q", e.GRPCStatus)
	}
	return nil
}

func (e *exchange) prepareEcho(app App, id int) {
	text := strconv.Itoa(id)
	e.prepareCall(example.EchoMethod, text)
	e.want = appendMessage(e.want[:0], app.Name+" "+text)
}

func (e *exchange) checkEcho() error {
	if err := e.checkCall(); err != nil {
		return err
	}
	if !bytes.Equal(e.response.Bytes(), e.want) {
		return errCorrupted
	}
	return nil
}

// appendMessage appends a google.protobuf.StringValue as gRPC frames it.
func appendMessage(out []byte, text string) []byte {
	const uncompressed, valueField = 0, 1
	out = append(out, uncompressed)
	out = binary.BigEndian.AppendUint32(out, uint32(protowire.SizeTag(valueField)+protowire.SizeBytes(len(text))))
	out = protowire.AppendTag(out, valueField, protowire.BytesType)
	return protowire.AppendString(out, text)
}
