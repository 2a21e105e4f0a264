package peer

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
)

// maxArgument bounds a call's JSON. The largest is a digest of every host.
const maxArgument = 16 << 20

// Method is a call with a JSON argument and result. Its value is its path,
// which begins with the protocol's version.
type Method[Arg, Result any] string

// Call calls the method on another node. Its errors are those of Control.Open.
func (m Method[Arg, Result]) Call(ctx context.Context, c *Control, to Target, arg Arg) (result Result, err error) {
	call, err := post(string(m), arg)
	if err != nil {
		return result, err
	}
	return Fetch[Result](ctx, c, to, call)
}

func post[Arg any](path string, arg Arg) (Request, error) {
	body, err := json.Marshal(arg)
	return Request{Method: http.MethodPost, URI: path, Body: body}, err
}

// Serve registers answer for the calls that come to this node.
func (m Method[Arg, Result]) Serve(c *Control, answer func(context.Context, Arg) (Result, error)) {
	Stream[Arg](m).Serve(c, func(ctx context.Context, arg Arg, w io.Writer) error {
		result, err := answer(ctx, arg)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(result)
	})
}

// Stream is a Method whose result is bytes, of any length.
type Stream[Arg any] string

// Open makes the call, and returns its result, which the caller closes.
func (s Stream[Arg]) Open(ctx context.Context, c *Control, to Target, arg Arg) (io.ReadCloser, error) {
	call, err := post(string(s), arg)
	if err != nil {
		return nil, err
	}
	return c.Open(ctx, to, call)
}

// Serve registers answer for the calls that come to this node. If answer fails after it has
// written anything, the stream is reset, so the caller cannot take it for complete.
func (s Stream[Arg]) Serve(c *Control, answer func(context.Context, Arg, io.Writer) error) {
	c.Handle("POST "+string(s), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var arg Arg
		out := &watchedWriter{Writer: w}
		err := json.NewDecoder(io.LimitReader(r.Body, maxArgument)).Decode(&arg)
		if err == nil {
			err = answer(r.Context(), arg, out)
		}
		if err != nil && out.used {
			panic(http.ErrAbortHandler)
		}
		if err != nil {
			writeError(w, err)
		}
	}))
}

// watchedWriter records whether anything has been written.
type watchedWriter struct {
	io.Writer
	used bool
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	w.used = true
	return w.Writer.Write(p)
}
