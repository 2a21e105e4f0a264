//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	"rouse/internal/lab/report"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// loadtest runs a scenario, which has to meet the thresholds in its line. A threshold on
// a key that was not measured is missed.
func loadtest(t *testing.T, env []string, line string, thresholds ...string) (text string) {
	t.Helper()
	args := strings.Fields("loadtest " + line + " --json")
	for _, threshold := range thresholds {
		args = append(args, "--slo", threshold)
	}
	var progress bytes.Buffer
	cmd := command(t, append(env, "TMPDIR="+TempDir(t)), args...)
	cmd.Stderr = &progress
	output, err := cmd.Output()
	if err != nil {
		var result report.Report
		_ = json.Unmarshal(output, &result) // there may be none
		t.Fatalf("%s: %v: %s%q %v", line, err, &progress, result.Warnings, result.Verdicts)
	}
	return string(output)
}

func TestEachLoadTestMeasuresWhatItNames(t *testing.T) {
	t.Parallel()
	// A lower bound on a time is a delay that the scenario itself causes. A range only catches a wrong unit.
	for _, c := range []struct {
		line, thresholds string
		check            func(figures)
	}{
		{"cold --rounds 2", "slow_boot_lag>0", func(f figures) {
			f.haveSamples(2, "floor stopped suspended running")
			f.agree("suspended_excess_p50", f.p50("suspended")-f.p50("running"))
			f.agree("stopped_excess_p50", f.p50("stopped")-f.p50("floor"))
			f.agree("floor_ratio", f.p50("stopped")/f.p50("floor"))
		}},
		{"herd --requests 300 --boot 500ms", "requests=300 errors=0 starts=1 p50>=500ms held<=300", func(f figures) {
			f.haveSamples(300, "all")
		}},
		{"regions --rounds 1 --round-trip 30ms", "edge2_running.p50>=30ms edge2_suspended.p50>=30ms edge2_stopped.p50>=30ms", func(f figures) {
			f.haveSamples(1, "edge1_running edge1_suspended edge1_stopped edge2_running edge2_suspended edge2_stopped")
			f.agree("edge2_stopped_added", f.p50("edge2_stopped")-f.p50("edge1_stopped"))
		}},
		{"placement --hosts 3 --machines 15 --connections 8", "hosts=3 refused=0 extra_refused=3", func(f figures) {
			f.haveSamples(15, "orders")
		}},
		// A silent host is given up only after several heartbeats, 25 ms apart.
		{"failover --rounds 1 --rate 50", "silent.p50>=150ms bad_gets=0", func(f figures) {
			f.haveSamples(1, "killed silent")
			f.haveSamples(int64(f.Value("requests")), "all")
		}},
		// The first request of an event would wait for the whole boot, if any did.
		{"slow --rounds 1 --boot 3s --round-trip 20ms", "errors=0 new_region.max>=20ms silent.p50>=100ms all.max<3s", func(f figures) {
			f.haveSamples(1, "silent")
		}},
		// A second of traffic comes before the deploy, and another after it.
		{"deploy --rounds 1 --rate 50", "errors=0 requests>=50 deploy_seconds>0 deploy_seconds<1h", func(f figures) {
			Equal(f.t, "the deploys on the timeline", len(f.Marks), 1)
		}},
		{"soak --duration 2s --apps 3 --rate 50 --hosts 1", "errors=0 memory>10 memory<2000 descriptors>5 goroutines>10 output>0", func(f figures) {
			Equal(f.t, "the deploys on the timeline", len(f.Marks), 10)
			Equal(f.t, "the journal is among the node's files", f.Value("log") > 0 && f.Value("disk") > f.Value("log"), true)
		}},
		{"stampede --apps 3 --rounds 1", "", func(f figures) {
			f.haveSamples(3, "woken floor")
			f.agree("floor_ratio", f.Value("woken_seconds")/f.Value("floor_seconds"))
		}},
		{"sleepers --apps 20 --duration 200ms", "restart>1ms cpu>=0 kb_each>-10000 kb_each<10000", func(figures) {}},
		{"gossip --hosts 3 --machines 5", "", func(f figures) {
			f.haveSamples(5, "every")
			f.haveSamples(3*5, "one")
			Equal(f.t, "the longest lag of any node", f.Series("one", "").Max, f.Series("every", "").Max)
		}},
	} {
		t.Run(strings.Fields(c.line)[0], func(t *testing.T) {
			if strings.HasPrefix(c.line, "slow") {
				LongOnly(t)
			}
			t.Parallel()
			c.check(figuresOf(t, loadtest(t, nil, c.line, strings.Fields(c.thresholds)...)))
		})
	}
}

func TestTheColdLoadTestMeasuresAContainersFloor(t *testing.T) {
	t.Parallel()
	checkColdLoadTest(t, machine.Container, "stopped")
}

func TestTheColdLoadTestMeasuresAVMsFloor(t *testing.T) {
	LongOnly(t)
	withEachVMM(t, func(t *testing.T, driver machine.Driver, _ []string) { checkColdLoadTest(t, driver, "suspended") })
}

// checkColdLoadTest runs one round, whose floor has to be compared with the wake from the given state.
func checkColdLoadTest(t *testing.T, driver machine.Driver, compared string) {
	line := "cold --rounds 1 --driver " + string(driver)
	for _, flag := range withoutFlag(driverFlags(t, driver), "--driver") {
		line += " --node-flag=" + flag
	}
	f := figuresOf(t, loadtest(t, nil, line))
	f.haveSamples(1, "floor stopped suspended running")
	f.agree("floor_ratio", f.p50(compared)/f.p50("floor"))
}

