//go:build linux

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"rouse/internal/lab/netns"
	"rouse/internal/lab/report"
	. "rouse/internal/lab/testenv"
)

// The budget is long, so that no slow machine makes a request overdue.
func TestAShortBadDayBreaksNoPromise(t *testing.T) {
	detectRaces(t)
	t.Parallel()
	FindProgram(t, "nft")
	// Chaos makes its own namespaces, of the network and of mounts.
	trial := exec.Command("true")
	netns.Confine(trial)
	netns.ConfineMounts(trial)
	if err := trial.Run(); err != nil {
		Skip(t, "namespaces need root, or user namespaces: "+err.Error())
	}
	loadtest(t, nil, "chaos --faults 16 --seed 5 --apps 3 --rate 30 --budget 20s", "faults=16", "acknowledged>0", "deploys>0", "orphans=0")
}

// chaosOf runs a short chaos of some kinds of fault, each of which has to come at least once.
func chaosOf(t *testing.T, kinds, flags string, thresholds ...string) {
	t.Helper()
	for kind := range strings.SplitSeq(kinds, ",") {
		thresholds = append(thresholds, "faults_"+kind+">0")
	}
	loadtest(t, nil, "chaos --apps 3 --rate 30 --budget 20s --kinds "+kinds+" "+flags, thresholds...)
}

func TestLiveUpgradesInChaosCostNoRequest(t *testing.T) {
	LongOnly(t)
	inNamespace(t, func() {
		chaosOf(t, "upgrade,bad_upgrade,kill", "--faults 8 --seed 1", "lone_upgrades=1", "upgrade_errors=0")
	})
}

func TestAbusersInChaosBreakNoPromise(t *testing.T) {
	LongOnly(t)
	inNamespace(t, func() {
		chaosOf(t, "silent,idle,posts,streams,flood,api", "--faults 20 --seed 1")
	})
}

func TestPowerCutsBreakNoPromise(t *testing.T) {
	Root(t)
	FindProgram(t, "mkfs.ext4")
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		Skip(t, "it needs loop devices")
	}
	t.Parallel()
	chaosOf(t, "power,blackout", "--faults 6 --seed 1", "lost_changes=0", "not_found=0")
}

func TestAClusterOfMixedReleasesBreaksNoPromise(t *testing.T) {
	LongOnly(t)
	Root(t)
	chaosOf(t, "switch,kill,pause,cut", "--faults 16 --seed 1 --other-release "+buildRelease(t, firstRelease))
}

func TestEveryFeatureKeepsItsPromiseInChaos(t *testing.T) {
	LongOnly(t)
	inNamespace(t, func() {
		used := []string{"used_protocols>0", "used_edge>0", "used_jobs>0", "used_every>0", "used_previews>0", "used_exec>0", "used_batch>0"}
		chaosOf(t, "kill,pause,cut,machines", "--features all --faults 20 --seed 1", used...)
	})
}

// crashKinds are the faults among which the planted bugs show soonest.
const crashKinds = "kill,restart,pause,isolation,cut,full,full_kill,view_deleted,view_damaged,machines,server,cluster"

// The runs take turns, since several at once would make each other's requests overdue.
func TestChaosFindsEachKindOfBug(t *testing.T) {
	LongOnly(t)
	Root(t)
	for _, bug := range plantedBugs {
		t.Run(bug.key, func(t *testing.T) { bug.wantFound(t, "--faults 50 --kinds "+crashKinds) })
	}
}

// wantFound runs the chaos load test, with flags and then the bug's own, on a binary that has the bug.
func (bug plantedBug) wantFound(t *testing.T, flags string) {
	dir := TempDir(t)
	broken := filepath.Join(dir, "rouse")
	run(t, 0, exec.Command("go", "build", "-overlay", bug.overlay(t), "-ldflags=-s", "-o", broken, "../cmd/rouse"))

	cmd := exec.CommandContext(t.Context(), broken, strings.Fields("loadtest chaos --json "+flags+" "+bug.flags)...)
	cmd.Env = append(os.Environ(), "TMPDIR="+dir)
	output, _ := cmd.Output()
	result := decode[report.Report](t, string(output))
	t.Logf("%g after %g faults: %q", result.Value(bug.key), result.Value("faults"), result.Warnings)
	if result.Value(bug.key) == 0 || cmd.ProcessState.Success() {
		t.Error("the bug was not found")
	}
}

// plantedBug replaces the text right, in a file of the source, with wrong. The chaos load test, run
// with flags, must then report a violation under key.
type plantedBug struct{ key, file, right, wrong, flags string }

var plantedBugs = []plantedBug{
	{"lost_changes", "hostd/progress.go", "if m.spec != m.journaledSpec {", "if m.journaledSpec == nil {", ""},
	{"duplicated", "proxy/internal/message/message.go", "return r.Body == nil && (", "return r.Body == nil && (true || ", "--posts 100 --budget 20s"},
	{"overdue", "internal/model/machine/wake.go", "w.Budget = cmp.Or(w.Budget, Duration(30*time.Second))", "w.Budget = Duration(30 * time.Second)", "--budget 100ms"},
	{"overcommitted", "hostd/internal/capacity/bands.go", "p.total.Plus(credit).Minus(p.used))", "p.total.Plus(credit))", ""},
	{"orphans", "hostd/operations.go", "drain(machine.Destroying), signal, reap,", "", ""},
	{"diverged", "gossip/internal/view/tables.go", "w.exec(`DELETE FROM machines WHERE id = ? AND host = ?`, ref.Name, ref.Host)", "", ""},
	{"not_found", "proxy/route.go", "config = r.publicConfig()", `if string(x.req.Method) != "POST" { config = r.publicConfig() }`, "--faults 2"},
	{"busy_at_rest", "cmd/internal/node/node.go", "n.registerMetrics()", "n.registerMetrics(); go func() { for {} }()", "--faults 1 --hosts 1 --apps 2 --budget 20s"},
	{"unguarded", "proxy/screen.go", "wanted.digest[:]) == 0", "wanted.digest[:]) == 2", "--faults 8 --budget 20s --features edge"},
	{"lost_jobs", "cmd/internal/jobs/run.go", "order.Secrets[machine.EnvJobPayload] = job.Payload", "", "--faults 8 --budget 20s --features jobs"},
	{"wrong_agents", "internal/model/machine/policy.go", "return c.Wake.Every", "return \"\"", "--faults 8 --budget 20s --features every"},
	{"overstayed", "cmd/internal/fleet/expiry.go", "due = append(due, life)", "", "--faults 8 --budget 20s --features previews"},
	{"wrong_execs", "internal/model/channel/call.go", "streams.Out.Write(payload)", "streams.Out.Write(payload[1:])", "--faults 8 --budget 20s --features exec"},
	{"left_waiting", "hostd/preempted.go", "range h.capacity.Queue() {", "range h.capacity.Queue()[:0] {", "--faults 8 --budget 20s --features batch"},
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
	for _, bug := range slices.Concat(plantedBugs, plantedVolumeBugs) {
		bug.overlay(t)
	}
}
