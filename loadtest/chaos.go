package loadtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/base/tasks"
	"rouse/internal/client"
	"rouse/internal/lab/localnode"
	"rouse/internal/lab/report"
	"rouse/internal/lab/wan"
	"rouse/internal/model/machine"
	"rouse/loadtest/internal/loadgen"
	"rouse/loadtest/internal/server"
)

// Chaos goes in acts. In each, faults come amid traffic, deploys and other changes. Then all
// is healed, and the cluster is held to what it acknowledged.
var chaos = Scenario{
	Name: "chaos", Summary: "Kill, pause and cut off nodes and fill their disks, and check that nothing is lost",
	Defaults: steady(100, Options{Faults: 100, Seed: 1, Hosts: 3, Apps: 6, Idle: 500 * time.Millisecond, Budget: 3 * time.Second}),
	run:      runChaos, faulty: true, confined: func(Options) bool { return true },
}

const (
	chaosEdges   = 2
	faultsPerAct = 25
)

// victim is a node of a chaos run, whose addresses stay the same.
type victim struct {
	*localnode.Node
	server.Server
	api *client.Client
	// logs has those of its earlier starts in this act.
	logs strings.Builder
}

type ordeal struct {
	*trial
	random  *rand.Rand
	victims []*victim // edges first
	apps    []app
	// slots is how many machines a host has room for.
	slots  int
	ledger *ledger
	stalls atomic.Int64
	// diary has the faults of this act.
	diary strings.Builder

	mu         sync.Mutex // guards the rest
	violations map[string]int
	findings   []string
	silences   []*silence
	injected   map[string]int
}

func runChaos(ctx context.Context, t *trial) (err error) {
	t.summarize("%d faults from seed %d among %d edges and %d hosts, under %d requests a second and deploys", t.Faults, t.Seed, chaosEdges, t.Hosts, t.Rate)
	o := &ordeal{trial: t, random: rand.New(rand.NewPCG(uint64(t.Seed), 0)), violations: map[string]int{}, injected: map[string]int{}}
	o.slots = (t.Apps+mostWorkers/2)/t.Hosts + 1 // so that all may need more than there is
	defer func() { err = errors.Join(err, o.close()) }()
	if err := o.open(ctx); err != nil {
		return err
	}
	err = t.withTraffic(ctx, func(tr *traffic) (err error) {
		load := tr.zipfLoad(o.apps)
		load.OnResult = o.judgeWait
		for done := 0; done < t.Faults && err == nil && len(o.violations) == 0; done += faultsPerAct {
			t.sayf("%d of %d faults", done, t.Faults)
			if err = tr.during(ctx, load, func() error { return o.act(ctx, tr, min(faultsPerAct, t.Faults-done)) }); err == nil {
				err = o.check(ctx)
			}
		}
		return err
	})
	o.sumUp(err != nil && ctx.Err() == nil)
	return err
}

func (o *ordeal) open(ctx context.Context) (err error) {
	o.cluster = &localnode.Cluster{Command: []string{o.self}, Dir: o.dir, Network: wan.New()}
	for i := 0; i < chaosEdges+o.Hosts && err == nil; i++ {
		if i < chaosEdges {
			err = o.addVictim(fmt.Sprint("edge-", i+1), "--roles", "edge")
		} else {
			err = o.addVictim(fmt.Sprint("host-", i+1-chaosEdges), "--roles", "host", "--memory-mb", strconv.Itoa(o.slots*machine.Guest{}.Memory()))
		}
	}
	if err != nil {
		return err
	} else if err := o.start(ctx); err != nil {
		return err
	}
	o.edges = append(o.edges, loadgen.Edge{Addr: o.victims[1].HTTP})
	for _, v := range o.victims {
		v.api = client.New(v.API, v.Token)
	}
	o.Client = o.victims[0].api
	for i := range o.Apps {
		config := o.config()
		config.Services[0].Autostop = []machine.Autostop{machine.AutostopSuspend, machine.AutostopStop}[i%2]
		config.Wake.Idle = machine.Duration(o.Idle)
		config.Wake.Budget = machine.Duration(o.Budget)
		config.Wake.Standby = new(i%3 != 2)
		config.Wake.MaxMachines = 1 + i/2%2
		a, err := o.deploy(ctx, config)
		if err != nil {
			return err
		}
		o.apps = append(o.apps, a)
	}
	o.ledger, err = o.newLedger(ctx)
	return err
}

