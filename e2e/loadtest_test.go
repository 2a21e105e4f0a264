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
	for line, thresholds := range map[string][]string{
		"cold --rounds 1":                                   {"floor.p50>0", "stopped.p50>0", "suspended.p50>0", "running.p50>0"},
		"herd --requests 300 --boot 500ms":                  {"requests=300", "errors=0", "starts=1"},
		"regions --rounds 1 --round-trip 30ms":              {"edge1_stopped.p50>0", "edge2_running.p50>=30ms", "edge2_suspended.p50>=30ms"},
		"placement --hosts 3 --machines 15 --connections 8": {"refused=0", "extra_refused=3"},
		"failover --rounds 1 --rate 50":                     {"killed.p50>0", "silent.p50>0", "bad_gets=0"},
		"deploy --rounds 1 --rate 50":                       {"errors=0", "deploy_seconds<1h"},
		"soak --duration 2s --apps 3 --rate 50 --hosts 1":   {"errors=0", "memory>0", "descriptors>0", "goroutines>0", "log>0", "output>0", "disk>0"},
		"stampede --apps 3 --rounds 1":                      {"floor_ratio>0"},
		"sleepers --apps 20 --duration 200ms":               {"restart>0"},
		"gossip --hosts 3 --machines 5":                     {"every.p50>0"},
	} {
		t.Run(strings.Fields(line)[0], func(t *testing.T) {
			t.Parallel()
			loadtest(t, nil, line, thresholds...)
		})
	}
}

func TestTheColdLoadTestMeasuresEachDriversFloor(t *testing.T) {
	for _, driver := range []machine.Driver{machine.Container, machine.QEMU} {
		t.Run(string(driver), func(t *testing.T) {
			if driver.IsVM() {
				LongOnly(t)
			}
			t.Parallel()
			line := "cold --rounds 1 --driver " + string(driver)
			for _, flag := range driverFlags(t, driver)[2:] {
				line += " --node-flag=" + flag
			}
			loadtest(t, nil, line, "floor.p50>0", "stopped.p50>0", "suspended.p50>0", "floor_ratio>0")
		})
	}
}

func TestTheRaceHasEachContenderOnEachCourse(t *testing.T) {
	t.Parallel()
	FindProgram(t, "nginx")
	peers := []string{"nginx"}
	if _, err := os.Stat("/usr/sbin/haproxy"); err == nil { // the race leaves out a peer that is not installed
		peers = append(peers, "haproxy")
	}
	thresholds := []string{"nginx_ratio>0", "nginx_p99_ratio>0", "hops_nginx_ratio>0", "tls>0", "h2>0", "nginx_download_ratio>0", "nginx_upload_ratio>0"}
	for _, peer := range peers {
		for _, course := range strings.Fields("h2x1 h2x8 h2_hops grpc handshake h2_download h2_upload h2_far_download h2_far_upload") {
			thresholds = append(thresholds, course+"_"+peer+"_ratio>0")
		}
		thresholds = append(thresholds, "h2_idle_"+peer+">0")
	}
	// A node may give back more memory than so few connections take, so its own figures need only exist.
	thresholds = append(thresholds, "h2_idle_rouse<10000", "h2_download_rouse_memory<1000")
	loadtest(t, nil, "race --rounds 1 --duration 100ms --connections 8 --megabytes 8 --round-trip 10ms --idle-connections 100", thresholds...)
}

func TestTheStormLoadTestDropsPacketsUnderItsLoad(t *testing.T) {
	inNamespace(t, func() { // which also shows whether there can be one
		loadtest(t, nil, "storm --duration 2s --loss 5", "requests=400", "dropped>0")
	})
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
