package apiserver_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"rouse/cmd/internal/nodetest"
	"rouse/hostd/hostdtest"
	"rouse/internal/base/version"
	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// startShop starts some nodes, and creates the app "shop". Each of its machines prints one line.
func startShop(t *testing.T, nodes int) *nodetest.Cluster {
	t.Parallel()
	c := nodetest.Start(t, nodes, func(spec *machine.Spec) hostdtest.Behavior {
		return hostdtest.Behavior{Output: []string{"hello from " + spec.Name}}
	})
	_, err := c.Nodes[0].Client.CreateApp(t.Context(), "shop")
	Check(t, err)
	return c
}

func webMachine(name string) api.MachineRequest {
	config := machine.Config{Image: "shop:1", Services: []machine.Service{{InternalPort: 8080}}}
	return api.MachineRequest{Name: name, Config: &api.RequestConfig{Config: config}}
}

func create(t *testing.T, n *nodetest.Node, name string) api.Machine {
	t.Helper()
	m, err := n.Client.CreateMachine(t.Context(), "shop", webMachine(name))
	Check(t, err)
	return m
}

// createApart creates a machine in a cluster of two, and returns it with its host and the other node.
func createApart(t *testing.T, c *nodetest.Cluster) (m api.Machine, host, other *nodetest.Node) {
	m = create(t, c.Nodes[0], "web")
	host = c.Nodes[0]
	other = c.Nodes[1]
	if m.Host != host.Name {
		host, other = other, host
	}
	Eventually(t, "the other node knows the machine", func() bool {
		_, err := other.Client.Machine(t.Context(), "shop", m.ID)
		return err == nil
	})
	return m, host, other
}