// addVictim has ports below those of machines, which are free in this namespace.
func (o *ordeal) addVictim(name string, flags ...string) error {
	port := 2000 + 2*len(o.victims)
	flags = append(flags, "--http", fmt.Sprint("127.0.0.1:", port), "--api", fmt.Sprint("127.0.0.1:", port+1))
	if len(o.victims) > 0 {
		flags = append(flags, "--join", o.victims[0].Site.Advertise.String())
	}
	n, err := o.addNode(name, "local", flags...)
	if err != nil {
		return err
	}
	v := &victim{Node: n, Server: server.Server{Dir: n.StateDir()}}
	if err = v.Mount(); err == nil {
		o.victims = append(o.victims, v)
	}
	return err
}

// act returns when its faults have been undone, and the changes under way have ended.
func (o *ordeal) act(ctx context.Context, tr *traffic, faults int) error {
	going, stop := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()
	background.Go(func() { o.watchCapacity(going) })
	background.Go(func() { o.watchSelf(going) })
	for i, change := range o.ledger.changes() {
		random := rand.New(rand.NewPCG(o.random.Uint64(), uint64(i)))
		background.Go(func() {
			for tasks.Pause(going, change.every) {
				change.make(ctx, random)
			}
		})
	}
	o.diary.Reset()
	for _, v := range o.victims {
		v.logs.Reset()
	}
	for faults > 0 && ctx.Err() == nil {
		injected, err := o.strike(ctx, tr, faults)
		faults -= injected
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// violate counts a broken promise, under one of the keys of MustBeZero.
func (o *ordeal) violate(key, format string, args ...any) {
	const mostFindings = 20
	o.mu.Lock()
	defer o.mu.Unlock()
	o.violations[key]++
	if len(o.findings) < mostFindings {
		o.findings = append(o.findings, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
	}
}

func (o *ordeal) sumUp(failed bool) {
	r := o.report
	total := 0
	for _, kind := range faultKinds {
		r.Add("faults_"+kind.key, "faults: "+kind.name, float64(o.injected[kind.key]), report.Count)
		total += o.injected[kind.key]
	}
	r.Add("faults", "faults in all", float64(total), report.Count)
	o.ledger.addTo(r)
	for _, check := range [][2]string{
		{"overdue", "requests held past their budget"}, {"overcommitted", "times that a host ran more than it has room for"},
		{"lost_changes", "acknowledged changes that were lost"}, {"orphans", "processes and files with no machine, or the reverse"},
		{"diverged", "views that did not converge"}, {"unserved", "apps that did not serve again"},
	} {
		r.Add(check[0], check[1], float64(o.violations[check[0]]), report.Count)
	}
	if stalls := o.stalls.Load(); stalls > 0 {
		r.Warnf("the tool itself stalled %d times, and those count as pauses: give it more cores", stalls)
	}
	r.Warnings = append(r.Warnings, o.findings...)
	if failed || len(o.violations) > 0 {
		r.Warnf("the nodes' logs of the last act: %s", o.saveLogs())
	}
}

func (o *ordeal) saveLogs() (where string) {
	file, err := os.CreateTemp("", "rouse-chaos-*.log")
	if err != nil {
		return err.Error()
	}
	defer file.Close()
	fmt.Fprint(file, &o.diary)
	for _, v := range o.victims {
		for line := range strings.Lines(v.logs.String() + v.Log()) {
			fmt.Fprint(file, v.Name, " ", line)
		}
	}
	return file.Name()
}

// close also ends what a broken cluster has left running.
func (o *ordeal) close() error {
	err := o.cluster.Close()
	o.cluster = nil
	if len(o.violations) > 0 {
		err = nil // they are the news
	}
	o.made = nil
	for _, v := range o.victims {
		for _, p := range v.Processes() {
			p.Kill(true)
		}
		err = cmp.Or(err, v.Unmount())
	}
	return err
}
