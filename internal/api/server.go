// Package api serves the core of Fly's Machines API, with routes of our own for
// uploads, logs, health and metrics. All but /healthz need the admin token.
package api

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"rouse/hostd"
	"rouse/internal/apps"
	"rouse/internal/machine"
)

const (
	maxRequestBytes = 1 << 20
	// transferTimeout bounds reading a request's JSON, and each write.
	transferTimeout = 30 * time.Second
	uploadTimeout   = 30 * time.Minute
	// turnTimeout bounds the wait for a machine's earlier operations.
	turnTimeout = 10 * time.Minute
)

// Server holds what the API's handlers need.
type Server struct {
	Token  string
	Region string
	Host   *hostd.Host
	Apps   *apps.Store
	// AppURL returns where an app answers.
	AppURL  func(app string) string
	Metrics http.Handler
	Logger  *slog.Logger
}

// Handler returns the API's routes.
func (s *Server) Handler() http.Handler {
	const app, m = "/v1/apps/{app}", "/v1/apps/{app}/machines/{id}"
	mux := http.NewServeMux()
	for pattern, handler := range map[string]http.Handler{
		"GET /metrics":     s.Metrics,
		"POST /v1/bundles": answer(s, http.StatusCreated, s.addBundle),
		"GET /v1/apps":     answer(s, http.StatusOK, s.listApps),
		"POST /v1/apps":    answer(s, http.StatusCreated, s.createApp),

		"GET " + app:                answer(s, http.StatusOK, s.getApp),
		"DELETE " + app:             http.HandlerFunc(s.deleteApp),
		"GET " + app + "/logs":      http.HandlerFunc(s.streamLogs),
		"GET " + app + "/machines":  answer(s, http.StatusOK, s.listMachines),
		"POST " + app + "/machines": answer(s, http.StatusOK, s.createMachine),

		"GET " + m:               onMachine(s, s.getMachine),
		"POST " + m:              onMachine(s, s.updateMachine),
		"DELETE " + m:            onMachine(s, s.destroyMachine),
		"POST " + m + "/start":   onMachine(s, s.startMachine),
		"POST " + m + "/stop":    onMachine(s, s.stopMachine),
		"POST " + m + "/suspend": onMachine(s, s.suspendMachine),
		"POST " + m + "/restart": onMachine(s, s.restartMachine),
		"GET " + m + "/events":   onMachine(s, s.listEvents),
		"GET " + m + "/wait":     answer(s, http.StatusOK, s.waitForMachine),

		"/": answer(s, http.StatusNotFound, noRoute),
	} {
		mux.Handle(pattern, s.authenticated(handler))
	}
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, OK{true}) })
	return mux
}

func noRoute(r *http.Request) (OK, error) {
	return OK{}, machine.Errorf(machine.ErrNotFound, "the API has no route %s %q", r.Method, r.URL.Path)
}

func (s *Server) authenticated(next http.Handler) http.Handler {
	want := sha256.Sum256([]byte(s.Token))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Fly's clients put one or more schemes before the token.
		header := r.Header.Get("Authorization")
		got := sha256.Sum256([]byte(header[strings.LastIndexByte(header, ' ')+1:]))
		if subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			w.Header().Set("WWW-Authenticate", "Bearer")
			w.Header().Set("Connection", "close")
			writeJSON(w, http.StatusUnauthorized, Error{Message: "the token is missing or wrong: it is in the node's admin.token"})
			return
		}
		next.ServeHTTP(w, r)
	})
}

// answer makes a handler of a function that returns a value or an error.
func answer[T any](s *Server, status int, handle func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			timeout := transferTimeout
			if r.URL.Path == "/v1/bundles" {
				timeout = uploadTimeout
			}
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
	case errors.Is(err, context.DeadlineExceeded):
		e.HTTPStatus = http.StatusRequestTimeout
	case errors.Is(err, context.Canceled):
		e.HTTPStatus = http.StatusServiceUnavailable
	default:
		s.Logger.Error("API request failed", "route", r.Pattern, "error", err)
	}
	writeJSON(w, e.HTTPStatus, e)
}

// readJSON takes an empty body for the zero value.
func readJSON[T any](r *http.Request) (value T, err error) {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxRequestBytes+1))
	if len(body) > maxRequestBytes {
		return value, &Error{Message: "the request's body is over 1 MiB", HTTPStatus: http.StatusRequestEntityTooLarge}
	}
	if err == nil && len(body) > 0 {
		err = json.Unmarshal(body, &value)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("%q cannot be a JSON %s", strings.ReplaceAll(wrong.Field, "Config.", ""), wrong.Value)
	}
	if err != nil {
		return value, machine.Errorf(machine.ErrInvalid, "the request's JSON is not valid: %w", err)
	}
	return value, nil
}

func queryInt(r *http.Request, name string, fallback, most int) (int, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return 0, machine.Errorf(machine.ErrInvalid, "%s is %q: it must be a whole number", name, text)
	}
	return min(n, most), nil
}

func queryBool(r *http.Request, name string) bool {
	value, _ := strconv.ParseBool(r.URL.Query().Get(name))
	return value
}
