package apiserver_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"rouse/cmd/internal/nodetest"
	"rouse/hostd/hostdtest"
	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func TestAVolumesUseAndTheRestartsOutlastASleepAndTheNode(t *testing.T) {
	t.Parallel()
	FindProgram(t, "mke2fs")
	measured := machine.Usage{MemoryBytes: 5 << 20, CPUSeconds: 2, Volume: machine.VolumeUsage{UsedBytes: 95, TotalBytes: 100}}
	c := nodetest.Start(t, 1, func(*machine.Spec) hostdtest.Behavior { return hostdtest.Behavior{Usage: measured} })
	n := c.Nodes[0]
	_, err := n.Client.CreateApp(t.Context(), "shop")
	Check(t, err)
	volume, err := n.Client.CreateVolume(t.Context(), "shop", api.VolumeRequest{Name: "data", SizeGB: 1})
	Check(t, err)
	req := webMachine("db")
	req.Config.Mounts = []machine.Mount{{Volume: volume.ID, Path: "/data"}}
	m, err := n.Client.CreateMachine(t.Context(), "shop", req)
	Check(t, err)
	usage := func() machine.Usage {
		m, err := n.Client.Machine(t.Context(), "shop", m.ID)
		Check(t, err)
		return *m.Usage
	}

	c.Driver.Exit(m.ID, 1)
	want := measured
	want.Restarts = 1
	Eventually(t, "the second run has been measured", func() bool { return usage() == want })
	labels := fmt.Sprintf(`{app="shop",machine=%q`, m.ID)
	Contains(t, send(t, n, n.Token, "GET /metrics", ""),
		"rouse_machine_memory_bytes"+labels+"} 5.24288e+06", "rouse_machine_cpu_seconds_total"+labels+"} 2", "rouse_machine_restarts_total"+labels+"} 1")

	Check(t, n.Client.Act(t.Context(), "shop", m.ID, client.Stop))
	n.Stop()
	n.Start()
	Equal(t, "the usage of a stopped machine", usage(), machine.Usage{Restarts: 1, Volume: measured.Volume})
	Contains(t, send(t, n, n.Token, "GET /metrics", ""), fmt.Sprintf("rouse_volume_used_bytes%s,volume=%q} 95", labels, volume.ID))
}

// The view has no volume's use, so only the host's report can show it.
func TestEveryNodeLeadsAllAppsWithAFillingVolume(t *testing.T) {
	t.Parallel()
	FindProgram(t, "mke2fs")
	c := nodetest.Start(t, 2, func(*machine.Spec) hostdtest.Behavior {
		return hostdtest.Behavior{Usage: machine.Usage{Volume: machine.VolumeUsage{UsedBytes: 95, TotalBytes: 100}}}
	})
	first := c.Nodes[0]
	launchApp(t, first, "able", machine.Config{})
	_, err := first.Client.CreateApp(t.Context(), "shop")
	Check(t, err)
	volume, err := first.Client.CreateVolume(t.Context(), "shop", api.VolumeRequest{Name: "data", SizeGB: 1})
	Check(t, err)
	req := webMachine("db")
	req.Config.Mounts = []machine.Mount{{Volume: volume.ID, Path: "/data"}}
	_, err = first.Client.CreateMachine(t.Context(), "shop", req)
	Check(t, err)
	for _, n := range c.Nodes {
		Eventually(t, n.Name+" leads with the volume", func() bool {
			apps := getJSON[api.Status](t, c, n, "/v1/status").Apps
			return len(apps) == 2 && strings.Contains(fmt.Sprint(apps[0].Problems), volume.ID+" is 95% full")
		})
	}
}

func TestAnAppsMetricsComeFromAllItsHostsWithTheirLabels(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 2, func(spec *machine.Spec) hostdtest.Behavior {
		return hostdtest.Behavior{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if spec.Name == "broken" || r.URL.Path != "/stats" {
				fmt.Fprintln(w, "<html>")
				return
			}
			fmt.Fprint(w, "# TYPE orders counter\norders{app=\"other\"} 3\nrouse_node_disk_free_ratio 1\n")
		})}
	})
	n := c.Nodes[0]
	_, err := n.Client.CreateApp(t.Context(), "shop")
	Check(t, err)
	var want []string
	for _, name := range []string{"first", "second", "broken"} {
		req := webMachine(name)
		req.Config.Metrics = &machine.Metrics{Path: "/stats"}
		m, err := n.Client.CreateMachine(t.Context(), "shop", req)
		Check(t, err)
		labels := fmt.Sprintf(`app="shop",machine=%q,region="local"}`, m.ID)
		if name == "broken" {
			want = append(want, "rouse_app_metrics_up{"+labels+" 0\n", "# machine "+m.ID+`: "text format parsing error`)
		} else {
			want = append(want, "rouse_app_metrics_up{"+labels+" 1\n", `orders{exported_app="other",`+labels+" 3\n")
		}
	}
	var got string
	Eventually(t, "all three are scraped", func() bool {
		got = send(t, n, n.Token, "GET /v1/apps/shop/metrics", "")
		return strings.Count(got, "rouse_app_metrics_up") == 3
	})
	Contains(t, got, want...)
	Equal(t, "an app can forge a node's series", strings.Contains(got, "rouse_node_"), false)
}

func TestOneProcessIsACommandAndVersionsAreListed(t *testing.T) {
	n := startShop(t, 1).Nodes[0]
	m := create(t, n, "web")
	path := "/v1/apps/shop/machines/" + m.ID
	updated := send(t, n, n.Token, "POST "+path,
		`{"config": {"image": "a", "init": {"exec": ["old"]}, "env": {"A": "1"}, "processes": [{"cmd": ["new"], "env": {"B": "2"}}]}}`)
	Contains(t, updated, `"env":{"A":"1","B":"2"},"init":{"cmd":["new"]},"guest":{"cpu_kind":"shared","cpus":1,"memory_mb":256}`, `"events":[{"id":"`)
	now, err := n.Client.Machine(t.Context(), "shop", m.ID)
	Check(t, err)
	Equal(t, "version", now.FlyVersion, now.Version)
	Equal(t, "the latest events", now.Events[1].Type+" "+now.Events[0].Type, "update start")
	Contains(t, send(t, n, n.Token, "GET "+path+"/versions", ""), `[{"version":"`+now.Version, `},{"version":"`+m.Version+`","user_config":{"image":"shop:1@`)
}
