//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func (a *app) volumes() []api.Volume {
	a.t.Helper()
	volumes, err := a.Client.Volumes(a.t.Context(), a.name)
	Check(a.t, err)
	return volumes
}

func (a *app) fails(args ...string) string {
	a.t.Helper()
	output, err := a.Rouse(a.t.Context(), args...).CombinedOutput()
	ErrorContains(a.t, err, "exit status 1")
	return string(output)
}

func TestAVolumePinsItsMachine(t *testing.T) {
	withDriver(t, machine.Container, func(flags []string) {
		host := " ams --roles host " + strings.Join(flags, " ")
		c := newCluster(t, "plain ams", "one"+host, "two"+host)
		a := c.nodes["plain"].newProbe("db", machine.Process, "")
		a.mustDeploy(nil)
		first := a.machine()
		Equal(t, "the host without a volume", first.Host, "plain")

		// A machine cannot gain a volume, so it gets a successor.
		Contains(t, a.rouse("volumes", "create", "data", "--app", "db", "--size", "2"), "data, 2 GB")
		a.configureProbe(machine.Process, "./probe", withVolume)
		a.mustDeploy(nil)
		m := a.machine()
		volume := a.volumes()[0]
		Equal(t, "machines and volumes", fmt.Sprint(len(a.machines()), len(a.volumes())), "1 1")
		Equal(t, "its host and driver", fmt.Sprint(m.Host, m.Driver, *volume.Machine), fmt.Sprint(volume.Host, machine.Container, m.ID))
		Contains(t, a.rouse("volumes", "list", "--app", "db"), volume.ID, "2 GB", m.ID)
		a.ask("write", "/var/data/a", "kept")

		Contains(t, a.fails("volumes", "destroy", volume.ID, "--app", "db"), "is in use")
		Contains(t, a.call(http.MethodPost, "/v1/apps/db/machines", fmt.Sprintf(
			`{"config":{"image":%q,"init":{"cmd":["./probe"]},"mounts":[{"volume":%q,"path":"/d"}]}}`, m.Config.Image, volume.ID)).body, "in use by machine "+m.ID)
		Contains(t, a.call(http.MethodPost, "/v1/apps/db/machines/"+m.ID, fmt.Sprintf(`{"config":{"image":%q}}`, m.Config.Image)).body, "cannot gain, lose or change")

		config, err := os.ReadFile(filepath.Join(a.dir, "rouse.toml"))
		Check(t, err)
		WriteFiles(t, a.dir, map[string]string{"renamed.toml": strings.Replace(string(config), "]\napp =", "]\nweb =", 1)})
		Contains(t, a.failDeploy("--config", filepath.Join(a.dir, "renamed.toml")), "is now for process group web")

		WriteFiles(t, a.dir, map[string]string{"renamed.toml": strings.Replace(string(config), "'data'", "'dta'", 1)})
		Contains(t, a.failDeploy("--config", filepath.Join(a.dir, "renamed.toml")), `has its data in "data"`)

		// While its host is down, neither a request nor a deploy makes an empty one.
		c.nodes[m.Host].Kill()
		a.awaitSQL("SELECT count(*) FROM hosts WHERE alive", "2")
		Equal(t, "a request's status", a.request(http.MethodGet, "/", nil, "Rouse-Budget", "1s").status, http.StatusServiceUnavailable)
		Contains(t, a.failDeploy(), "volume "+volume.ID+" is on "+m.Host+", which cannot be reached")
		Equal(t, "machines and volumes", fmt.Sprint(len(a.machines()), len(a.volumes())), "1 1")
		Check(t, c.nodes[m.Host].Start())
		a.awaitSQL("SELECT count(*) FROM hosts WHERE alive", "3")

		// A volume outlives its machine, and passes to the next.
		a.rouse("machine", "destroy", "--force", m.ID)
		a.mustDeploy(nil)
		Equal(t, "its data", a.ask("read", "/var/data/a"), "kept")
		a.scale(2)
		second := a.volumes()[1]
		Equal(t, "a second machine's volume is on the other host", second.Host != volume.Host && second.Machine != nil, true)
		a.act(client.Stop)
		Contains(t, a.rouse("scale", "count", "1", "--app", "db"), "volume "+second.ID+" stays")
		a.rouse("volumes", "destroy", second.ID, "--app", "db")
		Equal(t, "volumes", len(a.volumes()), 1)
	})
}
