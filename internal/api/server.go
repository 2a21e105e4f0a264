// Package api serves the core of Fly's Machines API, with routes of our own for
// uploads, logs, the cluster, health and metrics. All but /healthz and /readyz need a
// token. Every node serves all of it, and passes on to a machine's host what only
// that can answer.
package api

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"rouse/internal/fleet"
	"rouse/internal/machine"
)

const (
	maxRequestBytes = 1 << 20
	// transferTimeout bounds reading a request's JSON, and each write.
	transferTimeout = 30 * time.Second
	uploadTimeout   = 30 * time.Minute
	// turnTimeout bounds the wait for a machine's earlier operations.
	turnTimeout   = 10 * time.Minute
	createTimeout = 30 * time.Minute
)

// Server holds what the API's handlers need.
type Server struct {
	Fleet *fleet.Fleet
	// Domain is the one under which apps answer.
	Domain string
	// Ready answers whether the node should be sent visitors.
	Ready func() error
	// AppURL returns where an app answers.
	AppURL  func(app string) string
	Metrics http.Handler
	Logger  *slog.Logger

	naming sync.Map // APP/NAME of each named machine that is being created
}

const (
	appPath     = "/v1/apps/{app}"
	machinePath = appPath + "/machines/{id}"
)

// Handler returns the API's routes.
func (s *Server) Handler() http.Handler {
	routes := map[string]http.Handler{
		"GET /metrics":  s.Metrics,
		"GET /v1/hosts": answer(s, http.StatusOK, s.listHosts),
		"POST /v1/sql":  answer(s, http.StatusOK, s.query),
		"GET /v1/apps":  answer(s, http.StatusOK, s.listApps),
		"POST /v1/apps": answer(s, http.StatusCreated, s.createApp),

		"POST /v1/bundles":       answerWithin(s, uploadTimeout, http.StatusCreated, s.addBundle),
		"PUT /v1/blobs/{digest}": answerWithin(s, uploadTimeout, http.StatusCreated, s.addBlob),
		"GET /v1/blobs/{digest}": answer(s, http.StatusOK, s.getBlob),
		"POST /v1/images/pull":   http.HandlerFunc(s.pullImage),

		"POST /v1/hosts/{name}/cordon":   answer(s, http.StatusOK, s.cordon(true)),
		"POST /v1/hosts/{name}/uncordon": answer(s, http.StatusOK, s.cordon(false)),
		"DELETE /v1/hosts/{name}":        answer(s, http.StatusOK, s.removeHost),

		"GET /v1/tokens":         answer(s, http.StatusOK, s.listTokens),
		"POST /v1/tokens":        answer(s, http.StatusCreated, s.createToken),
		"DELETE /v1/tokens/{id}": answer(s, http.StatusOK, s.revokeToken),

		"GET /v1/certificates":               answer(s, http.StatusOK, s.listCertificates),
		"PUT /v1/certificates/{hostname}":    answer(s, http.StatusOK, s.putCertificate),
		"DELETE /v1/certificates/{hostname}": answer(s, http.StatusOK, s.deleteCertificate),

		"GET " + appPath:                answer(s, http.StatusOK, s.getApp),
		"DELETE " + appPath:             http.HandlerFunc(s.deleteApp),
		"GET " + appPath + "/logs":      http.HandlerFunc(s.streamLogs),
		"GET " + appPath + "/why":       answer(s, http.StatusOK, s.why),
		"GET " + appPath + "/machines":  answer(s, http.StatusOK, s.listMachines),
		"POST " + appPath + "/machines": answer(s, http.StatusOK, s.createMachine),

		"GET " + appPath + "/volumes":         answer(s, http.StatusOK, s.listVolumes),
		"POST " + appPath + "/volumes":        answer(s, http.StatusOK, s.createVolume),
		"GET " + appPath + "/volumes/{id}":    answer(s, http.StatusOK, s.getVolume),
		"DELETE " + appPath + "/volumes/{id}": answer(s, http.StatusOK, s.destroyVolume),

		"/": answer(s, http.StatusNotFound, noRoute),
	}
	for pattern, handler := range s.machineRoutes() {
		routes[pattern] = s.atHost(handler)
	}
	mux := http.NewServeMux()
	for pattern, handler := range routes {
		mux.Handle(pattern, s.guarded(accessOf(pattern), handler))
	}
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, OK{true}) })
	mux.Handle("GET /readyz", answer(s, http.StatusOK, s.ready))
	return mux
}

