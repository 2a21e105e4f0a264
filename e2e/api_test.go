//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
)

func (n *node) callAs(authorization, method, path, body string) answer {
	req, err := http.NewRequestWithContext(n.t.Context(), method, n.API+path, strings.NewReader(body))
	if err != nil {
		return answer{body: err.Error()}
	}
	req.Close = true
	req.Header.Set("Authorization", authorization)
	return read(http.DefaultClient.Do(req))
}

func (n *node) call(method, path, body string) answer {
	return n.callAs("Bearer "+n.Token, method, path, body)
}

func TestTheAPINeedsTheToken(t *testing.T) {
	n := newNode(t)
	info, err := os.Stat(filepath.Join(n.StateDir(), "admin.token"))
	Check(t, err)
	Equal(t, "the token file's mode", info.Mode(), 0o600)
	Equal(t, "/healthz", n.callAs("", "GET", "/healthz", "").status, 200)
	for _, path := range []string{"/v1/apps", "/metrics", "/v1/apps/a/logs", "/v1/bundles", "/nothing"} {
		for _, wrong := range []string{"", "Bearer", "Bearer ", "Bearer " + n.Token[:len(n.Token)-1]} {
			Equal(t, path+" as "+wrong, n.callAs(wrong, "GET", path, "").status, 401)
		}
	}
	for _, scheme := range []string{"Bearer ", "FlyV1 ", "bearer FlyV1 "} {
		Equal(t, scheme, n.callAs(scheme+n.Token, "GET", "/v1/apps", "").status, 200)
	}
	Equal(t, "the token is in the log", strings.Contains(n.Log(), n.Token), false)
}

func TestTheMachinesAPI(t *testing.T) {
	n := newNode(t, "--region", "ams")
	image := n.deploy("source", settings{}).machine().Config.Image
	step := func(method, path, body string, status int, parts ...string) string {
		t.Helper()
		got := n.call(method, path, body)
		if got.status != status {
			t.Errorf("%s %s: got %d %s, want %d", method, path, got.status, got.body, status)
		}
		Contains(t, got.body, parts...)
		return got.body
	}
	step("POST", "/v1/apps", `{"app_name":"demo","org_slug":"personal"}`, 201, `"name":"demo"`)
	step("POST", "/v1/apps", `{"name":"demo"}`, 422, `"status":"name_taken"`)
	step("POST", "/v1/apps", `{"name":"No Good"}`, 400, "lower-case")
	step("POST", "/v1/apps", `{"name":5}`, 400, `\"name\" cannot be a JSON number`)
	step("POST", "/v1/apps", strings.Repeat(" ", 1<<20+1), 413)
	step("GET", "/v1/apps?org_slug=personal", "", 200, `"total_apps":2`)
	step("GET", "/v1/apps/none/machines", "", 404, "Could not find App")
	step("POST", "/v1/bundles", "plain text, and no archive", 400, "not a gzipped tar")

	const machines = "/v1/apps/demo/machines"
	config := fmt.Sprintf(`"config":{"image":%q,"init":{"exec":["./testapp","testapp"]},"metadata":{"tier":"web"},"dns":{}`, image)
	step("GET", machines, "", 200, "[]")
	step("POST", machines, "{}", 400, "no config")
	step("POST", machines, "{"+config+`,"mounts":[{"volume":"v","path":"/d"}]}}`, 400, "not the id of a volume")
	step("POST", machines, `{"region":"syd",`+config+"}}", 422, "insufficient_capacity")
	var m api.Machine
	Check(t, json.Unmarshal([]byte(step("POST", machines, `{"name":"one","skip_launch":true,`+config+"}}", 200, `"state":"created"`, `"host":"local"`)), &m))
	Equal(t, "the lengths of its ids", fmt.Sprint(len(m.ID), len(m.Version)), "14 26")

	path := machines + "/" + m.ID
	step("GET", "/v1/apps/source/machines/"+m.ID, "", 404, "machine not found")
	step("GET", machines+"?metadata.tier=web&region=ams&state=created,stopped", "", 200, m.ID)
	step("GET", machines+"?metadata.tier=db", "", 200, "[]")
	step("GET", path+"/wait?timeout=0", "", 408, "failed to reach desired state")
	step("GET", path+"/wait?state=sleepy", "", 400)
	step("POST", path+"/suspend", "", 412, "failed_precondition:")
	waiting := background(func() answer { return n.call("GET", path+"/wait?state=started&instance_id="+m.Version, "") })
	step("POST", path+"/start", "", 200, `"previous_state":"created"`)
	Equal(t, "the wait", waiting().body, `{"ok":true}`+"\n")
	step("DELETE", path+"?kill=false", "", 412)
	step("POST", path+"/restart?timeout=1&signal=SIGTERM", "", 200)
	step("POST", path+"/stop", `{"signal":"SIGNOPE"}`, 400, "SIGTERM")
	step("POST", path+"/stop", `{"id":"x","signal":"SIGKILL","timeout":"0s"}`, 200, `{"ok":true}`)
	step("GET", path+"/events?limit=2", "", 200, `"type":"stop","status":"stopped","source":"user"`, `"exit_code":137,"signal":9,"requested_stop":true`)
	step("POST", path, `{"name":"two",`+config+"}}", 400, "neither can change")
	step("POST", path, `{"current_version":"old",`+config+"}}", 412)
	Equal(t, "the update kept the version", strings.Contains(step("POST", path, "{"+config+"}}", 200, `"state":"started"`), m.Version), false)
	step("DELETE", path+"?force=true", "", 200)
	step("GET", path, "", 404)
	step("GET", path+"/wait?state=destroyed", "", 200)
	step("DELETE", "/v1/apps/demo", "", 202)
	step("GET", "/v1/apps/demo", "", 404)
}

func TestMetricsCountWhatHappened(t *testing.T) {
	a := newNode(t).deploy("counted", settings{})
	a.rouse("machine", "suspend", a.machine().ID)
	a.get("/")
	a.get("/")
	(&app{node: a.node, name: "nobody"}).request(http.MethodGet, "/", nil)
	for series, want := range map[string]float64{
		`rouse_proxy_requests_total{app="counted",status="2xx"}`:    2,
		`rouse_proxy_request_seconds_count{app="counted"}`:          2,
		`rouse_proxy_errors_total{code="unknown_host"}`:             1,
		`rouse_gate_wake_seconds_count{from="suspended"}`:           1,
		`rouse_host_machines{state="started"}`:                      1,
		`rouse_host_operations_total{operation="wake",result="ok"}`: 1,
	} {
		Eventually(t, fmt.Sprint(series, " is ", want), func() bool { return a.metric(series) == want })
	}
}
