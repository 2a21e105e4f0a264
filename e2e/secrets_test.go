//go:build linux

package e2e

import (
	"net/http"
	"strings"
	"testing"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
)

func TestSecretsReachMachinesAndNothingElse(t *testing.T) {
	const secret = "correct-horse-battery"
	c := newCluster(t, "edge ams --roles edge", "host ams --roles host")
	a := c.nodes["edge"].deploy("vault", settings{env: "KEY = 'plain'"})
	printed := a.rouse("secrets", "set", "--app", a.name, "KEY="+secret)
	Contains(t, a.get("/env").body, "KEY="+secret)

	printed += a.rouse("secrets", "list", "--app", a.name) + a.rouse("machine", "list", "--app", a.name, "--json") + a.rouse("releases", a.name, "--json") +
		a.output() + a.call(http.MethodGet, "/v1/apps/vault/secrets/KEY?show_secrets=true", "").body
	Contains(t, printed, "KEY", "never shown")
	Equal(t, "the secret was shown", strings.Contains(printed, secret), false)
	for _, n := range c.nodes {
		n.wantNowhere("the secret", secret)
	}

	// A machine keeps its own through a restart of its host, with no other node up.
	a.act(client.Stop)
	c.nodes["host"].Kill()
	Check(t, c.nodes["host"].Start())
	Contains(t, a.get("/env").body, "KEY="+secret)

	staged := a.Rouse(t.Context(), "secrets", "import", "--stage", "--app", a.name)
	staged.Stdin = strings.NewReader("# from a laptop\r\nexport KEY=\"two\\nlines\"\r\n")
	run(t, 0, staged)
	a.act(client.Restart)
	Contains(t, a.get("/env").body, "KEY="+secret)
	Contains(t, a.rouse("secrets", "list", "--app", a.name), "1 of 1 machines have earlier secrets")
	a.rouse("secrets", "deploy", "--app", a.name)
	Contains(t, a.get("/env").body, "KEY=two\nlines")
	Contains(t, a.rouse("secrets", "deploy", "--app", a.name), "No machine of "+a.name+" has earlier secrets")

	Contains(t, run(t, 6, a.Rouse(t.Context(), "secrets", "unset", "--app", a.name, "KEY", "OTHER")), "nothing was changed")
	a.rouse("secrets", "unset", "--app", a.name, "KEY")
	Contains(t, a.get("/env").body, "KEY=plain")
}

func TestASecretThatBreaksTheAppIsTakenBack(t *testing.T) {
	a := newNode(t).deploy("vault", settings{})
	a.rouse("secrets", "set", "--app", a.name, "KEY=good")
	Contains(t, a.fails("secrets", "set", "--app", a.name, "KEY=bad", "CRASH_FILE=/"), "crashing as told", "The secrets stay stored")
	Contains(t, a.get("/env").body, "KEY=good")
}
