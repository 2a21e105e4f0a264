package apiserver

import (
	"context"
	"net/http"
	"reflect"
	"strings"
	"time"

	"rouse/internal/model/machine"
)

// route is one operation of the API, with all that the OpenAPI document says of it.
type route struct {
	pattern string
	summary string
	// description is Markdown for the OpenAPI document and the manual's table of routes.
	description string
	status      int
	query       []string
	// request and response are the types of the JSON bodies, or nil.
	request, response reflect.Type
	// media is the content type of a response that is a stream.
	media string
	// atHost is set if the machine's host answers the route.
	atHost bool
	// leased is set if the route needs the nonce while the machine is leased.
	leased  bool
	handler http.Handler
}

// none is the response of a route that has no body.
type none struct{}

func jsonRoute[T any](s *Server, pattern string, status int, handle func(*http.Request) (T, error), summary string) route {
	r := route{pattern: pattern, summary: summary, status: status, response: reflect.TypeFor[T]()}
	timeout := transferTimeout
	if r.uploads() {
		timeout = uploadTimeout
	}
	r.handler = answerWithin(s, timeout, status, handle)
	return r
}

func (r route) uploads() bool {
	return r.pattern == "POST /v1/bundles" || r.pattern == "PUT /v1/blobs/{digest}" || r.pattern == importRoute
}

func streamRoute(pattern, media string, handle http.Handler, summary string) route {
	return route{pattern: pattern, summary: summary, status: http.StatusOK, media: media, handler: handle}
}

// machineRoute makes a route of a function that acts on the machine in the path. In pattern, M stands for machinePath.
func machineRoute[T any](s *Server, pattern string, status int, handle func(*http.Request, machine.Status) (T, error), summary string) route {
	method, rest, _ := strings.Cut(pattern, " M")
	r := jsonRoute(s, method+" "+machinePath+rest, status, func(r *http.Request) (value T, err error) {
		status, err := s.findMachine(r)
		if err != nil {
			return value, err
		}
		ctx, cancel := context.WithTimeout(r.Context(), opLockTimeout)
		defer cancel()
		if r.Method != http.MethodGet {
			defer s.Fleet.Refresh(ctx, s.Fleet.Self)
		}
		return handle(r.WithContext(ctx), status)
	}, summary)
	r.atHost = true
	return r
}

// leasedRoute is machineRoute for a change that a lease reserves to its holder.
func leasedRoute[T any](s *Server, pattern string, handle func(*http.Request, machine.Status) (T, error), summary string) route {
	r := machineRoute(s, pattern, http.StatusOK, func(r *http.Request, status machine.Status) (value T, err error) {
		if err := s.Fleet.Host.CheckLease(status.ID, nonceOf(r)); err != nil {
			return value, err
		}
		return handle(r.WithContext(machine.WithNonce(r.Context(), nonceOf(r))), status)
	}, summary)
	r.leased = true
	return r
}

func (r route) takes(request reflect.Type) route {
	r.request = request
	return r
}

func (r route) with(query string) route {
	r.query = strings.Fields(query)
	return r
}

func (r route) notes(description string) route {
	r.description = description
	return r
}

// detached returns a context for work that goes on if the client leaves.
func detached(r *http.Request, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(r.Context()), timeout)
}
