package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"rouse/internal/machine"
)

const (
	// gossipGrace is how long a node waits to hear of something that the caller
	// may just have made through another node.
	gossipGrace = 500 * time.Millisecond
	maxAnswer   = 256 << 20
)

// soon reports whether found holds, now or within gossipGrace.
func (s *Server) soon(ctx context.Context, found func() bool) bool {
	for deadline := time.Now().Add(gossipGrace); !found(); time.Sleep(gossipGrace / 50) {
		if s.Fleet.Control == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// atHost sends a request about one machine to its host, which has the facts.
// local takes it if that is this node, or if no node has the machine.
func (s *Server) atHost(local http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var listing machine.Listing
		s.soon(r.Context(), func() (found bool) {
			if _, err := s.Fleet.Host.Get(r.PathValue("id")); err == nil {
				return true
			}
			listing, found = s.Fleet.Machine(r.PathValue("id"))
			return found
		})
		if listing.Spec == nil || listing.Host == s.Fleet.Self || listing.App != r.PathValue("app") {
			local.ServeHTTP(w, r)
			return
		}
		answer(s, http.StatusOK, func(r *http.Request) (json.RawMessage, error) { return s.forward(r, listing) }).ServeHTTP(w, r)
	})
}

func (s *Server) forward(r *http.Request, to machine.Listing) (json.RawMessage, error) {
	body, err := readBody(r)
	if err != nil {
		return nil, err
	}
	ctx, isGet := r.Context(), r.Pattern == "GET "+machinePath
	if isGet {
		var cancel context.CancelFunc
		ctx, cancel = s.Fleet.Briefly(ctx, to.Host)
		defer cancel()
	}
	value, err := askNode[json.RawMessage](ctx, s, to.Host, r.Method, r.URL.RequestURI(), body)
	switch {
	case isGet && isSilence(err):
		return json.Marshal(showListing(to))
	case r.Method == http.MethodDelete && queryBool(r, "drain") && isSilence(err):
		return json.RawMessage(`{"ok":true}`), s.Fleet.Retire(ctx, to)
	case r.Method != http.MethodGet && !isSilence(err):
		s.Fleet.Refresh(ctx, to.Host)
	}
	return value, err
}

func isSilence(err error) bool {
	return errors.Is(err, machine.ErrUnreachable) || errors.Is(err, machine.ErrNoAnswer)
}

// openNode calls one of another node's peer routes, and returns the body of a
// successful answer. The node's own errors come back as an *Error.
func (s *Server) openNode(ctx context.Context, node, method, uri string, body []byte) (io.ReadCloser, error) {
	to, err := s.Fleet.Reach(node)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, method, uri, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	resp, err := s.Fleet.Control.Do(to, req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	failure := &Error{HTTPStatus: resp.StatusCode}
	if json.NewDecoder(io.LimitReader(resp.Body, maxRequestBytes)).Decode(failure) != nil {
		return nil, fmt.Errorf("%s answered %s: it may run another release", to, resp.Status)
	}
	return nil, failure
}

func askNode[T any](ctx context.Context, s *Server, node, method, uri string, body []byte) (value T, err error) {
	data, err := s.openNode(ctx, node, method, uri, body)
	if err != nil {
		return value, err
	}
	defer data.Close()
	if err := json.NewDecoder(io.LimitReader(data, maxAnswer)).Decode(&value); err != nil {
		return value, machine.Errorf(machine.ErrNoAnswer, "node %s did not finish its answer: %w", node, err)
	}
	return value, nil
}

// hostsOf returns the hosts of some machines, sorted.
func hostsOf(machines []machine.Listing) (hosts []string) {
	for _, m := range machines {
		hosts = append(hosts, m.Host)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}
