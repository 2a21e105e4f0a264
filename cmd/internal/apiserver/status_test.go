package apiserver_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"rouse/cmd/internal/nodetest"
	"rouse/hostd/hostdtest"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func getJSON[T any](t *testing.T, c *nodetest.Cluster, n *nodetest.Node, path string) (value T) {
	t.Helper()
	answer := send(t, n, c.Nodes[0].Token, "GET "+path, "")
	Check(t, json.Unmarshal([]byte(answer[strings.IndexAny(answer, "{["):]), &value))
	return value
}

func launchApp(t *testing.T, n *nodetest.Node, app string, config machine.Config) api.Machine {
	t.Helper()
	_, err := n.Client.CreateApp(t.Context(), app)
	Check(t, err)
	config.Image = "app:1"
	m, err := n.Client.CreateMachine(t.Context(), app, api.MachineRequest{Config: &api.RequestConfig{Config: config}})
	Check(t, err)
	return m
}

// awaitApp waits until a node says the same of an app in its own status and in that of all apps.
func awaitApp(t *testing.T, c *nodetest.Cluster, n *nodetest.Node, app, summary, health string) {
	t.Helper()
	for _, path := range []string{"/v1/status?app=" + app, "/v1/status"} {
		Eventually(t, fmt.Sprintf("%s%s has %s as %q, %q", n.Name, path, app, summary, health), func() bool {
			for _, got := range getJSON[api.Status](t, c, n, path).Apps {
				if got.Name == app && len(got.Machines) == 1 {
					return got.Summary == summary && strings.Contains(got.Machines[0].Health, health)
				}
			}
			return false
		})
	}
}

func TestEveryNodeSaysWhatIsFailingAndWhy(t *testing.T) {
	t.Parallel()
	var sick atomic.Bool
	c := nodetest.Start(t, 2, func(spec *machine.Spec) hostdtest.Behavior {
		return map[string]hostdtest.Behavior{
			"booting": {NeverListen: true},
			"deaf":    {NeverListen: true},
			"crashed": {ExitAtOnce: true, ExitCode: 3},
			"sick": {Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if sick.Load() {
					w.WriteHeader(http.StatusBadGateway)
				}
			})},
		}[spec.App]
	})
	first := c.Nodes[0]
	services := []machine.Service{{Checks: []machine.Check{{Type: "http", Interval: machine.Duration(20 * time.Millisecond)}}}}
	launchApp(t, first, "able", machine.Config{Services: services})
	launchApp(t, first, "booting", machine.Config{Services: services, Wake: machine.Wake{Budget: machine.Duration(5 * time.Minute)}})
	launchApp(t, first, "crashed", machine.Config{Services: services, Restart: machine.Restart{Policy: machine.RestartNo}})
	launchApp(t, first, "deaf", machine.Config{Services: services, Wake: machine.Wake{Budget: machine.Duration(time.Millisecond)}})
	launchApp(t, first, "sick", machine.Config{Services: services})
	launchApp(t, first, "worker", machine.Config{})
	awaitApp(t, c, first, "sick", "1 of 1 awake", "ready")
	sick.Store(true)

	for _, n := range c.Nodes {
		awaitApp(t, c, n, "able", "1 of 1 awake", "ready")
		awaitApp(t, c, n, "booting", "0 of 1 awake, 1 starting", "nothing listens")
		awaitApp(t, c, n, "crashed", "0 of 1 awake, 1 failing", "exited with code 3")
		awaitApp(t, c, n, "deaf", "0 of 1 awake, 1 failing", "nothing listens")
		awaitApp(t, c, n, "sick", "0 of 1 awake, 1 failing", "502")
		awaitApp(t, c, n, "worker", "1 of 1 awake", "-")
		var order []string
		for _, app := range getJSON[api.Status](t, c, n, "/v1/status").Apps {
			order = append(order, fmt.Sprint(app.Name, len(app.Problems)))
		}
		Same(t, "the apps, with their counts of problems", order, []string{"crashed1", "deaf1", "sick1", "able0", "booting0", "worker0"})
	}
}

func TestTheMachinesOfAHostThatIsDownAreUnknown(t *testing.T) {
	c := startShop(t, 2)
	_, host, other := createApart(t, c)
	host.Stop()
	awaitApp(t, c, other, "shop", "0 of 1 awake, 1 unreachable", "its host cannot be reached")
}

func TestOnlyAPublicHTTPAppHasAURL(t *testing.T) {
	c := startShop(t, 1)
	n := c.Nodes[0]
	web := []machine.Service{{Ports: []machine.Port{{Port: 80, Handlers: []string{"http"}}}}}
	for app, config := range map[string]machine.Config{
		"web":   {Services: web},
		"admin": {Services: web, Wake: machine.Wake{Public: new(false)}},
		"tcp":   {Services: []machine.Service{{Ports: []machine.Port{{Port: 5432}}}}},
	} {
		launchApp(t, n, app, config)
		for _, summary := range getJSON[api.Overview](t, c, n, "/v1/overview?app="+app).Apps {
			if summary.Name == app {
				Equal(t, app+" has a URL in the overview", summary.URL != "", app == "web")
			}
		}
		status := getJSON[api.Status](t, c, n, "/v1/status?app="+app).Apps[0]
		Equal(t, app+" has a URL in its status", status.URL != "", app == "web")
		Equal(t, "the addresses of "+app, len(status.Addresses), 1)
	}
}
