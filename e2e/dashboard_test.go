//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
)

func TestTheDashboardInABrowser(t *testing.T) {
	FindProgram(t, "chromium")
	inNamespace(t, func() {
		const markup = "<img/src=x/onerror=document.title='hit'>"
		c := newCluster(t, "ams-1 ams", "ams-2 ams", "syd-1 syd")
		n := c.nodes["ams-1"]
		shop := n.deploy("shop", settings{top: inAms, service: suspends, wake: on("ams-1") + "regions = ['ams', 'syd']", env: "BIND_DELAY = '20ms'"})
		blog := n.deploy("blog", settings{top: inAms, standby: true, env: "CHATTER = '1s'"})
		for _, action := range []client.Action{client.Stop, client.Suspend} {
			shop.act(action)
			shop.ok(shop.request(http.MethodGet, "/cart/'&lt;b&gt;?token=private", nil, "User-Agent", markup))
			blog.get("/")
		}
		n.rouse("machine", "run", "--app", "blog", "--", "echo", markup)

		b := newTab(t)
		b.open(n.API)
		b.awaitText("#door", "Sign in")
		b.eval(`token.value = "wrong", door.requestSubmit()`)
		b.awaitText("#refusal", "the token is missing, wrong or revoked")
		Equal(t, "the page knows an app", strings.Contains(b.eval("document.body.textContent"), "blog"), false)

		b.events = nil
		b.open(strings.TrimSpace(n.rouse("dashboard")))
		b.awaitText("#regions", "ams-1", "ams-2", "syd-1", "shop", "standby")
		b.awaitText("#wakes", "from stopped on ams-1", "from suspended on ams-1", "GET shop.localhost/cart/'&lt;b&gt;", markup, "respond")
		b.awaitText("#logs", "line 1", markup)
		b.awaitText("#apps", "blog", "%")
		Eventually(t, "both plots are drawn", func() bool { return b.eval(`document.querySelectorAll(".plot svg").length`) == "2" })
		Equal(t, "the title, the images and the address", b.eval(`[document.title, document.images.length, location.hash]`), "Rouse,1,")
		Equal(t, "a query is shown", strings.Contains(b.eval("document.body.textContent"), "private"), false)

		shop.act(client.Suspend)
		b.awaitText("#regions .chip", "suspended")
		backgrounds := map[string]bool{}
		for width, scheme := range map[int]string{1280: "light", 1281: "dark", 375: "light"} {
			b.look(width, scheme)
			backgrounds[b.eval("getComputedStyle(document.body).backgroundColor")] = true
			Eventually(t, fmt.Sprint("the page fits ", width), func() bool { return b.eval("document.documentElement.scrollWidth <= innerWidth") == "true" })
		}
		Equal(t, "backgrounds", len(backgrounds), 2)
		for _, event := range b.events {
			name, params, _ := strings.Cut(event, " ")
			if name == "Network.requestWillBeSent" {
				Contains(t, decode[struct{ Request struct{ URL string } }](t, params).Request.URL, n.API+"/")
			} else if name == "Runtime.exceptionThrown" || name == "Log.entryAdded" && strings.Contains(params, `"level":"error"`) {
				t.Errorf("the browser says %s", params)
			}
		}

		c.nodes["syd-1"].Kill()
		b.awaitText("#regions .lost", "unreachable")
		b.eval("leave.click()")
		b.awaitText("#door", "Sign in")
	})
}
