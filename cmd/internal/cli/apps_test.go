package cli

import (
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func TestACommandThatCreatesItsAppSaysSo(t *testing.T) {
	startNode(t)
	for app, args := range map[string][]string{
		"one":   {"secrets", "set", "--stage", "A=1"},
		"two":   {"volumes", "create", "data"},
		"three": {"machine", "run", "nginx"},
	} {
		args = append(args, "--app", app)
		Contains(t, rouse(t, 0, args...), "Created app "+app)
		Equal(t, "it is said again", strings.Contains(rouse(t, 0, args...), "Created app"), false)
	}
}

func TestAnAppIsShownWithTheAddressesThatReachIt(t *testing.T) {
	c := startNode(t)
	web := []machine.Service{{Ports: []machine.Port{{Port: 80, Handlers: []string{"http"}}}}}
	tcp := []machine.Service{{Ports: []machine.Port{{Port: 5432}}}}
	private := machine.Wake{Public: new(false)}
	for app, test := range map[string]struct {
		config machine.Config
		want   string
	}{
		"web":    {machine.Config{Services: web}, "http://web.localhost:"},
		"tcp":    {machine.Config{Services: tcp}, " tcp.localhost:5432"},
		"db":     {machine.Config{Services: tcp, Wake: private}, " db.internal:5432"},
		"admin":  {machine.Config{Services: web, Wake: private}, " http://admin.internal"},
		"worker": {machine.Config{}, "worker"},
	} {
		_, err := c.CreateApp(t.Context(), app)
		Check(t, err)
		test.config.Image = "nginx"
		_, err = c.CreateMachine(t.Context(), app, api.MachineRequest{Config: &api.RequestConfig{Config: test.config}, SkipLaunch: true})
		Check(t, err)
		for _, output := range []string{rouse(t, 0, "status", app), rouse(t, 0, "apps", "list")} {
			Contains(t, output, test.want)
			Equal(t, app+" has a public URL", strings.Contains(output, "http://"+app+".localhost"), app == "web")
		}
	}
}
