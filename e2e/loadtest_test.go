//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"testing"

	"rouse/internal/machine"
	. "rouse/internal/testenv"
)

func loadtest[Report any](t *testing.T, scenario string, flags ...string) (report Report) {
	t.Helper()
	var problems bytes.Buffer
	cmd := command(t, []string{"TMPDIR=" + TempDir(t)}, append([]string{"loadtest", scenario, "--json"}, flags...)...)
	cmd.Stderr = &problems
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, &problems)
	}
	Check(t, json.Unmarshal(output, &report))
	return report
}

type latencies struct {
	P50 float64 `json:"p50_ms"`
}

func TestTheWakeLoadTestMeasuresEachKind(t *testing.T) {
	t.Parallel()
	report := loadtest[struct {
		Direct                   latencies `json:"direct_exec"`
		Stopped, Warm, Suspended latencies
	}](t, "wake", "--rounds", "2")
	if min(report.Direct.P50, report.Stopped.P50, report.Warm.P50, report.Suspended.P50) <= 0 {
		t.Errorf("a kind was not measured: %+v", report)
	}
}

func TestTheDriverLoadTestMeasuresEachFloor(t *testing.T) {
	for _, driver := range []machine.Driver{machine.Container, machine.QEMU} {
		t.Run(string(driver), func(t *testing.T) {
			t.Parallel()
			args := []string{"--rounds", "1", "--driver", string(driver)}
			for _, flag := range driverFlags(t, driver)[2:] {
				args = append(args, "--node-flag="+flag)
			}
			report := loadtest[struct{ Floor, Stopped, Warm, Suspended latencies }](t, "driver", args...)
			if min(report.Floor.P50, report.Warm.P50, report.Suspended.P50) <= 0 || (report.Stopped.P50 > 0) == driver.IsVM() {
				t.Errorf("a kind was not measured: %+v", report)
			}
		})
	}
}

func TestTheWarmLoadTestMeasuresBothProxies(t *testing.T) {
	t.Parallel()
	Program(t, "nginx")
	report := loadtest[struct {
		Proxies []struct{ Requests int }
		Ratio   struct{ Median float64 } `json:"ratio_to_nginx"`
	}](t, "warm", "--rounds", "2", "--duration", "300ms", "--connections", "4")
	if len(report.Proxies) != 2 || report.Proxies[0].Requests == 0 || report.Proxies[1].Requests == 0 || report.Ratio.Median <= 0 {
		t.Errorf("a proxy was not measured: %+v", report)
	}
}

func TestTheRegionsLoadTestMeasuresBothEdges(t *testing.T) {
	t.Parallel()
	type edge struct{ Warm, Suspended, Stopped latencies }
	report := loadtest[struct{ Local, Remote edge }](t, "regions", "--rounds", "2", "--round-trip", "30ms")
	if report.Local.Stopped.P50 <= 0 || min(report.Remote.Warm.P50, report.Remote.Suspended.P50, report.Remote.Stopped.P50) < 30 {
		t.Errorf("a kind was not measured, or did not cross the distance: %+v", report)
	}
}

func TestTheGossipLoadTestHearsEveryChange(t *testing.T) {
	t.Parallel()
	report := loadtest[struct {
		AllNodes latencies `json:"all_nodes"`
	}](t, "gossip", "--nodes", "4", "--changes", "5")
	if report.AllNodes.P50 <= 0 {
		t.Errorf("no lag was measured: %+v", report)
	}
}

func TestThePlacementLoadTestFillsHostsExactly(t *testing.T) {
	t.Parallel()
	report := loadtest[struct {
		AtLast  []int `json:"per_host_at_last"`
		Refused int   `json:"extra_refused"`
	}](t, "placement", "--hosts", "3", "--machines", "15", "--at-once", "8")
	Equal(t, "machines per host, and refusals", fmt.Sprint(report.AtLast, report.Refused), "[6 6 6] 3")
}

func TestTheFailoverLoadTestLosesNoGetAndRepeatsNoPost(t *testing.T) {
	t.Parallel()
	report := loadtest[struct {
		Killed, Silent latencies
		Gets           int
		Failed         int `json:"failed_gets"`
		Twice          int `json:"posts_delivered_twice"`
	}](t, "failover", "--rounds", "1")
	if report.Killed.P50 <= 0 || report.Silent.P50 <= 0 || report.Gets == 0 || report.Failed+report.Twice > 0 {
		t.Errorf("got %+v", report)
	}
}

func TestTheStormLoadTestDropsPacketsUnderItsLoad(t *testing.T) {
	inNamespace(t, func() { // which also shows whether there can be one
		report := loadtest[struct {
			Gets, Posts int
			Dropped     int `json:"packets_dropped"`
		}](t, "storm", "--duration", "2s", "--loss", "5")
		Equal(t, "requests were sent, and packets dropped", min(report.Gets, report.Posts, report.Dropped) > 0, true)
	})
}
