package loadtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/loadgen"
)

// silentWait is how long an edge waits on a silent host for a request that it cannot send again.
const silentWait = 3500 * time.Millisecond

// silence is a time in which some node did not answer. to is zero while it lasts.
type silence struct {
	from, to time.Time
	paused   bool
}

func (o *ordeal) beginSilence(from time.Time, paused bool) (end func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	s := &silence{from: from, paused: paused}
	o.silences = append(slices.DeleteFunc(o.silences, func(old *silence) bool { return !old.to.IsZero() && time.Since(old.to) > o.Timeout }), s)
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		s.to = time.Now()
	}
}

// judgeWait allows half the budget again for a busy server. It leaves out the time in which
// a node was paused, since that may have been the request's edge.
func (o *ordeal) judgeWait(due time.Time, a loadgen.Result) {
	allowed := o.Budget * 3 / 2
	if a.Took <= allowed {
		return
	}
	var silent time.Duration
	o.mu.Lock()
	for _, s := range o.silences {
		overlap := a.Took - max(s.from.Sub(due), 0)
		if !s.to.IsZero() {
			overlap -= max(due.Add(a.Took).Sub(s.to), 0)
		}
		if overlap > 0 {
			silent = silentWait
			if s.paused {
				allowed += overlap
			}
		}
	}
	o.mu.Unlock()
	if a.Took > allowed+silent {
		o.violate("overdue", "a request took %s, where %s was allowed: %s%s", a.Took.Round(time.Millisecond), (allowed + silent).Round(time.Millisecond), a.Problem, a.WaitedFor)
	}
}

// watchSelf counts a stall of this process as a pause, since it relays the nodes' traffic.
func (o *ordeal) watchSelf(ctx context.Context) {
	for last := time.Now(); tasks.Pause(ctx, 20*time.Millisecond); last = time.Now() {
		if time.Since(last) > 250*time.Millisecond {
			o.stalls.Add(1)
			o.beginSilence(last, true)()
		}
	}
}

func (o *ordeal) watchCapacity(ctx context.Context) {
	for tasks.Pause(ctx, 100*time.Millisecond) {
		for _, v := range o.victims[chaosEdges:] {
			if running := v.Processes(); len(running) > o.slots {
				o.violate("overcommitted", "%s has room for %d machines, and runs %v", v.Name, o.slots, running)
			}
		}
	}
}

// finding is a broken promise, unless time mends it.
type finding struct{ key, text string }

func findingf(key, format string, args ...any) finding {
	return finding{key, fmt.Sprintf(format, args...)}
}

// check gives the cluster a minute to come to rest with nothing wrong, and then has each app serve.
func (o *ordeal) check(ctx context.Context) error {
	var found []finding
	err := await(ctx, func() (err error) {
		if found, err = o.inspect(ctx); err == nil && len(found) > 0 {
			tasks.Pause(ctx, 100*time.Millisecond)
			return errors.New("something is wrong")
		}
		return err
	})
	for _, v := range o.victims {
		if bug := v.bug(); bug != nil || ctx.Err() != nil {
			return errors.Join(bug, ctx.Err())
		}
	}
	for _, f := range found {
		o.violate(f.key, "%s", f.text)
	}
	if len(found) > 0 {
		return nil
	} else if err != nil {
		return err
	} else if err := o.ledger.clearDoubts(ctx); err != nil {
		return err
	}
	for _, a := range o.apps {
		for _, edge := range o.edges {
			if err := await(ctx, func() error { return loadgen.Once(ctx, edge, a.App).Err() }); err != nil && ctx.Err() == nil {
				o.violate("unserved", "%s, through %s: %v", a.Name, edge.Addr, err)
				return nil
			}
		}
	}
	return ctx.Err()
}

// inspect holds the hosts' own word against the views, the kernel's, and the ledger.
func (o *ordeal) inspect(ctx context.Context) (found []finding, err error) {
	ctx, cancel := context.WithTimeout(ctx, 6*changeTimeout)
	defer cancel()
	var names []string
	machines := map[string][]api.Machine{}
	apps, err := o.Client.Apps(ctx)
	for i := 0; i < len(apps) && err == nil; i++ {
		names = append(names, apps[i].Name)
		if !strings.Contains(apps[i].Name, "-empty-") {
			machines[apps[i].Name], err = o.Client.Machines(ctx, apps[i].Name)
		}
	}
	if err != nil {
		return nil, err
	}
	all := slices.Concat(slices.Collect(maps.Values(machines))...)
	return slices.Concat(o.inspectViews(ctx, names, all), o.inspectServers(all), o.ledger.inspect(names, machines)), nil
}

