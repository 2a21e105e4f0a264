package proxy

import (
	"net/http"
	"testing"

	"rouse/internal/model/machine"
)

func TestAnAppCanIgnoreVisitorsSteering(t *testing.T) {
	f := newFixture(t)
	f.serveApp(echoSize)
	steered := "GET / HTTP/1.1\nHost: app.test\nFly-Force-Region: syd\n\n"
	f.visit(steered).expectFailure(http.StatusServiceUnavailable, "no_candidate")
	f.configure(machine.Config{Services: []machine.Service{{}}, Wake: machine.Wake{Steering: new(false)}})
	f.visit(steered).expect("HTTP/1.1 200 ")
}
