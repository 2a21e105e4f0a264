//go:build linux

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"rouse/internal/lab/report"
	. "rouse/internal/lab/testenv"
)

// The budget is long, so that no slow machine makes a request overdue.
func TestAShortBadDayBreaksNoPromise(t *testing.T) {
	detectRaces(t)
	inNamespace(t, func() { // which also shows whether there can be one
		loadtest(t, nil, "chaos --faults 16 --seed 5 --apps 3 --rate 30 --budget 20s", "faults=16", "acknowledged>0", "deploys>0", "orphans=0")
	})
}

// The runs take turns, since several at once would make each other's requests overdue.
func TestChaosFindsEachKindOfBug(t *testing.T) {
	LongOnly(t)
	Root(t)
	for _, bug := range plantedBugs {
		t.Run(bug.key, func(t *testing.T) {
			dir := t.TempDir()
			broken := filepath.Join(dir, "rouse")
			run(t, 0, exec.Command("go", "build", "-overlay", bug.overlay(t), "-ldflags=-s", "-o", broken, "../cmd/rouse"))

			cmd := exec.CommandContext(t.Context(), broken, strings.Fields("loadtest chaos --json --faults 50 "+bug.flags)...)
			cmd.Env = append(os.Environ(), "TMPDIR="+dir)
			output, _ := cmd.Output()
			result := decode[report.Report](t, string(output))
			t.Logf("%g after %g faults", result.Value(bug.key), result.Value("faults"))
			if result.Value(bug.key) == 0 || cmd.ProcessState.Success() {
				t.Errorf("the bug was not found: %q", result.Warnings)
			}
		})
	}
}

// plantedBug replaces the text right, in a file of the source, with wrong. The chaos load test, run
// with flags, must then report a violation under key.
type plantedBug struct{ key, file, right, wrong, flags string }

var plantedBugs = []plantedBug{
	{"lost_changes", "hostd/progress.go", "if m.spec != m.journaledSpec {", "if m.journaledSpec == nil {", ""},
	{"duplicated", "proxy/internal/message/message.go", "return r.Body == nil && (", "return r.Body == nil && (true || ", "--posts 100 --budget 20s"},
	{"overdue", "internal/model/machine/wake.go", "w.Budget = cmp.Or(w.Budget, Duration(30*time.Second))", "w.Budget = Duration(30 * time.Second)", "--budget 100ms"},
	{"overcommitted", "hostd/internal/capacity/capacity.go", "free := p.total.Minus(p.used)", "free := p.total", ""},
	{"orphans", "hostd/operations.go", "drain(machine.Destroying), signal, reap,", "", ""},
	{"diverged", "gossip/internal/view/tables.go", "w.exec(`DELETE FROM machines WHERE id = ? AND host = ?`, ref.Name, ref.Host)", "", ""},
}

// overlay returns the path of a file for `go build -overlay` that plants the bug.
func (bug plantedBug) overlay(t *testing.T) string {
	path, err := filepath.Abs(filepath.Join("..", bug.file))
	Check(t, err)
	source, err := os.ReadFile(path)
	Check(t, err)
	Equal(t, "the places for the bug "+bug.key+" in "+bug.file, strings.Count(string(source), bug.right), 1)

	dir := t.TempDir()
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {path: filepath.Join(dir, "bug.go")}})
	Check(t, err)
	WriteFiles(t, dir, map[string]string{"bug.go": strings.Replace(string(source), bug.right, bug.wrong, 1), "overlay.json": string(overlay)})
	return filepath.Join(dir, "overlay.json")
}

// This keeps the planted bugs in step with the source between runs of the long test.
func TestEachPlantedBugStillFitsTheSource(t *testing.T) {
	for _, bug := range plantedBugs {
		bug.overlay(t)
	}
}