const viewQuery = `SELECT name FROM apps UNION ALL SELECT id || ' ' || host || ' ' || version || ' ' || state FROM machines
	UNION ALL SELECT name || ' is unreachable' FROM hosts WHERE NOT alive ORDER BY 1`

func (o *ordeal) inspectViews(ctx context.Context, apps []string, machines []api.Machine) (found []finding) {
	want := slices.Clone(apps)
	for _, m := range machines {
		want = append(want, fmt.Sprint(m.ID, " ", m.Host, " ", m.Version, " ", m.State))
	}
	for _, v := range o.victims {
		table, err := v.api.Query(ctx, viewQuery)
		got := make([]string, len(table.Rows))
		for i, row := range table.Rows {
			err = errors.Join(err, json.Unmarshal(row[0], &got[i]))
		}
		lacks := without(want, got)
		extra := without(got, want)
		if err != nil {
			found = append(found, findingf("diverged", "the view of %s cannot be read: %v", v.Name, err))
		} else if len(lacks)+len(extra) > 0 {
			found = append(found, findingf("diverged", "the view of %s lacks %q, and has %q", v.Name, lacks, extra))
		}
	}
	return found
}

// without takes each of some from all, once.
func without(all, some []string) []string {
	all = slices.Clone(all)
	for _, one := range some {
		if i := slices.Index(all, one); i >= 0 {
			all = slices.Delete(all, i, i+1)
		}
	}
	return all
}

func (o *ordeal) inspectServers(machines []api.Machine) (found []finding) {
	for _, v := range o.victims[chaosEdges:] {
		var listed, live, running []string
		for _, m := range machines {
			if m.Host == v.Name {
				listed = append(listed, m.ID)
				if m.State == machine.Started || m.State == machine.Suspended {
					live = append(live, m.ID)
				} else if !m.State.Asleep() {
					found = append(found, findingf("orphans", "machine %s on %s is still %s", m.ID, v.Name, m.State))
				}
			}
		}
		for _, p := range v.Processes() {
			running = append(running, p.Machine)
		}
		for what, ids := range map[string][]string{
			"a process too many": without(running, live), "no process": without(live, running),
			"files and no record": without(v.MachineDirs(), listed), "no files": without(listed, v.MachineDirs()),
		} {
			if len(ids) > 0 {
				found = append(found, findingf("orphans", "on %s, %v have %s", v.Name, ids, what))
			}
		}
	}
	return found
}

func (l *ledger) inspect(apps []string, machines map[string][]api.Machine) (found []finding) {
	lost := func(format string, args ...any) { found = append(found, findingf("lost_changes", format, args...)) }
	for name, exists := range l.exists {
		if slices.Contains(apps, name) != exists {
			lost("whether app %s exists was acknowledged as %t", name, exists)
		}
	}
	for id, w := range l.workers {
		m := api.Machine{State: machine.Destroyed}
		if i := slices.IndexFunc(machines[l.workerApp], func(m api.Machine) bool { return m.ID == id }); i >= 0 {
			m = machines[l.workerApp][i]
		}
		gone := m.State == machine.Destroyed
		version, _ := strconv.Atoi(m.Config.Env[deployVariable])
		if !gone && version < w.version || w.inDoubt && gone && !w.mayBeGone || !w.inDoubt && (m.State != w.state || !gone && version != w.version) {
			lost("machine %s was acknowledged as %s at version %d, and is %s at %d", id, w.state, w.version, m.State, version)
		}
	}
	for _, a := range l.apps {
		if len(machines[a.Name]) == 0 {
			lost("%s has no machine", a.Name)
		}
		for _, m := range machines[a.Name] {
			if version, _ := strconv.Atoi(m.Config.Env[deployVariable]); version < l.deployed[a.Name] {
				lost("version %d of %s was deployed, and its machine %s (%s) on %s has %d", l.deployed[a.Name], a.Name, m.ID, m.Name, m.Host, version)
			}
		}
	}
	return found
}

// clearDoubts destroys every worker, and the empty apps that may or may not have been meant to exist.
func (l *ledger) clearDoubts(ctx context.Context) error {
	workers, err := l.Client.Machines(ctx, l.workerApp)
	clear(l.workers)
	for _, m := range workers {
		l.workers[m.ID] = &worker{state: machine.Destroyed}
		err = errors.Join(err, l.Client.DestroyMachine(ctx, l.workerApp, m.ID, true))
	}
	apps, unlisted := l.Client.Apps(ctx)
	for _, a := range apps {
		if _, known := l.exists[a.Name]; !known && strings.Contains(a.Name, "-empty-") {
			l.exists[a.Name], err = false, errors.Join(err, l.Client.DeleteApp(ctx, a.Name))
		}
	}
	return errors.Join(err, unlisted)
}
