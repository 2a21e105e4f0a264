package codecheck

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

var (
	parts = []string{"proxy", "wakeup", "hostd", "gossip", "standby", "loadtest"}
	// ground is the ground floor, each directory above those that follow it.
	ground = []string{"internal/lab", "internal/client", "internal/peer", "internal/model", "internal/base"}
	// serverGround is all of the ground floor that the parts of a node may reach.
	serverGround = ground[2:]
)

// mayReach gives, for each directory, the others that its packages may depend on, directly
// or not. Tests are free to import more.
var mayReach = map[string][]string{
	"cmd": slices.Concat(parts, ground),
	"e2e": nil,

	"proxy":    append([]string{"wakeup"}, serverGround...),
	"wakeup":   {"internal/model", "internal/base"},
	"hostd":    serverGround,
	"gossip":   serverGround,
	"standby":  serverGround,
	"loadtest": ground,

	"internal/lab":    ground[1:],
	"internal/client": {"internal/model", "internal/base"},
	"internal/peer":   {"internal/model", "internal/base"},
	"internal/model":  {"internal/base"},
	"internal/base":   nil,
}

func TestImportsGoOnlyDown(t *testing.T) {
	for name, dependencies := range listDependencies(t) {
		home := directoryOf(name)
		allowed, known := mayReach[home]
		if !known {
			t.Errorf("%s is on no floor", name)
		}
		for _, dependency := range dependencies {
			reached := directoryOf(dependency)
			if strings.HasPrefix(dependency, "rouse/") && reached != home && !slices.Contains(allowed, reached) {
				t.Errorf("%s depends on %s, but %s may reach only %v", name, dependency, home, allowed)
			}
		}
	}
}

func TestTheBinaryLinksNothingThatOnlyTestsNeed(t *testing.T) {
	linked := listDependencies(t)["rouse/cmd/rouse"]
	if !slices.Contains(linked, "rouse/proxy") {
		t.Fatalf("the binary's dependencies lack the proxy: %v", linked)
	}
	for _, dependency := range linked {
		if strings.HasPrefix(dependency, "rouse/internal/lab/test") || strings.HasPrefix(dependency, "rouse/") && strings.HasSuffix(dependency, "test") && dependency != "rouse/loadtest" {
			t.Errorf("the binary links %s", dependency)
		}
	}
}

// listDependencies returns the transitive imports of each of the module's packages.
func listDependencies(t *testing.T) map[string][]string {
	dependencies := map[string][]string{}
	for line := range strings.Lines(goList(t, moduleRoot, "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")) {
		fields := strings.Fields(line)
		dependencies[fields[0]] = fields[1:]
	}
	return dependencies
}

func goList(t *testing.T, dir string, args ...string) string {
	t.Helper()
	var complaint strings.Builder
	list := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	list.Dir = dir
	list.Stderr = &complaint
	output, err := list.Output()
	if err != nil {
		t.Fatalf("go list: %v: %s", err, &complaint)
	}
	return string(output)
}

// directoryOf returns the key of mayReach that a package is under.
func directoryOf(importPath string) string {
	elements := strings.Split(strings.TrimPrefix(importPath, "rouse/"), "/")
	if elements[0] == "internal" && len(elements) > 1 {
		return "internal/" + elements[1]
	}
	return elements[0]
}
