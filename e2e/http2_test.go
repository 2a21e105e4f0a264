//go:build linux

package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// The app is testdata/shop: a Node server that boots slowly, with a page of many files.
func TestChromiumWakesAnAppOverHTTP2ThroughAnEdgeAndAHost(t *testing.T) {
	FindProgram(t, "chromium")
	FindProgram(t, "node")
	if _, err := os.Stat("/usr/share/nodejs/ws"); err != nil {
		Skip(t, "Debian's node-ws is not installed")
	}
	inNamespace(t, func() {
		c := newCluster(t, "edge ams --roles edge --https 127.0.0.1:0", "host ams --roles host")
		shop := &app{node: c.nodes["edge"], name: "shop"}
		shop.rouse("deploy", "testdata/shop")
		own := shop.importCertificate("shop.localhost", "--app", "shop")
		key := sha256.Sum256(own.Leaf.RawSubjectPublicKeyInfo)
		b := newTab(t, "--ignore-certificate-errors-spki-list="+base64.StdEncoding.EncodeToString(key[:]))
		_, port, _ := net.SplitHostPort(shop.HTTPS)

		shop.await(machine.Stopped)
		b.open(fmt.Sprintf("https://shop.localhost:%s/sale-50%%", port))
		b.awaitText("#report", "done")
		Contains(t, b.eval("report.innerText"),
			"page h2 /sale-50% woke from stopped", "scripts 60", "bundle 3000000", "upload 5000000 a=1; b=2", "events 1 2", "socket 2 rouse 200000", "protocols h2")

		shop.await(machine.Stopped)
		b.eval("talk()")
		b.awaitText("#report", "socket 2 rouse 5")
	})
}
