//go:build linux

package e2e

import (
	"os/exec"
	"path/filepath"
	"runtime"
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
	contents := run(t, 0, exec.Command("tar", "-tf", filepath.Join(dir, "rouse-"+version.Number+"-linux-"+runtime.GOARCH+".tar.gz")))
	Contains(t, contents, "/rouse\n", "/rouse.service", "/docs/guides/operations.md")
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
