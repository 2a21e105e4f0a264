package cli

import (
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func TestWhichMachineIsEntered(t *testing.T) {
	in := func(group, id string, state machine.State, port int) api.Machine {
		m := api.Machine{ID: id, Name: id + "-name", State: state, Region: "ams", HostStatus: api.HostOK}
		m.Config.Metadata = map[string]string{machine.MetadataProcessGroup: group}
		if port != 0 {
			m.Config.Services = []machine.Service{{InternalPort: port}}
		}
		return m
	}
	with := func(m api.Machine, change func(*api.Machine)) api.Machine {
		change(&m)
		return m
	}
	worker := in("worker", "worker", machine.Started, 0)
	asleep := in("web", "asleep", machine.Stopped, 80)
	awake := in("web", "awake", machine.Started, 80)
	lost := with(awake, func(m *api.Machine) { m.HostStatus = api.HostUnreachable })
	standby := with(asleep, func(m *api.Machine) { m.Config.Standbys = []string{"awake"} })
	job := with(worker, func(m *api.Machine) { m.Config.Schedule = "daily" })
	mounted := func(m *api.Machine) { m.Config.Mounts = []machine.Mount{{Path: "/data"}} }

	for _, c := range []struct {
		choice   machineChoice
		machines []api.Machine
		want     string
	}{
		{machineChoice{}, []api.Machine{worker, asleep}, "asleep"},
		{machineChoice{}, []api.Machine{asleep, awake}, "awake"},
		{machineChoice{}, []api.Machine{lost, asleep}, "asleep"},
		{machineChoice{group: "worker"}, []api.Machine{awake, worker}, "worker"},
		{machineChoice{port: 5432}, []api.Machine{awake, in("db", "db", machine.Stopped, 5432)}, "db"},
		{machineChoice{id: "worker-name"}, []api.Machine{awake, job}, "worker"},
		{machineChoice{}, []api.Machine{standby, job}, "shop has no machine to get into"},
		{machineChoice{region: "iad"}, []api.Machine{awake}, "no machine of that group and region"},
		{machineChoice{}, []api.Machine{with(asleep, mounted), with(awake, mounted)}, "awake, asleep each have their own volume"},
	} {
		chosen, err := c.choice.choose("shop", c.machines)
		if err != nil {
			ErrorContains(t, err, c.want)
		} else {
			Equal(t, "the machine", chosen[0].ID, c.want)
		}
	}
}
