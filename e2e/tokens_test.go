//go:build linux

package e2e

import (
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"rouse/internal/client"
	"rouse/internal/lab/localnode"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// as returns the node for someone who has another token, once that is valid there.
func (n *node) as(token string) *node {
	n.t.Helper()
	other := &localnode.Node{Command: n.Command, Dir: n.Dir, HTTP: n.HTTP, API: n.API, Token: strings.TrimSpace(token)}
	other.Client = client.New(other.API, other.Token)
	n.t.Cleanup(other.Client.Close)
	user := wrapNode(n.t, other)
	Eventually(n.t, "the token has arrived", func() bool { return user.statusOf("GET /v1/hosts") == http.StatusOK })
	return user
}

func (n *node) statusOf(route string) int {
	n.t.Helper()
	method, rest, _ := strings.Cut(route, " ")
	path, body, _ := strings.Cut(rest, " ")
	req, err := http.NewRequestWithContext(n.t.Context(), method, n.API+path, strings.NewReader(body))
	Check(n.t, err)
	req.Header.Set("Authorization", "Bearer "+n.Token)
	req.Close = true
	return read(http.DefaultClient.Do(req)).status
}

func TestATokenDoesWhatItsScopeSaysOnEveryNode(t *testing.T) {
	c := newCluster(t, "one ams", "two ams")
	one := c.nodes["one"]
	two := c.nodes["two"]
	theirs := "/machines/" + one.deploy("other", settings{}).via(two).machine().ID
	deployer := two.as(one.rouse("tokens", "create", "deploy", "--app", "shop", "--name", "ci"))
	reader := two.as(one.rouse("tokens", "create", "read"))
	appReader := two.as(one.rouse("tokens", "create", "read", "--app", "shop"))
	shop := deployer.deploy("shop", settings{})
	ours := "/v1/apps/shop/machines/" + shop.machine().ID
	Equal(t, "the apps that a deployer sees", strings.Contains(deployer.rouse("status"), "other"), false)

	const ok, no, none = http.StatusOK, http.StatusForbidden, http.StatusNotFound
	for route, want := range map[string][3]int{
		"GET " + ours:                        {ok, ok, ok},
		"POST " + ours + "/start":            {ok, no, no},
		"GET /v1/apps/other" + theirs:        {no, ok, no},
		"DELETE /v1/apps/other" + theirs:     {no, no, no},
		"GET /v1/apps/shop" + theirs:         {none, none, none},
		"DELETE /v1/apps/shop" + theirs:      {none, no, no},
		"GET /v1/apps/other/logs":            {no, ok, no},
		`POST /v1/apps {"app_name":"third"}`: {no, no, no},
		"DELETE /v1/apps/shop":               {no, no, no},
		`POST /v1/sql {"sql":"SELECT 1"}`:    {no, ok, no},
		"GET /metrics":                       {no, ok, no},
		"POST /v1/hosts/one/cordon":          {no, no, no},
		"GET /v1/tokens":                     {no, no, no},
		`POST /v1/tokens {"scope":"admin"}`:  {no, no, no},
		`PUT /v1/certificates/a.example {}`:  {no, no, no},
	} {
		Equal(t, route, [3]int{deployer.statusOf(route), reader.statusOf(route), appReader.statusOf(route)}, want)
	}
	one.wantNowhere("a token", deployer.Token)

	following := make(chan error)
	lines := make(chan struct{}, 100)
	go func() {
		following <- deployer.Client.Logs(t.Context(), "shop", client.LogQuery{Lines: 1, Follow: true}, func(machine.LogLine) { lines <- struct{}{} })
	}()
	<-lines
	tokens, err := one.Client.Tokens(t.Context())
	Check(t, err)
	Equal(t, "the second token", tokens[1].Name, "ci")
	Equal(t, "the revocation", one.rouse("tokens", "revoke", tokens[1].ID), "Token "+tokens[1].ID+" is revoked\n")
	deployer.fails("revoked", "status")
	<-following

	brief, err := two.Client.CreateToken(t.Context(), api.TokenRequest{Scope: cluster.ScopeAdmin, ExpiresIn: machine.Duration(time.Millisecond)})
	Check(t, err)
	time.Sleep(time.Until(brief.ExpiresAt))
	reader.Token = brief.Secret
	reader.fails("the token expired at", "status")

	// The first token stays revoked although its file does not change.
	admin := two.as(one.rouse("tokens", "create", "admin"))
	admin.rouse("tokens", "revoke", tokens[0].ID)
	Check(t, one.Stop())
	Check(t, one.Start())
	one.fails("revoked", "status")
	Check(t, one.Stop())
	Check(t, os.Remove(one.StateDir()+"/admin.token"))
	first := one.Token
	Check(t, one.Start())
	reader.Token = first
	reader.fails("revoked", "status")
	Check(t, one.Client.DeleteApp(t.Context(), "shop"))
	appReader.fails("revoked", "status")
	Check(t, two.Stop())
	Check(t, two.Start())
}

func TestTheAPIServesTLSAndFollowsItsFiles(t *testing.T) {
	t.Parallel()
	first := SelfSign(t, time.Hour, "127.0.0.1")
	second := SelfSign(t, time.Hour, "127.0.0.1")
	n := wrapNode(t, &localnode.Node{Command: []string{binary(t)}, Dir: TempDir(t), Flags: []string{"--api-cert", first.CertFile, "--api-key", first.KeyFile}})
	Check(t, n.Start())
	defer func() { Check(t, n.Stop()) }()
	n.fails("400 Bad Request", "hosts")
	n.API = strings.Replace(n.API, "http:", "https:", 1)
	n.fails("set ROUSE_CA_FILE", "hosts")
	trusting := func(own SelfSigned) bool {
		cmd := n.Rouse(t.Context(), "hosts")
		cmd.Env = append(cmd.Env, "ROUSE_CA_FILE="+own.CertFile)
		return cmd.Run() == nil
	}
	Equal(t, "it answers", trusting(first), true)
	WriteFiles(t, "/", map[string]string{first.CertFile: second.Cert, first.KeyFile: second.Key})
	Eventually(t, "it serves the new pair", func() bool { return trusting(second) })
}
