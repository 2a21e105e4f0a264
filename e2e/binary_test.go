//go:build linux

package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	. "rouse/internal/lab/testenv"
)

// programs is the directory of the programs that TestMain has built.
var programs string

// programsVariable passes that directory to a test that runs again in a namespace or an
// emulated server.
const programsVariable = "E2E_PROGRAMS"

// plainRouse is rouse without the race detector.
func plainRouse() string { return built("rouse") }

// racedRouse is rouse with the race detector if the tests have it, and otherwise plainRouse.
func racedRouse() string {
	if !Raced() {
		return plainRouse()
	}
	return built("raced/rouse")
}

// probe is the static app that any driver can run.
func probe() string { return built("probe") }

// plainApp is the test app.
func plainApp() string { return built("plain") }

func built(name string) string {
	showSourcesToTestCache()
	return filepath.Join(programs, name)
}

// racedTests has the names of the tests that have called detectRaces.
var racedTests sync.Map

// detectRaces gives racedRouse to a test and its subtests. That binary takes several
// times the CPU, so it is for tests that make a node do many things at once.
func detectRaces(t *testing.T) { racedTests.Store(t.Name(), true) }

// binary returns the rouse that a test runs.
func binary(t testing.TB) string {
	test, _, _ := strings.Cut(t.Name(), "/")
	if _, raced := racedTests.Load(test); raced {
		return racedRouse()
	}
	return plainRouse()
}

// showSourcesToTestCache lists each directory of the module. Go's test cache cannot see what
// `go build` reads, but it drops a result once a file changes in a directory that the test
// listed. It records only during m.Run, so TestMain cannot do this.
var showSourcesToTestCache = sync.OnceFunc(func() {
	if os.Getenv(programsVariable) != "" { // the parent test has listed them
		return
	}
	_ = filepath.WalkDir("..", func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == ".git" {
			return fs.SkipDir
		}
		return nil
	})
})

// buildPrograms fills a directory. Each build has the flags of one that may have compiled
// its packages already: those of `make build`, `make init` and `go test -race`.
func buildPrograms(dir string) error {
	static := goBuild("-trimpath", "-o", dir, "../internal/lab/testapp/probe", "../internal/lab/testapp/plain")
	static.Env = append(os.Environ(), "CGO_ENABLED=0")
	builds := []*exec.Cmd{goBuild("-trimpath", "-o", dir, "../cmd/rouse"), static}
	if Raced() {
		builds = append(builds, goBuild("-race", "-o", filepath.Join(dir, "raced", "rouse"), "../cmd/rouse"))
	}
	for _, build := range builds {
		output, err := build.CombinedOutput()
		if err != nil {
			return fmt.Errorf("%s: %w: %s", build, err, output)
		}
	}
	return nil
}

// goBuild overrides any -race in GOFLAGS.
func goBuild(args ...string) *exec.Cmd {
	return exec.Command("go", append([]string{"build", "-race=false", "-ldflags=-s"}, args...)...)
}
