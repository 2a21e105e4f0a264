//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"testing"

	. "rouse/internal/testenv"
)

func loadtest[Report any](t *testing.T, scenario string, flags ...string) (report Report) {
	t.Helper()
	var problems bytes.Buffer
	cmd := command(t, []string{"TMPDIR=" + TempDir(t)}, append([]string{"loadtest", scenario, "--json", "--rounds", "2"}, flags...)...)
	cmd.Stderr = &problems
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, &problems)
	}
	Check(t, json.Unmarshal(output, &report))
	return report
}

func TestTheWakeLoadTestMeasuresEachKind(t *testing.T) {
	t.Parallel()
	type row struct {
		P50 float64 `json:"p50_ms"`
	}
	report := loadtest[struct {
		Direct                   row `json:"direct_exec"`
		Stopped, Warm, Suspended row
	}](t, "wake")
	if min(report.Direct.P50, report.Stopped.P50, report.Warm.P50, report.Suspended.P50) <= 0 {
		t.Errorf("a kind was not measured: %+v", report)
	}
}

func TestTheWarmLoadTestMeasuresBothProxies(t *testing.T) {
	t.Parallel()
	Program(t, "nginx")
	report := loadtest[struct {
		Proxies []struct{ Requests int }
		Ratio   struct{ Median float64 } `json:"ratio_to_nginx"`
	}](t, "warm", "--duration", "300ms", "--connections", "4")
	if len(report.Proxies) != 2 || report.Proxies[0].Requests == 0 || report.Proxies[1].Requests == 0 || report.Ratio.Median <= 0 {
		t.Errorf("a proxy was not measured: %+v", report)
	}
}
