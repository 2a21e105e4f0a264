//go:build linux

package e2e

import (
	"encoding/json"
	"flag"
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

var sabotage = flag.Bool("sabotage", false, "build rouse with each of some bugs, for chaos to find")

func TestChaosFindsEachKindOfBug(t *testing.T) {
	if !*sabotage {
		t.Skip("it takes ten minutes: pass -sabotage")
	}
	for _, bug := range []struct{ key, file, right, wrong, flags string }{
		{"lost_changes", "hostd/record.go", "if m.spec != m.loggedSpec {", "if m.loggedSpec == nil {", ""},
		{"duplicated", "proxy/client.go", "c.inline && c.req.Safe() &&", "c.inline &&", "--posts 50"},
		{"overdue", "internal/model/machine/wake.go", "w.Budget = cmp.Or(w.Budget, Duration(30*time.Second))", "w.Budget = Duration(30 * time.Second)", "--budget 300ms"},
		{"overcommitted", "hostd/capacity.go", "extra.Beyond(l.capacity.Beyond(l.used))", "extra.Beyond(l.capacity)", ""},
		{"orphans", "hostd/operations.go", "drain(machine.Destroying), signal, reap,", "", ""},
		{"diverged", "gossip/internal/view/tables.go", "w.exec(`DELETE FROM machines WHERE id = ? AND host = ?`, ref.Name, ref.Host)", "", ""},
	} {
		t.Run(bug.key, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			path, _ := filepath.Abs(filepath.Join("..", bug.file))
			source, err := os.ReadFile(path)
			Check(t, err)
			Contains(t, string(source), bug.right)
			overlay, _ := json.Marshal(map[string]map[string]string{"Replace": {path: filepath.Join(dir, "bug.go")}})
			WriteFiles(t, dir, map[string]string{"bug.go": strings.Replace(string(source), bug.right, bug.wrong, 1), "overlay.json": string(overlay)})
			broken := filepath.Join(dir, "rouse")
			run(t, 0, exec.Command("go", "build", "-overlay", filepath.Join(dir, "overlay.json"), "-ldflags=-s", "-o", broken, "../cmd/rouse"))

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
