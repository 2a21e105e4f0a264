package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"rouse/internal/client"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

// wakeNoticeDelay is how long a command waits for a machine before it says so.
const wakeNoticeDelay = 2 * time.Second

// machineChoice is the flags with which exec, console, cp and proxy choose one of an app's machines.
type machineChoice struct {
	id, group, region string
	// port, if set, favours the machines that have a service there.
	port int
}

func (m *machineChoice) addFlags(cmd *cobra.Command) {
	addAppFlag(cmd)
	cmd.Flags().StringVarP(&m.id, "machine", "m", "", "the machine's id or name (default: an awake one that takes requests)")
	cmd.Flags().StringVarP(&m.group, "process-group", "g", "", "a machine of this process group")
	cmd.Flags().StringVarP(&m.region, "region", "r", "", "a machine in this region")
}

// find returns the chosen machine. It names the machine if there were others like it.
func (m *machineChoice) find(cmd *cobra.Command, c *client.Client, app string) (api.Machine, error) {
	machines, err := c.Machines(cmd.Context(), app)
	if err != nil {
		return api.Machine{}, err
	}
	alike, err := m.choose(app, machines)
	if err != nil {
		return api.Machine{}, err
	}
	if len(alike) > 1 {
		fmt.Fprintf(cmd.ErrOrStderr(), "Using machine %s in %s, one of %d: choose with --machine\n", alike[0].ID, alike[0].Region, len(alike))
	}
	return alike[0], nil
}

// choose returns the machines of the group that suits best, the best first. machines is oldest first.
func (m *machineChoice) choose(app string, machines []api.Machine) ([]api.Machine, error) {
	machines = slices.DeleteFunc(machines, func(candidate api.Machine) bool { return !m.allows(&candidate) })
	switch {
	case len(machines) > 0:
	case m.id != "":
		return nil, notFoundf("%s has no machine %q: see `rouse machine list %[1]s`", app, m.id)
	case m.group != "" || m.region != "":
		return nil, notFoundf("%s has no machine of that group and region: see `rouse machine list %[1]s`", app)
	default:
		return nil, notFoundf("%s has no machine to get into: run `rouse deploy`, or see `rouse machine list %[1]s`", app)
	}

	slices.SortStableFunc(machines, func(a, b api.Machine) int { return slices.Compare(m.rank(&a), m.rank(&b)) })
	best := machines[0]
	alike := slices.DeleteFunc(machines, func(other api.Machine) bool { return other.Config.Group() != best.Config.Group() })
	if len(alike) > 1 && len(best.Config.Mounts) > 0 {
		var ids []string
		for _, other := range alike {
			ids = append(ids, other.ID)
		}
		return nil, usagef("the machines %s each have their own volume: choose one with --machine", strings.Join(ids, ", "))
	}
	return alike, nil
}

// allows leaves out, unless they are named, the machines that do not stand for the app.
func (m *machineChoice) allows(candidate *api.Machine) bool {
	if m.id != "" {
		return candidate.ID == m.id || candidate.Name == m.id
	}
	config := &candidate.Config
	isJob := config.Schedule != "" || config.AutoDestroy
	waiting := config.IsStandby() && candidate.State != machine.Started
	inGroup := m.group == "" || m.group == config.Group()
	inRegion := m.region == "" || m.region == candidate.Region
	return inGroup && inRegion && !isJob && !waiting && !candidate.Retired && !config.IsCover()
}

// rank orders machines, lowest first.
func (m *machineChoice) rank(candidate *api.Machine) (rank []int) {
	config := &candidate.Config
	for _, good := range []bool{
		slices.ContainsFunc(config.Services, func(s machine.Service) bool { return s.ListenPort() == m.port }),
		config.Service() != nil,
		config.Group() == "app",
		config.Group() != "",
		candidate.HostStatus == api.HostOK,
		!candidate.Cordoned,
		candidate.State == machine.Started,
		candidate.State == machine.Suspended,
	} {
		place := 1
		if good {
			place = 0
		}
		rank = append(rank, place)
	}
	return rank
}

// noticeSlowWake says what a command is waiting for, unless done is called soon.
func noticeSlowWake(cmd *cobra.Command, m *api.Machine) (done func()) {
	timer := time.AfterFunc(wakeNoticeDelay, func() {
		fmt.Fprintf(cmd.ErrOrStderr(), "Waiting for machine %s, which was %s, to be ready\n", m.ID, m.State)
	})
	return func() { timer.Stop() }
}
