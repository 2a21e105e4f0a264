package peer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"rouse/internal/model/machine"
)

// maxArgument bounds a call's JSON. The largest is a digest of every host.
const maxArgument = 16 << 20

// kinds are the errors that keep their identity between nodes. A callee's own
// trouble in reaching a third node is not among them.
var kinds = map[string]error{
	"not_found": machine.ErrNotFound, "invalid": machine.ErrInvalid, "name_taken": machine.ErrNameTaken,
	"precondition": machine.ErrPrecondition, "no_room": machine.ErrNoRoom, "outbid": machine.ErrOutbid,
}

type failure struct {
	Kind    string `json:"kind,omitempty"`
	Message string `json:"error"`
}

// Method is a call with a JSON argument and result. Its value is its path,
// which begins with the protocol's version.
type Method[Arg, Result any] string

// Call makes the call.
func (m Method[Arg, Result]) Call(ctx context.Context, c *Control, to Target, arg Arg) (result Result, err error) {
	body, err := Stream[Arg](m).Open(ctx, c, to, arg)
	if err != nil {
		return result, err
	}
	defer body.Close()
	if err := json.NewDecoder(body).Decode(&result); err != nil {
		return result, machine.Errorf(machine.ErrNoAnswer, "%s did not finish its answer: %w", to, err)
	}
	return result, nil
}

// Serve has answer take the calls that come to this node.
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
	data, err := json.Marshal(arg)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, string(s), bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	resp, err := c.Do(to, req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	var f failure
	if json.NewDecoder(io.LimitReader(resp.Body, maxArgument)).Decode(&f) != nil || f.Message == "" {
		return nil, fmt.Errorf("%s answered %s to %s: it may run another release", to, resp.Status, s)
	}
	if kind := kinds[f.Kind]; kind != nil {
		return nil, machine.Errorf(kind, "%s", f.Message)
	}
	return nil, fmt.Errorf("%s: %s", to, f.Message)
}

// Serve has answer take the calls that come to this node. An error after its
// first write breaks the stream off.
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
		} else if err != nil {
			writeFailure(w, err)
		}
	}))
}

func writeFailure(w http.ResponseWriter, err error) {
	f := failure{Message: err.Error()}
	for name, kind := range kinds {
		if errors.Is(err, kind) {
			f.Kind = name
		}
	}
	w.WriteHeader(http.StatusUnprocessableEntity)
	_ = json.NewEncoder(w).Encode(f) // fails only if the caller has left
}

type watchedWriter struct {
	io.Writer
	used bool
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	w.used = true
	return w.Writer.Write(p)
}
