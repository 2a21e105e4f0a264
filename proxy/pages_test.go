package proxy

import (
	"io"
	"net/http"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

const (
	secureBrowser = "Sec-Fetch-Mode: navigate\nAccept: text/html,*/*\n"
	plainBrowser  = "Upgrade-Insecure-Requests: 1\nAccept: text/html,*/*\n"
)

// response reads a whole response.
func (p *side) response() (http.Header, string) {
	p.t.Helper()
	resp, err := http.ReadResponse(p.in, nil)
	Check(p.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	Check(p.t, err)
	return resp.Header, string(body)
}

func TestOnlyBrowsersGetAnErrorAsAPage(t *testing.T) {
	const text = "unknown_host: no app answers at \"none.test\": an app deployed with an [http_service] answers at APP.test\n"
	f := newFixture(t)
	for fields, isBrowser := range map[string]bool{
		secureBrowser:         true,
		plainBrowser:          true,
		"":                    false,
		"Accept: text/html\n": false,
		"Sec-Fetch-Mode: cors\nAccept: text/html\n":            false,
		"Sec-Fetch-Mode: navigate\nAccept: application/json\n": false,
	} {
		header, body := f.visit("GET / HTTP/1.1\nHost: none.test\n" + fields + "\n").response()
		Equal(t, "the code", header.Get("Rouse-Error"), "unknown_host")
		Equal(t, "the reload of a 404", header.Get("Refresh"), "")
		if isBrowser {
			Contains(t, header.Get("Content-Type"), "text/html")
			Contains(t, body, "width=device-width", "There is no site at this address", "<code>404 unknown_host</code>")
		} else {
			Equal(t, "the body for "+fields, body, text)
		}
	}
}

func TestAnErrorPageReloadsOnlyWhereThatIsSafeAndMayHelp(t *testing.T) {
	onEveryWay(t, func(t *testing.T, f *fixture) {
		const head = " / HTTP/1.1\nHost: app.test\nRouse-Budget: 1ms\n" + secureBrowser
		visitor := f.visit("GET / HTTP/1.1\nHost: app.test\n" + secureBrowser + "\n")
		f.accept().skipHead().conn.Close()
		header, body := visitor.response()
		Contains(t, body, "<code>502 app_no_answer</code>")
		Equal(t, "the reload of a request that the app may have had", header.Get("Refresh"), "")

		f.setState(machine.Starting)
		header, body = f.visit("GET" + head + "\n").response()
		Contains(t, body, "<code>503 wake_timeout</code>", "try again by itself")
		Equal(t, "the reload", header.Get("Refresh"), "2")

		header, body = f.visit("POST" + head + "Content-Length: 0\n\n").response()
		Contains(t, body, "<code>503 wake_timeout</code>", `data-reload="0"`)
		Equal(t, "the reload of a form", header.Get("Refresh"), "")
	})
}

func TestAnAppsTextStaysTextInAnErrorPage(t *testing.T) {
	const markup = "<img src=x>{script}"
	f := newFixture(t)
	failing := machine.CheckResult{Name: machine.ServiceCheckPrefix, Status: machine.CheckCritical, Output: markup}
	f.gates.Observe(machine.Status{Spec: f.spec, State: machine.Started, Booted: true, Checks: []machine.CheckResult{failing}})
	_, body := f.visit("GET / HTTP/1.1\nHost: app.test\nRouse-Budget: 1ms\n" + secureBrowser + "\n").response()
	Contains(t, body, "&lt;img src=x&gt;{script}")
	Equal(t, "the page has the markup", strings.Contains(body, "<img"), false)
}

func TestAWakeIsPendingWhileItsFirstRequestHasNoResponse(t *testing.T) {
	f := newFixture(t)
	latest := func() machine.WakeTrace { return f.gates.Traces("app", 1)[0] }
	f.setState(machine.Suspended)
	visitor := f.visit(get)
	f.awaitMetric(held, 1)
	f.setState(machine.Starting)
	f.setState(machine.Started)
	app := f.accept().skipHead()
	Equal(t, "pending while the app hangs", latest().Pending, true)
	app.conn.Close()
	visitor.expectFailure(http.StatusBadGateway, "app_no_answer")
	Equal(t, "pending once the request has failed", latest().Pending, false)
	Contains(t, latest().Error, "without a response")
}