// Only a herd of thousands comes near the share of its limit at which a node sheds.
func TestALargeHerdIsHeldWhole(t *testing.T) {
	LongOnly(t)
	t.Parallel()
	loadtest(t, nil, "herd --requests 6000", "requests=6000", "errors=0", "starts=1")
}

func TestTheRaceHasEachContenderOnEachCourse(t *testing.T) {
	LongOnly(t)
	t.Parallel()
	FindProgram(t, "nginx")
	peers := []string{"nginx"}
	if _, err := os.Stat("/usr/sbin/haproxy"); err == nil { // the race leaves out a peer that is not installed
		peers = append(peers, "haproxy")
	}
	// A node may give back more memory than so few connections take, so its own figures need only exist.
	// A download of 8 MB takes at least one round trip of 10 ms.
	thresholds := []string{"h2_idle_rouse<10000", "h2_download_rouse_memory<1000", "h2_far_download_rouse<=800"}
	for _, peer := range peers {
		thresholds = append(thresholds, "h2_idle_"+peer+">0", "h2_far_download_"+peer+"<=800")
	}
	const line = "race --rounds 1 --duration 100ms --connections 8 --megabytes 8 --round-trip 10ms --idle-connections 100"
	f := figuresOf(t, loadtest(t, nil, line, thresholds...))

	// With one round, each ratio is Rouse's figure over the other's. A figure that is missing makes NaN.
	isRatio := func(rouse, other string) { f.agree(other+"_ratio", f.Value(rouse)/f.Value(other)) }
	isRatio("hops_rouse", "hops_nginx")
	isRatio("static_rouse", "static_nginx")
	isRatio("gzip_rouse", "gzip_nginx")
	isRatio("gzip_rouse_size", "gzip_nginx_size")
	isRatio("clear", "tls")
	isRatio("clear", "h2")
	for _, peer := range peers {
		for _, suffix := range []string{"", "_p99", "_download", "_upload"} {
			isRatio("rouse"+suffix, peer+suffix)
		}
		for course := range strings.FieldsSeq("h2x1 h2x8 h2_hops grpc handshake h2_download h2_upload h2_far_download h2_far_upload") {
			isRatio(course+"_rouse", course+"_"+peer)
		}
	}
}

func TestTheStormLoadTestDropsPacketsUnderItsLoad(t *testing.T) {
	inNamespace(t, func() { // which also shows whether there can be one
		loadtest(t, nil, "storm --duration 2s --loss 5", "requests=400", "dropped>0")
	})
}

// The threshold on slowed takes the place of the scenario's bound on speed, and the timeout is long.
func TestNoAbuserCostsAQuietAppARequest(t *testing.T) {
	LongOnly(t)
	t.Parallel()
	thresholds := []string{"slowed>=0", "errors=0", "trickle_wakes>0", "flood_served>0", "uploads_served>0", "api_served>0"}
	for course := range strings.FieldsSeq("silent idle posts streams trickle flood herd uploads api") {
		thresholds = append(thresholds, course+"_connections>0", course+"_kept_ratio>0", course+"_new_ratio>0")
	}
	loadtest(t, nil, "neighbours --duration 500ms --rate 10 --timeout 25s", thresholds...)
}

func TestALoadTestAtATargetJudgesReportsAndCleansUp(t *testing.T) {
	n := newNode(t)
	dir := t.TempDir()
	n.deploy("bystander", settings{})
	env, target := []string{"ROUSE_API=" + n.API, "ROUSE_TOKEN=" + n.Token}, " --target http://"+n.HTTP
	page := filepath.Join(dir, "report.html")
	line := "churn --apps 3 --idle 50ms --rate 5 --posts 50 --duration 3s" + target
	text := loadtest(t, env, line+" --html "+page, "requests=15", "errors=0")
	result := decode[report.Report](t, text)
	Equal(t, "some request woke an app", slices.ContainsFunc(result.Latencies, func(s *report.Series) bool { return s.Key == "stopped" }), true)
	Equal(t, "every POST was traced", strings.Contains(text, "duplicate could be missed"), false)
	html, err := os.ReadFile(page)
	Check(t, err)
	Contains(t, string(html), "<svg", "held for a boot")

	WriteFiles(t, dir, map[string]string{"run.json": text})
	Contains(t, n.rouse("loadtest", "compare", filepath.Join(dir, "run.json"), filepath.Join(dir, "run.json")), "all.p99")
	Contains(t, run(t, 8, command(t, env, strings.Fields("loadtest warm --duration 100ms --rate 50 --slo p50<1us --slo absent=0")...)), "missed: p50<1us, absent=0")
	Contains(t, run(t, 2, command(t, env, "loadtest", "warm", "--rate", "0")), "--rate is 0")
	Equal(t, "the apps that are left", n.sql("SELECT name FROM apps"), "bystander")
}

// figures checks a report against what its scenario was told to do, and its figures against each other.
// No check depends on this computer's speed.
type figures struct {
	*report.Report
	t *testing.T
}

func figuresOf(t *testing.T, text string) figures {
	return figures{new(decode[report.Report](t, text)), t}
}

func (f figures) p50(key string) float64 { return f.Series(key, "").P50 }

// haveSamples checks how many samples each of some latencies has.
func (f figures) haveSamples(count int64, keys string) {
	f.t.Helper()
	for key := range strings.FieldsSeq(keys) {
		Equal(f.t, "the samples of "+key, f.Series(key, "").Count, count)
	}
}

// agree checks a derived figure against the value that its parts give.
func (f figures) agree(key string, want float64) {
	f.t.Helper()
	Same(f.t, key, f.Value(key), want, cmpopts.EquateApprox(1e-9, 1e-9))
}
