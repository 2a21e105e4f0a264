package loadtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"rouse/internal/client"
	"rouse/internal/lab/report"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

const (
	mostWorkers = 8
	mostNames   = 20
	// changeTimeout is how long the answer to a change is waited for.
	changeTimeout = 5 * time.Second
	// deployVariable numbers the versions of apps, and of workers.
	deployVariable = "DEPLOY"
)

// ledger makes changes through any node, and keeps what was acknowledged. A change with no
// clear answer may yet happen at any time, so nothing more is done to its subject.
// Each of its maps belongs to one of its changes.
type ledger struct {
	*ordeal
	workerApp string
	// exists says whether each empty app does, deployed has each real one's least version,
	// and workers has the machines that are changed directly.
	exists   map[string]bool
	deployed map[string]int
	workers  map[string]*worker

	serial, acknowledged, unclear, deploys atomic.Int64
}

type worker struct {
	state   machine.State
	version int
	// inDoubt is set after a change with no clear answer, and mayBeGone if that was a destroy.
	inDoubt, mayBeGone bool
}

type change struct {
	every time.Duration
	make  func(context.Context, *rand.Rand)
}

func (o *ordeal) newLedger(ctx context.Context) (*ledger, error) {
	l := &ledger{ordeal: o, workerApp: o.newName(), exists: map[string]bool{}, deployed: map[string]int{}, workers: map[string]*worker{}}
	_, err := o.Client.CreateApp(ctx, l.workerApp)
	return l, err
}

func (l *ledger) changes() []change {
	return []change{{100 * time.Millisecond, l.changeApps}, {50 * time.Millisecond, l.changeWorkers}, {time.Second, l.deployOne}}
}

// try reports whether a change was acknowledged, and otherwise whether it may have happened.
func (l *ledger) try(ctx context.Context, random *rand.Rand, act func(context.Context, *client.Client) error) (done, unclear bool) {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	err := act(ctx, l.victims[random.IntN(len(l.victims))].api)
	refusal, answered := errors.AsType[*api.Error](err)
	switch {
	case err == nil:
		l.acknowledged.Add(1)
		return true, false
	case errors.Is(err, syscall.ECONNREFUSED), answered && (refusal.HTTPStatus == http.StatusNotFound || refusal.Code == api.CodeNoRoom),
		answered && refusal.HTTPStatus == http.StatusServiceUnavailable && refusal.Code != "":
		return false, false
	}
	l.unclear.Add(1)
	return false, true
}

func pick[V any](random *rand.Rand, from map[string]V, wanted func(V) bool) (key string, count int) {
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(from)), func(key string) bool { return !wanted(from[key]) })
	if len(keys) == 0 {
		return "", 0
	}
	return keys[random.IntN(len(keys))], len(keys)
}

func (l *ledger) changeApps(ctx context.Context, random *rand.Rand) {
	name, count := pick(random, l.exists, func(exists bool) bool { return exists })
	create := count <= random.IntN(mostNames)
	if create {
		name = fmt.Sprint(l.prefix, "-empty-", l.serial.Add(1))
	}
	done, unclear := l.try(ctx, random, func(ctx context.Context, c *client.Client) (err error) {
		if !create {
			return c.DeleteApp(ctx, name)
		}
		_, err = c.CreateApp(ctx, name)
		return err
	})
	if done {
		l.exists[name] = create
	} else if unclear {
		delete(l.exists, name)
	}
}

func (l *ledger) workerRequest(launch bool) (api.MachineRequest, int) {
	version := int(l.serial.Add(1))
	return api.MachineRequest{SkipLaunch: !launch, Config: &api.RequestConfig{Config: machine.Config{
		Image: l.image, Init: machine.Init{Cmd: []string{"sleep", "86400"}}, Env: map[string]string{deployVariable: strconv.Itoa(version)},
		Restart: machine.Restart{Policy: machine.RestartAlways},
	}}}, version
}

func (l *ledger) changeWorkers(ctx context.Context, random *rand.Rand) {
	id, count := pick(random, l.workers, func(w *worker) bool { return !w.inDoubt && w.state != machine.Destroyed })
	if count <= random.IntN(mostWorkers) {
		req, version := l.workerRequest(true)
		var m api.Machine
		if done, _ := l.try(ctx, random, func(ctx context.Context, c *client.Client) (err error) {
			m, err = c.CreateMachine(ctx, l.workerApp, req)
			return err
		}); done {
			l.workers[m.ID] = &worker{state: machine.Started, version: version}
		}
		return
	}
	w := l.workers[id]
	choice := random.IntN(7)
	next := *w
	done, unclear := l.try(ctx, random, func(ctx context.Context, c *client.Client) (err error) {
		switch choice {
		case 0:
			next.state = machine.Destroyed
			return c.DestroyMachine(ctx, l.workerApp, id, true)
		case 1, 2:
			var req api.MachineRequest
			req, next.version = l.workerRequest(false)
			next.state = machine.Stopped
			_, err = c.UpdateMachine(ctx, l.workerApp, id, req)
			return err
		case 3:
			next.state = machine.Stopped
			return c.Act(ctx, l.workerApp, id, client.Stop)
		}
		next.state = machine.Started
		return c.Act(ctx, l.workerApp, id, client.Start)
	})
	if done {
		*w = next
	} else if unclear {
		w.inDoubt = true
		w.mayBeGone = next.state == machine.Destroyed
	}
}

// deployOne goes through one node, since two sides of a partition that both deploy keep both versions.
func (l *ledger) deployOne(ctx context.Context, random *rand.Rand) {
	ctx, cancel := context.WithTimeout(ctx, 6*changeTimeout)
	defer cancel()
	a := l.apps[random.IntN(len(l.apps))]
	version := int(l.serial.Add(1))
	if l.redeploy(ctx, a, version) == nil {
		l.deployed[a.Name] = version
		l.deploys.Add(1)
	}
}

func (l *ledger) addTo(r *report.Report) {
	r.Add("deploys", "deploys that succeeded", float64(l.deploys.Load()), report.Count)
	r.Add("acknowledged", "other changes that were acknowledged", float64(l.acknowledged.Load()), report.Count)
	r.Add("unclear", "changes with no clear answer", float64(l.unclear.Load()), report.Count)
}