// send makes a request with any token and body, and returns the status and the body as one line.
func send(t *testing.T, n *nodetest.Node, token, route, body string) string {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(t.Context(), method, n.APIURL()+path, strings.NewReader(body))
	Check(t, err)
	req.Header.Set("Authorization", "Bearer "+token)
	req.Close = true
	resp, err := http.DefaultTransport.RoundTrip(req)
	Check(t, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	Check(t, err)
	return fmt.Sprintf("HTTP %d %s", resp.StatusCode, answer)
}

func wantStatus(t *testing.T, what string, err error, status int) {
	t.Helper()
	if !client.HasStatus(err, status) {
		t.Errorf("%s: got %v, want status %d", what, err, status)
	}
}

func TestAMachinesLifeThroughANodeThatIsNotItsHost(t *testing.T) {
	m, _, other := createApart(t, startShop(t, 2))
	ctx := t.Context()
	for _, step := range []struct {
		action client.Action
		want   machine.State
	}{
		{client.Suspend, machine.Suspended},
		{client.Start, machine.Started},
		{client.Stop, machine.Stopped},
		{client.Restart, machine.Started},
	} {
		Check(t, other.Client.Act(ctx, "shop", m.ID, step.action))
		now, err := other.Client.Machine(ctx, "shop", m.ID)
		Check(t, err)
		Equal(t, "the state after "+string(step.action), now.State, step.want)
	}
	Equal(t, "who answers a visitor", other.Visit(t, "shop", "/"), m.ID)
	Check(t, other.Client.DeleteMetadata(ctx, "shop", m.ID, "key"))

	err := other.Client.DestroyMachine(ctx, "shop", m.ID, false)
	wantStatus(t, "destroying a started machine", err, http.StatusPreconditionFailed)
	Check(t, other.Client.DestroyMachine(ctx, "shop", m.ID, true))
	machines, err := other.Client.Machines(ctx, "shop")
	Check(t, err)
	Equal(t, "machines left", len(machines), 0)
}

func TestAHostsErrorReadsTheSameThroughAnyNode(t *testing.T) {
	c := startShop(t, 2)
	m, host, other := createApart(t, c)
	holder := other.Client.WithNonce("mine")
	Check(t, holder.Lease(t.Context(), "shop", m.ID, api.LeaseRequest{TTL: 600}))

	stop := "POST /v1/apps/shop/machines/" + m.ID + "/stop"
	direct := send(t, host, c.Nodes[0].Token, stop, "")
	Contains(t, direct, "HTTP 409", `"code":"conflict"`, "admin@node-1")
	Equal(t, "the answer through the other node", send(t, other, c.Nodes[0].Token, stop, ""), direct)
	Check(t, holder.Act(t.Context(), "shop", m.ID, client.Stop))
}

func TestAMachineOnALostHostIsShownAsLastHeardOf(t *testing.T) {
	m, host, other := createApart(t, startShop(t, 2))
	ctx := t.Context()
	host.Stop()

	shown, err := other.Client.Machine(ctx, "shop", m.ID)
	Check(t, err)
	Equal(t, "the host's status", shown.HostStatus, api.HostUnreachable)
	Eventually(t, "a stop is refused as not done", func() bool {
		return client.HasStatus(other.Client.Act(ctx, "shop", m.ID, client.Stop), http.StatusServiceUnavailable)
	})
	wantStatus(t, "deleting the app", other.Client.DeleteApp(ctx, "shop"), http.StatusServiceUnavailable)

	Check(t, other.Client.RetireMachine(ctx, "shop", m.ID, time.Minute))
	shown, err = other.Client.Machine(ctx, "shop", m.ID)
	Check(t, err)
	Equal(t, "retired", shown.Retired, true)
}

func TestLogsOfAllHostsAreMergedInOrder(t *testing.T) {
	c := startShop(t, 2)
	first := create(t, c.Nodes[0], "first")
	second := create(t, c.Nodes[0], "second")
	if first.Host == second.Host {
		t.Fatalf("both machines are on %s", first.Host)
	}
	var printed []string
	Check(t, c.Nodes[0].Client.Logs(t.Context(), "shop", client.LogQuery{Lines: 10}, func(line machine.LogLine) {
		if line.Stream == "stdout" {
			printed = append(printed, line.Text)
		}
	}))
	Same(t, "the lines", printed, []string{"hello from first", "hello from second"})
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	n := startShop(t, 1).Nodes[0]
	const machines = "POST /v1/apps/shop/machines"
	web := "/v1/apps/shop/machines/" + create(t, n, "web").ID
	for _, c := range []struct{ route, body, status, cause string }{
		{machines, `{`, "400", "JSON is not valid"},
		{machines, `{}`, "400", "has no config"},
		{machines, `{"config": {}}`, "400", "has no image"},
		{machines, `{"config": {"env": {"A": 1}}}`, "400", "cannot be a JSON number"},
		{machines, `{"config": {"image": "a", "processes": [{}, {}]}}`, "400", "a machine runs one command"},
		{machines, `{"config": {"image": "a", "processes": [{"user": "root"}]}}`, "400", "the image names the user"},
		{machines, `{"config": {"image": "a", "standbys": ["x"]}}`, "400", "not a machine of shop"},
		{machines, `{"name": "web", "config": {"image": "a"}}`, "422", "name_taken"},
		{machines, `{"config": {"image": "a", "guest": {"memory_mb": 8192}}}`, "422", "insufficient_capacity"},
		{machines, strings.Repeat(" ", 1<<20+1), "413", "over 1 MiB"},
		{"POST " + web, `{"region": "far", "config": {"image": "a"}}`, "400", "neither can change"},
		{"POST " + web, `{"current_version": "old", "config": {"image": "a"}}`, "412", "failed_precondition"},
		{"POST " + web + "/signal", `{}`, "400", "has no signal"},
		{"GET " + web + "/wait?state=asleep", "", "400", "use one of started"},
		{"GET " + web + "/wait?state=stopped&timeout=0", "", "408", "currently started"},
		{"POST /v1/apps/shop/releases", `{}`, "400", "has a process group"},
		{"GET /v1/apps/other", "", "404", "Could not find App"},
		{"GET /v1/nothing", "", "404", "has no route"},
	} {
		Contains(t, send(t, n, n.Token, c.route, c.body), "HTTP "+c.status, c.cause)
	}
}

func TestEachScopeReachesOnlyItsRoutes(t *testing.T) {
	n := startShop(t, 1).Nodes[0]
	_, err := n.Client.CreateApp(t.Context(), "other")
	Check(t, err)
	tokens := []string{"wrong"}
	for _, req := range []api.TokenRequest{
		{Scope: cluster.ScopeRead, App: "shop"},
		{Scope: cluster.ScopeRead},
		{Scope: cluster.ScopeDeploy, App: "shop"},
	} {
		token, err := n.Client.CreateToken(t.Context(), req)
		Check(t, err)
		tokens = append(tokens, token.Secret)
	}
	// The statuses are for a wrong token, a reader of shop, a reader of the cluster, and a deployer of shop.
	for route, want := range map[string]string{
		"GET /healthz":                        "200 200 200 200",
		"GET /v1/hosts":                       "401 200 200 200",
		"GET /v1/apps/shop/machines":          "401 200 200 200",
		"GET /v1/apps/other/machines":         "401 403 200 403",
		"GET /v1/overview?app=other":          "401 403 200 403",
		"GET /metrics":                        "401 403 200 403",
		"DELETE /v1/apps/shop/secrets/UNSET":  "401 403 403 200",
		"DELETE /v1/apps/other/secrets/UNSET": "401 403 403 403",
		"DELETE /v1/apps/shop":                "401 403 403 403",
		"GET /v1/tokens":                      "401 403 403 403",
		"GET /v1/backup":                      "401 403 403 403",
	} {
		var got []string
		for _, token := range tokens {
			got = append(got, strings.Fields(send(t, n, token, route, ""))[1])
		}
		Equal(t, route, strings.Join(got, " "), want)
	}
}

func TestMetricsAreReadByTheirSpellingInTheText(t *testing.T) {
	n := startShop(t, 1).Nodes[0]
	samples, err := n.Client.Metrics(t.Context())
	Check(t, err)
	Equal(t, "the node's info", samples[`rouse_node_info{name="node-1",region="local",release="`+version.Number+`"}`], 1)
}
