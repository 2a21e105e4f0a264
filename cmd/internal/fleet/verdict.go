package fleet

// This file is the last exchange of a move, in which the destination says whether it has taken over.

import (
	"context"
	"errors"
	"slices"
	"time"

	"rouse/hostd"
	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

const (
	// verdictPatience is how long a move goes on asking, and holding requests, after a call without
	// an answer. It covers a restart of the destination's node. The upkeep asks from then on.
	verdictPatience = 20 * time.Second
	verdictRetry    = 200 * time.Millisecond
	verdictTimeout  = hostd.TrialTimeout + time.Minute
)

// awaitVerdict follows the commit of a volume's departure, and records the answer.
func (f *Fleet) awaitVerdict(ctx context.Context, v machine.Volume) (hostd.Verdict, error) {
	verdict, err := f.askForVerdict(ctx, v)
	// Only for the first call do these errors show that the copy has never taken over.
	if errors.Is(err, machine.ErrUnreachable) || errors.Is(err, errNoCopy) {
		return hostd.Verdict{Refusal: err.Error()}, f.Host.SetDeparture(v.ID, machine.Departure{})
	}
	for deadline := time.Now().Add(verdictPatience); err != nil && time.Now().Before(deadline) && tasks.Pause(ctx, verdictRetry); {
		verdict, err = f.askForVerdict(ctx, v)
	}
	return verdict, err
}

var errNoCopy = errors.New("the destination no longer has the copy")

// askForVerdict asks a volume's destination to take over, and records its answer.
func (f *Fleet) askForVerdict(ctx context.Context, v machine.Volume) (hostd.Verdict, error) {
	v, machineID, err := f.volumeHere(v.App, v.ID)
	if err != nil {
		return hostd.Verdict{}, err
	}
	arrival := hostd.Arrival{Source: v}
	if m, err := f.Host.Get(machineID); err == nil {
		arrival.Order = &cluster.Order{App: m.App, AppLifetime: m.AppLifetime, Name: m.Name, Config: m.Config, Secrets: m.Secrets}
	}
	ctx, cancel := context.WithTimeout(ctx, verdictTimeout)
	defer cancel()
	verdict, err := call(ctx, f, v.MovingTo.Host, callTakeOver, f.takeOverHere, arrival)
	switch {
	case errors.Is(err, machine.ErrNotFound):
		return verdict, errNoCopy
	case err != nil:
		return verdict, err
	case verdict.Refusal != "":
		return verdict, f.Host.SetDeparture(v.ID, machine.Departure{})
	}
	v.MovingTo.Accepted = true
	return verdict, f.Host.SetDeparture(v.ID, v.MovingTo)
}

func (f *Fleet) takeOverHere(ctx context.Context, a hostd.Arrival) (hostd.Verdict, error) {
	verdict, err := f.Host.TakeOver(a)
	if verdict.MachineID != "" {
		telling, cancel := context.WithTimeout(ctx, edgeGrace)
		defer cancel()
		f.TellEdges(telling)
	}
	return verdict, err
}

// finishMove destroys a volume whose copy has taken over, and its machine.
func (f *Fleet) finishMove(ctx context.Context, v machine.Volume) error {
	if _, machineID, _ := f.Host.Volume(v.ID); machineID != "" {
		if err := f.Host.Destroy(ctx, machineID, true); err != nil {
			return err
		}
	}
	_, err := f.Host.DestroyVolume(v.App, v.ID)
	return err
}

// settleMoves goes on with the moves that a restart or a lost host has left open.
func (f *Fleet) settleMoves(ctx context.Context) {
	for _, v := range f.Host.Volumes() {
		if v.MovingTo.Host != "" {
			f.inBackground(ctx, v, "the end of a move", f.settleMove)
		}
	}
}

func (f *Fleet) settleMove(ctx context.Context, v machine.Volume) error {
	if v.MovingTo.Host == "" {
		return nil
	}
	if !v.MovingTo.Accepted {
		verdict, err := f.askForVerdict(ctx, v)
		if errors.Is(err, machine.ErrUnreachable) || errors.Is(err, errNoCopy) {
			return nil // `rouse status` and an alert say so
		}
		if err != nil {
			return err
		}
		if verdict.Refusal != "" {
			return f.startAgain(ctx, v)
		}
	}
	return f.finishMove(ctx, v)
}

// startAgain starts the machine of a volume that has not moved after all, if the move had stopped it.
func (f *Fleet) startAgain(ctx context.Context, v machine.Volume) error {
	if _, machineID, _ := f.Host.Volume(v.ID); machineID != "" && v.MovingTo.Launch {
		return f.Host.Start(ctx, machineID)
	}
	return nil
}

// AbandonMove lets a volume be used again, although its destination has not said that the copy failed.
func (f *Fleet) AbandonMove(ctx context.Context, v machine.Volume) (machine.Volume, error) {
	defer f.Refresh(ctx, v.Host)
	return call(ctx, f, v.Host, callAbandonMove, f.abandonMoveHere, v)
}

// abandonMoveHere refuses while the cluster has the copy, which may be serving.
func (f *Fleet) abandonMoveHere(ctx context.Context, v machine.Volume) (machine.Volume, error) {
	done, err := f.awaitVolume(ctx, v.ID, "the end of a move")
	if err != nil {
		return v, err
	}
	defer done()
	if v, _, err = f.volumeHere(v.App, v.ID); err != nil {
		return v, err
	}
	to := v.MovingTo
	if to.Host == "" {
		return v, nil
	}
	successor := slices.IndexFunc(f.Volumes(v.App), func(other machine.Volume) bool {
		return other.ID == to.Volume || other.ID != v.ID && other.SeriesID() == v.SeriesID()
	})
	if host, known := f.Peer(to.Host); to.Accepted || successor >= 0 || known && !host.Alive {
		return v, machine.Errorf(machine.ErrPrecondition,
			"the copy of volume %s may be in use: wait for %s, or give its data up with `rouse hosts remove %[2]s`", v.ID, to.Host)
	}
	if err := f.Host.SetDeparture(v.ID, machine.Departure{}); err != nil {
		return v, err
	}
	err = f.startAgain(ctx, v)
	v.MovingTo = machine.Departure{}
	return v, err
}
