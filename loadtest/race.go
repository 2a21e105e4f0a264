package loadtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"rouse/internal/lab/report"
	"rouse/loadtest/internal/competitors"
	"rouse/loadtest/internal/cpu"
	"rouse/loadtest/internal/loadgen"
)

// In a race the proxies take turns on one core, in front of the same process. The app and
// the load have the other cores.
var race = Scenario{
	Name: "race", Summary: "Race the proxy against nginx, HAProxy, Caddy and Traefik, where they are installed",
	Defaults: Options{
		Rounds: 7, Duration: 2 * time.Second, Connections: 64, Megabytes: 1000, RoundTrip: 80 * time.Millisecond, IdleConnections: 5000,
		Courses: courseNames(func(c course) bool { return !c.meshed }),
	},
	run: runRace,
	confined: func(o Options) bool {
		return slices.ContainsFunc(courses, func(c course) bool { return c.meshed && slices.Contains(o.Courses, c.name) })
	},
}

type course struct {
	name string
	run  func(*track, context.Context) error
	// meshed is set if it needs root and a network namespace, and so is not run by default.
	meshed bool
}

var courses = []course{
	{name: "plain", run: (*track).runPlain},
	{name: "latency", run: (*track).runLatency},
	{name: "hops", run: (*track).runHops},
	{name: "mesh", run: (*track).runMesh, meshed: true},
	{name: "tls", run: (*track).runTLS},
	{name: "body", run: (*track).runBody},
	{name: "h2x1", run: (*track).runOneStream},
	{name: "h2x8", run: (*track).runEightStreams},
	{name: "h2-hops", run: (*track).runH2Hops},
	{name: "h2-mesh", run: (*track).runH2Mesh, meshed: true},
	{name: "grpc", run: (*track).runGRPC},
	{name: "handshake", run: (*track).runHandshakes},
	{name: "h2-download", run: (*track).runDownload},
	{name: "h2-upload", run: (*track).runUpload},
	{name: "h2-far-download", run: (*track).runFarDownload},
	{name: "h2-far-upload", run: (*track).runFarUpload},
	{name: "h2-idle", run: (*track).runIdle},
}

func courseNames(include func(course) bool) (names []string) {
	for _, c := range courses {
		if include(c) {
			names = append(names, c.name)
		}
	}
	return names
}

func checkCourses(o Options) error {
	known := courseNames(func(course) bool { return true })
	for i, name := range o.Courses {
		if !slices.Contains(known, name) || slices.Contains(o.Courses[:i], name) {
			return fmt.Errorf("--courses has %q: name each of %s at most once", name, strings.Join(known, ", "))
		}
	}
	if slices.Contains(o.Courses, "h2-idle") && (o.IdleConnections < 1 || o.IdleConnections > maxIdleConnections) {
		return fmt.Errorf("--idle-connections is %d: it must be from 1 to %d", o.IdleConnections, maxIdleConnections)
	}
	return nil
}

func runRace(ctx context.Context, t *trial) error {
	t.summarize("%d rounds of %s with %d connections, the proxies on one core, every answer checked", t.Rounds, t.Duration, t.Connections)
	cores, err := cpu.Cores()
	if err != nil {
		return err
	} else if len(cores) == 1 {
		t.report.Warnf("there is one core, which the proxies share with the app and the load")
	}
	proxyCores := cores[:1]
	otherCores := cores[min(1, len(cores)-1):]
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(len(otherCores)))
	err = cpu.Pin(os.Getpid(), otherCores)
	for i := 0; i < len(t.Courses) && err == nil; i++ {
		t.sayf("course %s", t.Courses[i])
		next := courses[slices.IndexFunc(courses, func(c course) bool { return c.name == t.Courses[i] })]
		k := &track{trial: &trial{Options: t.Options, report: t.report}, course: next.name, proxyCores: proxyCores, otherCores: otherCores}
		if err = k.open(false); err == nil {
			err = next.run(k, ctx)
		}
		err = errors.Join(err, k.close())
	}
	return errors.Join(err, cpu.Pin(os.Getpid(), cores))
}

func (k *track) runPlain(ctx context.Context) error {
	field, err := k.lineUp(ctx, allPeers)
	if err != nil {
		return err
	}
	return k.compareCosts(ctx, field, "")
}

func (k *track) runHops(ctx context.Context) error {
	rouse, err := k.startRouse(ctx, "hops_rouse", "rouse's edge and host", edgeFlags, hostFlags)
	if err != nil {
		return err
	}
	field := []*contender{rouse}
	chain, err := k.startChain(ctx, competitors.Nginx, competitors.Setup{}, competitors.Setup{Upstream: k.appAddr})
	if err != nil {
		return err
	}
	if chain != nil {
		chain.key = "hops_nginx"
		field = append(field, chain)
	}
	return k.compareCosts(ctx, field, "")
}

