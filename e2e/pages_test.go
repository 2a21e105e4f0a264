//go:build linux

package e2e

import (
	"net"
	"net/http"
	"strings"
	"testing"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
)

// browserURL returns the app's URL with the node's port, which a browser needs.
func (a *app) browserURL(path string) string {
	_, port, _ := net.SplitHostPort(a.HTTP)
	return "http://" + a.name + ".localhost:" + port + path
}

func TestVisitorsPagesInABrowser(t *testing.T) {
	FindProgram(t, "chromium")
	inNamespace(t, func() {
		n := newNode(t)
		b := newTab(t)
		b.resize(375, true)
		boots := []struct{ name, budget, path, shown string }{
			{"fragment", "1m", "/env#/inbox", "Starting fragment"},
			{"both", "200ms", "/env#/inbox", "app_not_ready"},
			{"late", "200ms", "/env", "app_not_ready"},
		}
		for _, test := range boots[:Repetitions(2, 3)] {
			a := n.deploy(test.name, settings{wake: "waiting_page = '50ms'\nbudget = '" + test.budget + "'"})
			a.act(client.Stop)
			lower := a.raise("hold")
			b.open(a.browserURL(test.path))
			b.awaitText("body", test.shown)
			b.picture(test.name)
			lower()
			b.awaitText("body", "FLY_APP_NAME="+test.name)
			Equal(t, "the address", b.eval("location.href"), a.browserURL(test.path))
		}

		missing := &app{node: n, name: "missing"}
		b.open(missing.browserURL("/"))
		b.awaitText("body", "unknown_host")
		Equal(t, "the page's width on a phone", b.eval("[innerWidth, document.documentElement.scrollWidth]"), "375,375")
		Equal(t, "a visitor is shown the owner's advice", strings.Contains(b.eval("document.body.innerText"), "http_service"), false)
		b.eval(`document.querySelector("summary").click()`)
		b.awaitText("body", "http_service")
		b.resize(1280, false)
		b.picture("missing")
	})
}

func TestAPlacedWakeNamesItsRequestThoughNoneWaitsForIt(t *testing.T) {
	c := newCluster(t, "home ams", "far iad")
	a := c.nodes["home"].deploy("shop", settings{top: inAms, wake: "regions = ['ams', 'iad']\nwaiting_page = '50ms'"})
	a = a.via(c.nodes["far"])
	a.raise("hold")
	a.request(http.MethodGet, "/cart?secret", nil, "Fly-Force-Region", "iad", "Sec-Fetch-Mode", "navigate", "Rouse-Budget", "1s")
	Eventually(t, "the wake names the request", func() bool {
		wakes := strings.Join(strings.Fields(a.rouse("wakes")), " ")
		return strings.Contains(wakes, "far placed") && strings.Contains(wakes, "pending GET /cart Go-http-client")
	})
}
