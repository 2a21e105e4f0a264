package proxy

import (
	"context"
	"strings"
	"time"

	"rouse/internal/model/machine"
)

const (
	// selfAPIPrefix begins the paths of Fly's Machines API, which a machine may call on itself without a token.
	selfAPIPrefix  = "/v1/"
	selfAPITimeout = 10 * time.Minute
)

// machineStopper is the part of a host that the routes below need, besides Machines.
type machineStopper interface {
	Suspend(ctx context.Context, id string) error
	Stop(ctx context.Context, id string, how machine.Stop) error
}

// serveSelfAPI returns when the machine is suspended or stopped, so a suspended caller gets its answer as it resumes.
//
//	POST /v1/apps/APP/machines/ID/suspend
//	POST /v1/apps/APP/machines/ID/stop
func (x *exchange) serveSelfAPI(path string) error {
	caller := x.from.caller
	own := "/v1/apps/" + caller.App + "/machines/" + caller.Machine
	host, canStop := x.from.machines.(machineStopper)
	withoutLease := machine.WithNonce(context.Background(), "") // so a leased machine refuses
	ctx, cancel := context.WithTimeout(withoutLease, selfAPITimeout)
	defer cancel()
	switch route := string(x.req.Method) + " " + strings.TrimSuffix(path, "/"); {
	case canStop && route == "POST "+own+"/suspend":
		return host.Suspend(ctx, caller.Machine)
	case canStop && route == "POST "+own+"/stop":
		return host.Stop(ctx, caller.Machine, machine.Stop{})
	}
	return machine.Errorf(machine.ErrInvalid, "without a token, a machine may only POST %s/suspend and /stop", own)
}