func (k *track) runMesh(ctx context.Context) error {
	rouse, err := k.startRouse(ctx, "mesh_rouse", "rouse's edge and host in the mesh", meshed(edgeFlags), meshed(hostFlags))
	if err != nil {
		return err
	}
	return k.compareCosts(ctx, []*contender{rouse}, "")
}

// inTurn gives each contender's result for each round. Each goes first in turn.
func (k *track) inTurn(field []*contender, measure func(*contender) (float64, error)) ([][]float64, error) {
	results := make([][]float64, len(field))
	for round := range k.Rounds {
		for turn := range field {
			i := (turn + round) % len(field)
			result, err := measure(field[i])
			if err != nil {
				return nil, fmt.Errorf("%s: %w", field[i].name, err)
			}
			results[i] = append(results[i], result)
		}
	}
	return results, nil
}

// addResults adds each contender's, and round by round the first's as a multiple of that.
func (k *track) addResults(field []*contender, results [][]float64, suffix, what string, unit report.Unit) {
	for i, c := range field {
		k.report.AddRounds(c.key+suffix, c.name+": "+what, results[i], unit)
		if i > 0 {
			ratios := slices.Clone(results[0])
			for round := range ratios {
				ratios[round] /= results[i][round]
			}
			k.report.AddRounds(c.key+suffix+"_ratio", "  "+field[0].name+", as a multiple of that", ratios, report.Times)
		}
	}
}

// compareCosts runs each contender's closed loop. In the report, remark follows the unit.
func (k *track) compareCosts(ctx context.Context, field []*contender, remark string) error {
	for _, c := range field { // a warm-up
		if _, err := c.loop(ctx, c.edge, c.app, k.Connections, k.Duration/4); err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
	}
	results, err := k.inTurn(field, func(c *contender) (float64, error) {
		var requests int
		seconds, err := c.cpuSeconds(func() (err error) {
			requests, err = c.loop(ctx, c.edge, c.app, k.Connections, k.Duration)
			return err
		})
		return float64(requests) / seconds, err
	})
	if err == nil {
		k.addResults(field, results, "", "requests per CPU-second"+remark, report.Count)
	}
	return err
}

// runLatency sends each the same open loop, at half of what nginx can serve here.
func (k *track) runLatency(ctx context.Context) error {
	const warmConnections = 500
	field, err := k.lineUp(ctx, fastPeers)
	if err != nil {
		return err
	}
	most, err := loadgen.Saturate(ctx, field[min(1, len(field)-1)].edge, k.app.App, k.Connections, k.Duration)
	if err != nil {
		return err
	}
	load := loadgen.Load{
		Choose: func(int) loadgen.App { return k.app.App }, Requests: most/2 + 1, Rate: float64(most) / 2 / k.Duration.Seconds(), Connections: max(k.Connections, 2000), Timeout: time.Minute,
	}
	var late []float64
	var doubt string
	medians := map[*contender][]float64{}
	results, err := k.inTurn(field, func(c *contender) (float64, error) {
		// A proxy may have closed its idle connections to the app during the others' turns.
		if _, err := loadgen.Saturate(ctx, c.edge, k.app.App, warmConnections, k.Duration/8); err != nil {
			return 0, err
		}
		round := &report.Report{}
		recorder := loadgen.NewRecorder(round)
		load.Edges = []loadgen.Edge{c.edge}
		load.Run(ctx, recorder)
		recorder.Finish()
		if round.Value("errors") > 0 {
			return 0, fmt.Errorf("%s", round.Warnings)
		}
		if len(round.Warnings) > 0 {
			doubt = round.Warnings[0]
		}
		late = append(late, round.Value("lateness"))
		medians[c] = append(medians[c], round.Latencies[0].Percentile(50))
		return round.Latencies[0].Percentile(99), ctx.Err()
	})
	if err != nil {
		return err
	}
	if doubt != "" {
		k.report.Warnf("the latencies may tell the proxies apart poorly, since in some rounds %s", doubt)
	}
	k.report.Add("half_load", "half load", load.Rate, "/s")
	for _, c := range field {
		k.report.AddRounds(c.key+"_p50", c.name+": p50 at half load", medians[c], report.Millis)
	}
	k.addResults(field, results, "_p99", "p99 at half load", report.Millis)
	k.report.AddRounds("lateness", "p99 of how late the tool sent them, which is counted in those", late, report.Millis)
	return nil
}
