package nodetest_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"rouse/cmd/internal/node"
	"rouse/cmd/internal/nodetest"
	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// renew records a whole deploy of an app, which changes no machine.
func renew(t *testing.T, c *client.Client, app string, lifetime time.Duration) error {
	groups := []cluster.Group{{Name: "app", Config: machine.Config{Image: "shop:1"}}}
	release, err := c.BeginRelease(t.Context(), app, api.ReleaseRequest{Groups: groups, Lifetime: machine.Duration(lifetime)})
	if err == nil {
		_, err = c.EndRelease(t.Context(), app, release.ID, cluster.ReleaseComplete)
	}
	return err
}

func awaitExpiry(t *testing.T, n *nodetest.Node, app string) {
	t.Helper()
	Eventually(t, app+" has expired", func() bool {
		time.Sleep(50 * time.Millisecond)
		_, err := n.Client.App(t.Context(), app)
		return client.HasStatus(err, http.StatusNotFound)
	})
}

func appNames(t *testing.T, n *nodetest.Node) string {
	apps, err := n.Client.Apps(t.Context())
	Check(t, err)
	var names []string
	for _, app := range apps {
		names = append(names, app.Name)
	}
	return strings.Join(names, " ")
}

func TestOnlyAnAppWhoseLifetimeIsOverExpires(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 2, nil)
	n := c.Nodes[0]
	ensure := func(app string, lifetime time.Duration) {
		_, err := n.Client.EnsureAppFor(t.Context(), app, lifetime)
		Check(t, err)
	}
	ensure("lasting", 0)
	ErrorContains(t, renew(t, n.Client, "lasting", time.Second), "only a new app")
	ensure("renewed", 2*time.Second)
	Check(t, renew(t, n.Client, "renewed", time.Hour))
	Check(t, renew(t, n.Client, "renewed", 0))
	ensure("remade", 2*time.Second)
	Check(t, n.Client.DeleteApp(t.Context(), "remade"))
	ensure("remade", 0)
	ensure("deploying", 2*time.Second)
	_, err := n.Client.BeginRelease(t.Context(), "deploying", api.ReleaseRequest{Groups: []cluster.Group{{Name: "app", Config: machine.Config{Image: "shop:1"}}}})
	Check(t, err)
	ensure("over", time.Hour)
	_, err = n.Client.CreateMachine(t.Context(), "over", api.MachineRequest{Config: &api.RequestConfig{Config: machine.Config{Image: "shop:1"}}})
	Check(t, err)
	Check(t, renew(t, n.Client, "over", 3*time.Second))

	awaitExpiry(t, n, "over")
	Equal(t, "the apps that are left", appNames(t, n), "deploying lasting remade renewed")
	ensure("over", 0)
	machines, err := n.Client.Machines(t.Context(), "over")
	Check(t, err)
	Equal(t, "the machines that are left", len(machines), 0)
}

// bringBack makes an app with a lifetime, and destroys it while a machine for it is being created.
func bringBack(t *testing.T, n *nodetest.Node, app string) {
	_, err := n.Client.EnsureAppFor(t.Context(), app, 5*time.Second)
	Check(t, err)

	// The node asks for the body only once it has found the app.
	conn, err := net.Dial("tcp", strings.TrimPrefix(n.APIURL(), "http://"))
	Check(t, err)
	defer conn.Close()
	Check(t, conn.SetDeadline(time.Now().Add(Patience)))
	answers := bufio.NewReader(conn)
	send := func(text string, status int) {
		_, err := io.WriteString(conn, text)
		Check(t, err)
		resp, err := http.ReadResponse(answers, nil)
		Check(t, err)
		defer resp.Body.Close()
		Equal(t, "the status", resp.StatusCode, status)
	}
	const body = `{"config": {"image": "shop:1"}}`
	const head = "POST /v1/apps/%s/machines HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
	send(fmt.Sprintf(head, app, n.Token, len(body)), http.StatusContinue)
	Check(t, n.Client.DeleteApp(t.Context(), app))
	send(body, http.StatusOK)
}

func TestAnAppThatALateMachineBringsBackExpiresAgainUnlessItIsDeployedToLast(t *testing.T) {
	t.Parallel()
	var ends atomic.Int32
	n := nodetest.StartWith(t, nodetest.Setup{Nodes: 1, Configure: func(config *node.Config) {
		config.Logger = slog.New(logCounter{config.Logger.Handler(), "and it is destroyed", &ends})
	}}).Nodes[0]
	bringBack(t, n, "redeployed")
	Check(t, renew(t, n.Client, "redeployed", 0))
	bringBack(t, n, "late")
	Check(t, n.Client.SetSecrets(t.Context(), "late", map[string]*string{"KEY": new("of the preview")}))

	awaitExpiry(t, n, "late")
	Eventually(t, "its end is logged", func() bool { return ends.Load() == 1 })
	Equal(t, "the apps that are left", appNames(t, n), "redeployed")
	_, err := n.Client.EnsureAppFor(t.Context(), "late", 0)
	Check(t, err)
	secrets, err := n.Client.Secrets(t.Context(), "late")
	Check(t, err)
	Equal(t, "the secrets of a later app of that name", len(secrets.Secrets), 0)
}

// logCounter counts the messages that contain a text.
type logCounter struct {
	slog.Handler
	text  string
	count *atomic.Int32
}

func (c logCounter) Handle(ctx context.Context, r slog.Record) error {
	if strings.Contains(r.Message, c.text) {
		c.count.Add(1)
	}
	return c.Handler.Handle(ctx, r)
}

func TestANodeThatIsCutOffExpiresNothingByItsStaleRecords(t *testing.T) {
	t.Parallel()
	var delays atomic.Int32
	c := nodetest.StartWith(t, nodetest.Setup{Nodes: 3, Relayed: true, Configure: func(config *node.Config) {
		if config.Name == "node-3" {
			config.Logger = slog.New(logCounter{config.Logger.Handler(), "cannot be destroyed yet", &delays})
		}
	}})
	n := c.Nodes[0]
	stale := c.Nodes[2]
	for _, app := range []string{"over", "remade", "renewed"} {
		_, err := stale.Client.EnsureAppFor(t.Context(), app, 4*time.Second)
		Check(t, err)
	}
	Eventually(t, "node-1 has the apps", func() bool { return appNames(t, n) == "over remade renewed" })
	heal := stale.Isolate()
	Eventually(t, "node-3 wants to expire all three", func() bool { return delays.Load() >= 3 })
	Check(t, renew(t, n.Client, "renewed", time.Hour))
	Check(t, n.Client.DeleteApp(t.Context(), "remade"))
	_, err := n.Client.CreateApp(t.Context(), "remade")
	Check(t, err)
	Equal(t, "on the side that is cut off", appNames(t, stale), "over remade renewed")
	Equal(t, "on the other", appNames(t, n), "over remade renewed")

	heal()
	for _, each := range c.Nodes {
		awaitExpiry(t, each, "over")
		Equal(t, "the apps on "+each.Name, appNames(t, each), "remade renewed")
	}
}
