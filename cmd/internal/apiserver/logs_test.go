package apiserver_test

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"rouse/cmd/internal/nodetest"
	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

var printedLines = machine.LogFilter{Streams: "stdout"}

// logsOf returns the texts of the shop's lines with bars between them, or the error.
func logsOf(t *testing.T, n *nodetest.Node, query client.LogQuery) string {
	var texts []string
	err := n.Client.Logs(t.Context(), "shop", query, func(line machine.LogLine) { texts = append(texts, line.Text) })
	if err != nil {
		return err.Error()
	}
	return strings.Join(texts, "|")
}

func keptLogs(t *testing.T, n *nodetest.Node) int {
	files, err := os.ReadDir(filepath.Join(n.Config.Dir, "logs"))
	Check(t, err)
	return len(files)
}

// destroyApart leaves a cluster of two with no machine, and one host with a machine's logs.
func destroyApart(t *testing.T, c *nodetest.Cluster) (id string, host, other *nodetest.Node) {
	m, host, other := createApart(t, c)
	Check(t, other.Client.DestroyMachine(t.Context(), "shop", m.ID, true))
	Eventually(t, "the other node lists no machine", func() bool {
		app, err := other.Client.App(t.Context(), "shop")
		return err == nil && app.MachineCount == 0
	})
	return m.ID, host, other
}

func TestAnyNodeFindsADestroyedMachinesLogsUntilTheAppIsDeleted(t *testing.T) {
	c := startShop(t, 2)
	id, host, other := destroyApart(t, c)
	host.Stop()
	host.Start()
	c.AwaitHosts()
	for _, n := range c.Nodes {
		Eventually(t, "the app has its lines", func() bool { return logsOf(t, n, client.LogQuery{Lines: 9, Filter: printedLines}) == "hello from web" })
		Equal(t, "the machine's lines", logsOf(t, n, client.LogQuery{Machine: id, Lines: 9, Filter: printedLines}), "hello from web")
		err := n.Client.Logs(t.Context(), "shop", client.LogQuery{Machine: machine.NewID()}, nil)
		Equal(t, "a machine that never was is not found", client.HasStatus(err, http.StatusNotFound), true)
	}
	_, err := other.Client.CreateApp(t.Context(), "blog")
	Check(t, err)
	err = other.Client.Logs(t.Context(), "blog", client.LogQuery{Machine: id}, nil)
	Equal(t, "another app does not find it", client.HasStatus(err, http.StatusNotFound), true)

	Check(t, other.Client.DeleteApp(t.Context(), "shop"))
	Eventually(t, "the host has removed the logs", func() bool { return keptLogs(t, host) == 0 })
}

func TestALaterAppSeesNoLogsFromAHostThatWasDown(t *testing.T) {
	c := startShop(t, 2)
	id, host, other := destroyApart(t, c)
	host.Stop()
	Eventually(t, "the host is missed", func() bool {
		return strings.Contains(logsOf(t, other, client.LogQuery{Lines: 9}), "node "+host.Name+" cannot be reached")
	})
	Contains(t, logsOf(t, other, client.LogQuery{Machine: id}), "unless its logs are on "+host.Name)
	Check(t, other.Client.DeleteApp(t.Context(), "shop"))
	_, err := other.Client.CreateApp(t.Context(), "shop")
	Check(t, err)
	Equal(t, "the new app's lines", logsOf(t, other, client.LogQuery{Lines: 9}), "")

	host.Start()
	c.AwaitHosts()
	for _, n := range c.Nodes {
		Equal(t, "the new app's lines", logsOf(t, n, client.LogQuery{Lines: 9}), "")
		Contains(t, logsOf(t, n, client.LogQuery{Machine: id}), "not found")
	}
	Eventually(t, "the host has removed the logs", func() bool { return keptLogs(t, host) == 0 })
}

func TestFiltersCountMatchesAcrossHosts(t *testing.T) {
	c := startShop(t, 2)
	n := c.Nodes[0]
	create(t, n, "first")
	between := time.Now()
	create(t, n, "second")
	create(t, n, "third")
	grep := machine.LogFilter{Grep: regexp.MustCompile("first|second")}
	Equal(t, "by text", logsOf(t, n, client.LogQuery{Lines: 2, Filter: grep}), "hello from first|hello from second")
	since := machine.LogFilter{Since: between, Streams: "stdout"}
	Equal(t, "by time", logsOf(t, n, client.LogQuery{Lines: 2, Filter: since}), "hello from second|hello from third")
	Contains(t, logsOf(t, n, client.LogQuery{Lines: 1, Filter: since}), "hello from third|there are more lines since")
	Contains(t, send(t, n, n.Token, "GET /v1/apps/shop/logs?since=1h&grep=third", ""), "200", "hello from third")
	Contains(t, send(t, n, n.Token, "GET /v1/apps/shop/logs?grep=(", ""), "400", "grep is not a regular expression")
}
