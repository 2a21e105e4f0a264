package hostdtest_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"rouse/hostd"
	"rouse/hostd/hostdtest"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// lineCounts is a hostd.LogSink that counts each machine's lines.
type lineCounts struct {
	mu     sync.Mutex
	counts map[string]int
}

func (c *lineCounts) Send(_ context.Context, lines []hostd.ShippedLine) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, line := range lines {
		c.counts[line.Machine]++
	}
	return 0, nil
}

func (c *lineCounts) of(id string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[id]
}

func createAndDestroy(t *testing.T, host *hostd.Host) (id string) {
	status, err := host.Create(cluster.Order{App: "app", Config: machine.Config{Image: "app:1"}, Launch: true})
	Check(t, err)
	Check(t, host.Destroy(t.Context(), status.ID, true))
	return status.ID
}

func TestAFollowerAndAReceiverGetEachLineOfAShortLivedMachineOnce(t *testing.T) {
	t.Parallel()
	output := slices.Repeat([]string{fmt.Sprintf("%1000s", "line")}, 600) // more than one read takes
	followed := &lineCounts{counts: map[string]int{}}
	shipped := &lineCounts{counts: map[string]int{}}
	host := hostdtest.Open(t, hostd.Options{
		LogSink:    shipped,
		FakeDriver: hostdtest.NewDriver(t, func(*machine.Spec) hostdtest.Behavior { return hostdtest.Behavior{Output: output} }),
	})
	ctx, cancel := context.WithCancel(t.Context())
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	following.Go(func() {
		err := host.Logs(ctx, hostd.LogQuery{App: "app", Lines: 10_000, Follow: true}, func(batch []machine.LogLine) error {
			for _, line := range batch {
				_, _ = followed.Send(ctx, []hostd.ShippedLine{{LogLine: line}})
			}
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	})
	want := len(output) + 2 // with the notes of the run's start and end
	var ids []string
	for range 8 {
		ids = append(ids, createAndDestroy(t, host))
	}
	for _, id := range ids {
		Eventually(t, "the machine's lines have come", func() bool { return followed.of(id) >= want && shipped.of(id) >= want })
	}
	for _, id := range ids {
		Equal(t, "followed lines", followed.of(id), want)
		Equal(t, "shipped lines", shipped.of(id), want)
	}
}

func TestADestroySucceedsWhenItsLogsCannotBeKept(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	WriteFiles(t, dir, map[string]string{"logs": "a file where the archive would be"})
	host := hostdtest.Open(t, hostd.Options{Dir: dir})
	id := createAndDestroy(t, host)
	Equal(t, "has its logs", host.HasLogs("app", id), false)
	_, err := os.Stat(filepath.Join(dir, "machines", id))
	Equal(t, "its directory is gone", os.IsNotExist(err), true)
}
