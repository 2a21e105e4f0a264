package peer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"

	"rouse/internal/model/machine"
)

// maxErrorBytes bounds the body of an answer that is an error, and maxResultBytes that of a JSON result.
const (
	maxErrorBytes  = 1 << 20
	maxResultBytes = 256 << 20
)

// Request is one call to another node. Every call goes through Control.Open: a Method or a
// Stream, and an API request that is passed on to a machine's host.
type Request struct {
	Method string
	// URI is the path and the query.
	URI    string
	Header http.Header
	Body   []byte
}

// Open makes a call, and returns the body of a successful answer, which the caller closes.
//
// The error is of kind machine.ErrUnreachable if the node cannot have seen the request, and
// machine.ErrNoAnswer if the node may have acted on it. An error that the node itself
// returned is a *CalleeError.
func (c *Control) Open(ctx context.Context, to Target, call Request) (io.ReadCloser, error) {
	return send(ctx, c.transport, to, call, bytes.NewReader(call.Body))
}

func send(ctx context.Context, transport http.RoundTripper, to Target, call Request, body io.Reader) (io.ReadCloser, error) {
	url := "https://" + ControlPort.Of(to.Addr).String() + call.URI
	req, err := http.NewRequestWithContext(ctx, call.Method, url, body)
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, call.Header)
	req.Header.Set(calleeField, to.Name)

	resp, err := transport.RoundTrip(req)
	if errors.Is(err, machine.ErrUnreachable) {
		return nil, fmt.Errorf("%s cannot be reached: %w", to, err)
	}
	if err != nil {
		return nil, machine.Errorf(machine.ErrNoAnswer, "%s did not answer: %w", to, err)
	}
	if resp.StatusCode == http.StatusNoContent {
		return http.NoBody, resp.Body.Close()
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	return nil, readError(to, req, resp)
}

// Fetch makes a call whose result is JSON. An answer without content gives the zero value.
func Fetch[Result any](ctx context.Context, c *Control, to Target, call Request) (result Result, err error) {
	body, err := c.Open(ctx, to, call)
	if err != nil || body == http.NoBody {
		return result, err
	}
	defer body.Close()
	if err := json.NewDecoder(io.LimitReader(body, maxResultBytes)).Decode(&result); err != nil {
		return result, machine.Errorf(machine.ErrNoAnswer, "%s did not finish its answer: %w", to, err)
	}
	return result, nil
}
