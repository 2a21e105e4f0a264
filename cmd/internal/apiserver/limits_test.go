package apiserver_test

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"rouse/cmd/internal/node"
	"rouse/cmd/internal/nodetest"
	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
)

// startLimited returns a node with the app "shop", and a deploy token for that app.
func startLimited(t *testing.T, configure func(*node.Config)) (n *nodetest.Node, token string) {
	t.Parallel()
	n = nodetest.StartWith(t, nodetest.Setup{Nodes: 1, Configure: configure}).Nodes[0]
	_, err := n.Client.CreateApp(t.Context(), "shop")
	Check(t, err)
	made, err := n.Client.CreateToken(t.Context(), api.TokenRequest{Scope: cluster.ScopeDeploy, App: "shop"})
	Check(t, err)
	return n, made.Secret
}

func wantShed(t *testing.T, n *nodetest.Node, app, what string) {
	t.Helper()
	Contains(t, send(t, n, n.Token, "GET /metrics", ""), fmt.Sprintf("rouse_shed_total{app=%q,what=%q}", app, what))
}

func TestATokenThatFloodsTheAPIIsSlowedAndThenRefused(t *testing.T) {
	n, token := startLimited(t, func(c *node.Config) { c.APIRate = 1 })
	ctx, cancel := context.WithCancel(t.Context())
	var flood sync.WaitGroup
	flooder := client.New(n.APIURL(), token)
	for range 40 {
		flood.Go(func() {
			if _, err := flooder.App(ctx, "shop"); client.HasStatus(err, http.StatusTooManyRequests) {
				Contains(t, err.Error(), "--api-rate")
				cancel()
			}
		})
	}
	flood.Wait()
	Equal(t, "a request was refused", ctx.Err() != nil, true)
	cancel()
	wantShed(t, n, "shop", "api_request")
}

func TestSilentConnectionsKeepNobodyFromTheAPI(t *testing.T) {
	n, token := startLimited(t, func(c *node.Config) {
		c.APIMaxConnections = 16
		c.HeadTimeout = time.Hour
	})
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
	var first net.Conn
	for range 40 {
		conn, err := dialer.Dial("tcp", strings.TrimPrefix(n.APIURL(), "http://"))
		Check(t, err)
		t.Cleanup(func() { conn.Close() })
		first = cmp.Or(first, conn)
	}
	Contains(t, send(t, n, token, "GET /v1/apps/shop", ""), "HTTP 200")
	wantShed(t, n, "", "api_connection")
	Check(t, first.SetDeadline(time.Now().Add(Patience)))
	_, err := first.Read(make([]byte, 1))
	Equal(t, "the oldest connection's end", err, io.EOF)
}

func TestADeployTokenCannotMakeAnyNumberOfMachines(t *testing.T) {
	n, token := startLimited(t, func(c *node.Config) { c.MaxAppMachines = 2 })
	const stopped = `{"skip_launch": true, "config": {"image": "shop:1"}}`
	for _, want := range []string{"HTTP 200", "HTTP 200", "--max-app-machines"} {
		Contains(t, send(t, n, token, "POST /v1/apps/shop/machines", stopped), want)
	}
	Contains(t, send(t, n, n.Token, "POST /v1/apps/shop/machines", stopped), "HTTP 200")
	wantShed(t, n, "shop", "machine")
}

func TestADeployTokensUploadsHaveAQuotaAndGoWithTheApp(t *testing.T) {
	n, token := startLimited(t, func(c *node.Config) { c.AppDiskMB = 1 })
	upload := func(letter string) error {
		blob := strings.Repeat(letter, 600<<10)
		digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(blob)))
		return client.New(n.APIURL(), token).UploadBlob(t.Context(), digest, int64(len(blob)), strings.NewReader(blob))
	}
	Check(t, upload("a"))
	ErrorContains(t, upload("b"), "--app-disk-mb")
	wantShed(t, n, "shop", "disk")
	Check(t, n.Client.DeleteApp(t.Context(), "shop"))
	blobs, err := os.ReadDir(filepath.Join(n.Config.Dir, "images", "blobs"))
	Check(t, err)
	Equal(t, "blobs that are left", len(blobs), 0)
}