// PeerHandler returns the routes for other nodes, which have proved the cluster
// key. They answer for this node's machines alone, and pass nothing on.
func (s *Server) PeerHandler() http.Handler {
	mux := http.NewServeMux()
	for pattern, handler := range s.machineRoutes() {
		mux.Handle(pattern, handler)
	}
	mux.HandleFunc("GET "+appPath+"/logs", s.streamLogsHere)
	mux.Handle("GET "+appPath+"/why", answer(s, http.StatusOK, s.whyHere))
	mux.Handle("GET "+appPath+"/machines", answer(s, http.StatusOK, s.listMachinesHere))
	mux.Handle("DELETE "+appPath+"/machines", answer(s, http.StatusOK, func(r *http.Request) (int, error) {
		return s.destroyMachinesHere(r.Context(), r.PathValue("app"))
	}))
	return mux
}

// machineRoutes are those that a machine's host answers.
func (s *Server) machineRoutes() map[string]http.Handler {
	const m = machinePath
	return map[string]http.Handler{
		"GET " + m:               onMachine(s, s.getMachine),
		"POST " + m:              onMachine(s, s.updateMachine),
		"DELETE " + m:            onMachine(s, s.destroyMachine),
		"POST " + m + "/start":   onMachine(s, s.startMachine),
		"POST " + m + "/stop":    onMachine(s, s.stopMachine),
		"POST " + m + "/suspend": onMachine(s, s.suspendMachine),
		"POST " + m + "/restart": onMachine(s, s.restartMachine),
		"GET " + m + "/events":   onMachine(s, s.listEvents),
		"GET " + m + "/wait":     answer(s, http.StatusOK, s.waitForMachine),
	}
}

func (s *Server) ready(*http.Request) (OK, error) {
	if err := s.Ready(); err != nil {
		return OK{}, &Error{HTTPStatus: http.StatusServiceUnavailable, Message: err.Error()}
	}
	return OK{true}, nil
}

func noRoute(r *http.Request) (OK, error) {
	return OK{}, machine.Errorf(machine.ErrNotFound, "the API has no route %s %q", r.Method, r.URL.Path)
}

// answer makes a handler of a function that returns a value or an error.
func answer[T any](s *Server, status int, handle func(*http.Request) (T, error)) http.Handler {
	return answerWithin(s, transferTimeout, status, handle)
}

// answerWithin is answer with a time for the request's body.
func answerWithin[T any](s *Server, timeout time.Duration, status int, handle func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			// net/http lifts this deadline once the body has been read.
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(timeout))
		}
		value, err := handle(r)
		if err != nil {
			s.writeError(w, r, err)
			return
		}
		writeJSON(w, status, value)
	})
}

func writeJSON[T any](w http.ResponseWriter, status int, value T) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTimeout))
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // fails only if the client has left
}

func (s *Server) writeError(w http.ResponseWriter, r *http.Request, err error) {
	e := &Error{Message: err.Error(), HTTPStatus: http.StatusInternalServerError}
	switch {
	case errors.As(err, &e):
	case errors.Is(err, machine.ErrInvalid):
		e.HTTPStatus = http.StatusBadRequest
	case errors.Is(err, machine.ErrNotFound):
		e.HTTPStatus = http.StatusNotFound
	case errors.Is(err, machine.ErrPrecondition):
		e.HTTPStatus, e.Message = http.StatusPreconditionFailed, "failed_precondition: "+e.Message
	case errors.Is(err, machine.ErrNameTaken):
		e.HTTPStatus, e.Code = http.StatusUnprocessableEntity, "name_taken"
	case errors.Is(err, machine.ErrLaunch):
		e.HTTPStatus, e.Code = http.StatusUnprocessableEntity, "launch_failed"
	case errors.Is(err, machine.ErrNoRoom):
		e.HTTPStatus, e.Code = http.StatusUnprocessableEntity, CodeNoRoom
	case errors.Is(err, machine.ErrUnreachable):
		e.HTTPStatus, e.Code = http.StatusServiceUnavailable, "host_unreachable"
	case errors.Is(err, machine.ErrNoAnswer): // not 503, which clients repeat
		e.HTTPStatus, e.Code = http.StatusGatewayTimeout, "host_unreachable"
	case errors.Is(err, context.DeadlineExceeded):
		e.HTTPStatus = http.StatusRequestTimeout
	case errors.Is(err, context.Canceled):
		e.HTTPStatus = http.StatusServiceUnavailable
	default:
		s.Logger.Error("API request failed", "route", r.Pattern, "error", err)
	}
	writeJSON(w, e.HTTPStatus, e)
}
