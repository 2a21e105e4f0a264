package apiserver

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"rouse/internal/base/plaintext"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

// These tell a machine's host whose token made a request that is passed on. See userOf and tokenAppOf.
const (
	userHeader     = "Rouse-User"
	tokenAppHeader = "Rouse-Token-App"
)

// atHost passes a request about one machine on to the machine's host, which has the facts.
// The route's own handler answers if that host is this node, or if no node has the machine.
func (s *Server) atHost(local route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		listing, remote := s.findRemote(r.Context(), r.PathValue("id"))
		if !remote || listing.App != r.PathValue("app") {
			local.handler.ServeHTTP(w, r)
			return
		}
		forward := func(r *http.Request) (json.RawMessage, error) { return s.forward(r, listing) }
		answer(s, local.status, forward).ServeHTTP(w, r)
	})
}

// findRemote returns a machine that another host has, or has lately destroyed.
func (s *Server) findRemote(ctx context.Context, id string) (listing cluster.Listing, found bool) {
	s.awaitGossip(ctx, func() bool {
		if _, err := s.Fleet.Host.Get(id); err == nil {
			return true
		}
		listing, found = s.Fleet.Machine(id)
		if !found {
			listing, found = s.Fleet.Departed(id)
		}
		return found
	})
	return listing, found && listing.Host != s.Fleet.Self
}

// forward returns the answer of a machine's host. If the host does not answer, the view stands
// in for a GET of the machine, and a DELETE with ?drain retires the machine.
func (s *Server) forward(r *http.Request, to cluster.Listing) (json.RawMessage, error) {
	body, err := readBody(r)
	if err != nil {
		return nil, err
	}
	ctx := r.Context()
	isGet := r.Pattern == "GET "+machinePath
	if isGet || strings.HasSuffix(r.Pattern, "/lease") {
		var cancel context.CancelFunc
		ctx, cancel = s.Fleet.QuickCall(ctx, to.Host)
		defer cancel()
	}
	value, err := fetch[json.RawMessage](ctx, s, to.Host, peer.Request{
		Method: r.Method,
		URI:    r.URL.RequestURI(),
		Header: http.Header{api.NonceHeader: {nonceOf(r)}, userHeader: {plaintext.Escape(userOf(r))}, tokenAppHeader: {tokenAppOf(r)}},
		Body:   body,
	})
	switch {
	case isGet && isUnanswered(err):
		return json.Marshal(showListing(to))
	case r.Pattern == "DELETE "+machinePath && queryBool(r, "drain") && isUnanswered(err):
		return json.RawMessage(`{"ok":true}`), s.Fleet.Retire(ctx, to)
	case r.Method != http.MethodGet && !isUnanswered(err):
		s.Fleet.Refresh(ctx, to.Host)
	}
	return value, err
}

func isUnanswered(err error) bool {
	return errors.Is(err, machine.ErrUnreachable) || errors.Is(err, machine.ErrNoAnswer)
}

func get(uri string) peer.Request { return peer.Request{Method: http.MethodGet, URI: uri} }

// fetch calls one of another node's peer routes. An error from that route comes back as its *api.Error.
func fetch[T any](ctx context.Context, s *Server, node string, call peer.Request) (value T, err error) {
	to, err := s.Fleet.Reach(node)
	if err != nil {
		return value, err
	}
	value, err = peer.Fetch[T](ctx, s.Fleet.Control, to, call)
	return value, calleeAnswer(err)
}

// calleeAnswer returns the *api.Error with which another node's route failed, or else err.
func calleeAnswer(err error) error {
	if callee, ok := errors.AsType[*peer.CalleeError](err); ok {
		return callee.Answer
	}
	return err
}

// hostsOf returns the hosts of some machines, sorted.
func hostsOf(machines []cluster.Listing) (hosts []string) {
	for _, m := range machines {
		hosts = append(hosts, m.Host)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}
