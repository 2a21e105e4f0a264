package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"rouse/cmd/internal/node"
	"rouse/internal/base/plaintext"
	"rouse/internal/client"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func hostsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "hosts",
		Short: "List, cordon, drain and remove the cluster's nodes",
		Long: `List the cluster's nodes, as the node that answers sees them. Round trips are
measured from that node. MEMORY and CPUS show what machines hold, of the whole.`,
		Example: "  rouse hosts\n  rouse hosts --json",
		Args:    cobra.NoArgs,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			hosts, err := c.Hosts(cmd.Context())
			if err != nil {
				return err
			}
			return show(cmd, hosts, func(w io.Writer) {
				rows := [][]string{{"NAME", "REGION", "ROLES", "DRIVERS", "STATUS", "ROUND TRIP", "RUNNING", "MEMORY", "CPUS", "ADDRESS", "RELEASE", "LABELS"}}
				for _, host := range hosts {
					rows = append(rows, hostRow(host))
				}
				plaintext.WriteTable(w, rows)
				writeRotation(w, hosts)
			})
		}),
	}
	addJSONFlag(cmd)
	cmd.AddCommand(hostChangeCommands()...)
	return cmd
}

// writeRotation shows each node's keys, while the cluster key is being rotated.
func writeRotation(w io.Writer, hosts []api.Host) {
	if !slices.ContainsFunc(hosts, func(h api.Host) bool { return len(h.Keys) > 1 }) {
		return
	}
	rows := [][]string{{"NAME", "KEY IN USE", "ALSO ACCEPTED"}}
	for _, h := range hosts {
		if len(h.Keys) > 0 {
			rows = append(rows, []string{h.Name, h.Keys[0], cmp.Or(strings.Join(h.Keys[1:], ","), "-")})
		}
	}
	fmt.Fprintln(w)
	plaintext.WriteTable(w, rows)
}

func hostRow(h api.Host) []string {
	var roles []string
	roundTrip := "-"
	running := "-"
	memory := "-"
	cpus := "-"
	addr := "-"
	if h.Edge {
		roles = append(roles, node.RoleEdge)
	}
	if h.Host {
		roles = append(roles, node.RoleHost)
		running = fmt.Sprintf("%d/%d", h.Running, h.Machines)
		memory = fmt.Sprintf("%d/%d MB", h.Used.MemoryMB, h.Capacity.MemoryMB)
		cpus = fmt.Sprintf("%.2f/%d", float64(h.Used.MilliCPUs)/1000, h.Capacity.MilliCPUs/1000)
	}
	if h.RoundTrip != nil {
		roundTrip = plaintext.Milliseconds(h.RoundTrip.Std())
	}
	if h.Addr.IsValid() {
		addr = h.Addr.String()
	}
	status := string(h.Status)
	if h.Cordoned {
		status += ", cordoned"
	}
	if h.NoTunnel {
		status += ", no tunnel"
	}
	labels := new(cluster.Node).MissingLabels(h.Labels) // an empty node lacks them all, so this sorts and formats them
	return []string{
		h.Name, h.Region, strings.Join(roles, ","), cmp.Or(machine.JoinDrivers(h.Drivers), "-"), status,
		roundTrip, running, memory, cpus, addr, h.Release, cmp.Or(strings.Join(labels, ","), "-"),
	}
}
