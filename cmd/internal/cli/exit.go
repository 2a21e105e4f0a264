package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"rouse/internal/client"
	"rouse/internal/client/deploy"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

const (
	exitFailure = 1 + iota
	exitUsage
	exitConfig
	exitNoAnswer
	exitDenied
	exitNotFound
	exitBusy
	exitMissed
	// exitNotRun keeps Rouse's failures apart from those of a job.
	exitNotRun      = 125
	exitInterrupted = 130
)

const exitCodes = `Exit codes:
  1    it failed
  2    the command line is wrong
  3    the config file is wrong
  4    no node answered
  5    the token is missing, or may not do this
  6    there is no such app, machine or other thing
  7    somebody else is changing the app: try again later
  8    a load test missed a threshold
  130  it was interrupted`

type codedError struct {
	error
	code int
}

func (e codedError) Unwrap() error { return e.error }

func withCode(code int, err error) error {
	if err == nil {
		return nil
	}
	return codedError{err, code}
}

func usagef(format string, args ...any) error {
	return withCode(exitUsage, fmt.Errorf(format, args...))
}

func notFoundf(format string, args ...any) error {
	return withCode(exitNotFound, fmt.Errorf(format, args...))
}

// jobExit is the failure of a one-off machine, whose code is passed on.
type jobExit struct{ *machine.Exit }

func (e jobExit) Error() string { return "the machine " + e.String() }

// commandExit is the code of a command in a machine, which has said for itself why it failed.
type commandExit int

func (e commandExit) Error() string { return fmt.Sprint("the command exited with code ", int(e)) }
func (e commandExit) Unwrap() error { return errReported }

func codeOf(ctx context.Context, err error) int {
	if code, ok := errors.AsType[commandExit](err); ok {
		return int(code)
	} else if job, ok := errors.AsType[jobExit](err); ok {
		return job.Code
	} else if ctx.Err() != nil {
		return exitInterrupted
	} else if coded, ok := errors.AsType[codedError](err); ok {
		return coded.code
	}
	var status int
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		status = refusal.HTTPStatus
	}
	switch {
	case errors.Is(err, deploy.ErrBusy), status == http.StatusConflict:
		return exitBusy
	case errors.Is(err, client.ErrNoAnswer):
		return exitNoAnswer
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return exitDenied
	case status == http.StatusNotFound, errors.Is(err, machine.ErrNotFound):
		return exitNotFound
	}
	return exitFailure
}
