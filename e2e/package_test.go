//go:build linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"rouse/internal/base/version"
	"rouse/internal/lab/localnode"
	. "rouse/internal/lab/testenv"
)

func TestThePackagesHoldANodeThatStartsFromTheirConfig(t *testing.T) {
	LongOnly(t)
	t.Parallel()
	dpkg := FindProgram(t, "dpkg-deb")
	dir := t.TempDir()
	run(t, 0, exec.Command("../packaging/build", binary(t), dir))
	Contains(t, run(t, 0, exec.Command("tar", "-tf", filepath.Join(dir, "rouse-"+version.Number+"-linux-"+runtime.GOARCH+".tar.gz"))), "/rouse\n", "/rouse.service", "/docs/operations.md")
	deb := filepath.Join(dir, "rouse_"+version.Number+"_"+runtime.GOARCH+".deb")
	root := filepath.Join(dir, "root")
	Contains(t, run(t, 0, exec.Command(dpkg, "--field", deb)), "Version: "+version.Number, "libc6 (>= 2.")
	run(t, 0, exec.Command(dpkg, "--extract", deb, root))

	n := wrapNode(t, &localnode.Node{
		Command: []string{filepath.Join(root, "usr/bin/rouse")}, Dir: TempDir(t), Flags: []string{"--config", filepath.Join(root, "etc/rouse/node.toml"), "--driver", "process"},
	})
	Check(t, n.Start())
	defer func() { Check(t, n.Close()) }()
	Contains(t, n.rouse("version"), "rouse "+version.Number)
	n.deploy("packaged", settings{}).get("/")
}

func TestTheAlertsAndTheDocsNameExactlyTheMetricsThatExist(t *testing.T) {
	t.Parallel()
	namesIn := func(pattern string, globs ...string) map[string]bool {
		names := map[string]bool{}
		for _, glob := range globs {
			paths, _ := filepath.Glob(filepath.Join("..", glob))
			for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
				text, err := os.ReadFile(path)
				Check(t, err)
				for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
					names[strings.TrimSuffix(match[1], "_bucket")] = true
				}
			}
		}
		return names
	}
	defined := namesIn(`(?:Name: +|NewDesc\()"(rouse_\w+)"`, "*/*.go", "*/*/*.go", "*/*/*/*.go")
	Equal(t, "documented metrics", fmt.Sprint(namesIn("`(rouse_\\w+)`", "docs/node.md")), fmt.Sprint(defined))
	for name := range namesIn(`(rouse_\w+)`, "packaging/alerts.yml") {
		Equal(t, name+" exists", defined[name], true)
	}
	Equal(t, "alerts in the runbook", fmt.Sprint(namesIn("`(Rouse[A-Z]\\w+)`", "docs/operations.md")), fmt.Sprint(namesIn(`alert: (\w+)`, "packaging/alerts.yml")))
}
