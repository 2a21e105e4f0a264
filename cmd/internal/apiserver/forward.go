package apiserver

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"rouse/internal/base/plaintext"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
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

// userHeader carries userOf between nodes.
const userHeader = "Rouse-User"

// atHost sends a request about one machine to its host, which has the facts.
// The route takes it here if that is this node, or if no node has the machine.
func (s *Server) atHost(local route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var listing cluster.Listing
		s.soon(r.Context(), func() (found bool) {
			if _, err := s.Fleet.Host.Get(r.PathValue("id")); err == nil {
				return true
			} else if listing, found = s.Fleet.Machine(r.PathValue("id")); !found {
				listing, found = s.Fleet.Departed(r.PathValue("id"))
			}
			return found
		})
		if listing.Spec == nil || listing.Host == s.Fleet.Self || listing.App != r.PathValue("app") {
			local.handler.ServeHTTP(w, r)
			return
		}
		answer(s, local.status, func(r *http.Request) (json.RawMessage, error) { return s.forward(r, listing) }).ServeHTTP(w, r)
	})
}

func (s *Server) forward(r *http.Request, to cluster.Listing) (json.RawMessage, error) {
	body, err := readBody(r)
	if err != nil {
		return nil, err
	}
	ctx := r.Context()
	isGet := r.Pattern == "GET "+machinePath
	if isGet || strings.HasSuffix(r.Pattern, "/lease") {
		var cancel context.CancelFunc
		ctx, cancel = s.Fleet.Briefly(ctx, to.Host)
		defer cancel()
	}
	header := http.Header{api.NonceHeader: {nonceOf(r)}, userHeader: {plaintext.Escape(userOf(r))}}
	value, err := askNode[json.RawMessage](ctx, s, to.Host, r.Method, r.URL.RequestURI(), &content{header, body})
	switch {
	case isGet && isSilence(err):
		return json.Marshal(showListing(to))
	case r.Pattern == "DELETE "+machinePath && queryBool(r, "drain") && isSilence(err):
		return json.RawMessage(`{"ok":true}`), s.Fleet.Retire(ctx, to)
	case r.Method != http.MethodGet && !isSilence(err):
		s.Fleet.Refresh(ctx, to.Host)
	}
	return value, err
}

func isSilence(err error) bool {
	return errors.Is(err, machine.ErrUnreachable) || errors.Is(err, machine.ErrNoAnswer)
}

// content is what a request to another node has besides its address.
type content struct {
	header http.Header
	body   []byte
}

// openNode calls one of another node's peer routes, and returns the body of a
// successful answer. The node's own errors come back as an *Error.
func (s *Server) openNode(ctx context.Context, node, method, uri string, sent *content) (io.ReadCloser, error) {
	to, err := s.Fleet.Reach(node)
	if err != nil {
		return nil, err
	}
	sent = cmp.Or(sent, &content{})
	req, err := http.NewRequestWithContext(ctx, method, uri, bytes.NewReader(sent.body))
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, sent.header)
	resp, err := s.Fleet.Control.Do(to, req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusNoContent {
		return http.NoBody, resp.Body.Close()
	} else if resp.StatusCode < http.StatusMultipleChoices {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	failure := &api.Error{HTTPStatus: resp.StatusCode}
	if json.NewDecoder(io.LimitReader(resp.Body, maxRequestBytes)).Decode(failure) != nil {
		return nil, fmt.Errorf("%s answered %s: it may run another release", to, resp.Status)
	}
	return nil, failure
}

func askNode[T any](ctx context.Context, s *Server, node, method, uri string, sent *content) (value T, err error) {
	data, err := s.openNode(ctx, node, method, uri, sent)
	if err != nil {
		return value, err
	}
	defer data.Close()
	if data == http.NoBody {
		return value, nil
	} else if err := json.NewDecoder(io.LimitReader(data, maxAnswer)).Decode(&value); err != nil {
		return value, machine.Errorf(machine.ErrNoAnswer, "node %s did not finish its answer: %w", node, err)
	}
	return value, nil
}

// hostsOf returns the hosts of some machines, sorted.
func hostsOf(machines []cluster.Listing) (hosts []string) {
	for _, m := range machines {
		hosts = append(hosts, m.Host)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}
