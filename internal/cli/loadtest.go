package cli

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/spf13/cobra"

	"rouse/internal/netns"
	"rouse/loadtest"
)

func loadtestCommand() *cobra.Command {
	const rounds = "how often each contender is measured"
	warm, options := scenarioCommand("warm", "Measure the proxy's CPU per request, beside nginx", loadtest.Warm)
	warm.Flags().IntVar(&options.Rounds, "rounds", 7, rounds)
	warm.Flags().DurationVar(&options.Duration, "duration", options.Duration, "the length of a round")
	warm.Flags().IntVar(&options.Connections, "connections", 64, "the number of client connections")

	wake, options := scenarioCommand("wake", "Measure the first request to a sleeping machine, beside its floor", loadtest.Wake)
	wake.Flags().IntVar(&options.Rounds, "rounds", 200, rounds)

	driver, options := scenarioCommand("driver", "Measure a container's or a VM's wake, beside runc or its VMM (needs root)", loadtest.Driver)
	driver.Flags().IntVar(&options.Rounds, "rounds", 50, rounds)
	driver.Flags().StringVar(&options.Driver, "driver", "container", "container, firecracker or qemu")
	driver.Flags().StringArrayVar(&options.NodeFlags, "node-flag", nil, "a flag for the node, such as --node-flag=--kernel=FILE (repeatable)")
	driver.RunE = inOwnNetwork(driver.RunE)

	regions, options := scenarioCommand("regions", "Measure a wake through a far edge, beside a local one", loadtest.Regions)
	regions.Flags().IntVar(&options.Rounds, "rounds", 100, rounds)
	regions.Flags().DurationVar(&options.RoundTrip, "round-trip", 40*time.Millisecond, "the simulated distance from the edge to the host")

	gossip, options := scenarioCommand("gossip", "Measure how soon a change is visible on every node", loadtest.Gossip)
	gossip.Flags().IntVar(&options.Rounds, "changes", 300, "the number of machines to start")
	gossip.Flags().IntVar(&options.Nodes, "nodes", 50, "the number of nodes")

	placement, options := scenarioCommand("placement", "Measure how evenly concurrent orders fill equal hosts", loadtest.Placement)
	placement.Flags().IntVar(&options.Rounds, "machines", 1000, "the number of machines, each a real process")
	placement.Flags().IntVar(&options.Nodes, "hosts", 10, "the number of hosts")
	placement.Flags().IntVar(&options.Connections, "at-once", 32, "the number of orders at once")

	failover, options := scenarioCommand("failover", "Measure how soon a standby answers when its primary's host is lost", loadtest.Failover)
	failover.Flags().IntVar(&options.Rounds, "rounds", 15, "how often a host is killed, and how often frozen")

	storm, options := scenarioCommand("storm", "Count false failovers under busy cores and packet loss (needs nft)", loadtest.Storm)
	storm.Flags().DurationVar(&options.Duration, "duration", 10*time.Minute, "how long it lasts")
	storm.Flags().IntVar(&options.LossPercent, "loss", 2, "the percentage of packets between nodes that are dropped")
	storm.RunE = inOwnNetwork(storm.RunE)

	return group(&cobra.Command{
		Use:   "loadtest SCENARIO",
		Short: "Measure nodes that the test starts on loopback",
		Long:  "Measure nodes that the test starts on loopback. Their state is under $TMPDIR.",
	}, warm, wake, driver, regions, gossip, placement, failover, storm)
}

// inOwnNetwork runs a command again in a new network namespace.
func inOwnNetwork(run func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if netns.Confined() {
			return run(cmd, args)
		}
		again := exec.CommandContext(cmd.Context(), "/proc/self/exe", os.Args[1:]...)
		again.Stdout, again.Stderr = cmd.OutOrStdout(), cmd.ErrOrStderr()
		// It gets one signal, from here alone, and cleans up.
		again.Cancel = func() error { return again.Process.Signal(os.Interrupt) }
		netns.Confine(again)
		if err := again.Run(); err != nil {
			return fmt.Errorf("the run in a network namespace of its own failed: %w", err)
		}
		return nil
	}
}

type scenario func(context.Context, loadtest.Options) (loadtest.Report, error)

func scenarioCommand(name, short string, run scenario) (*cobra.Command, *loadtest.Options) {
	options := &loadtest.Options{Duration: 3 * time.Second, Rounds: 1, Connections: 1, Nodes: 2}
	cmd := &cobra.Command{
		Use:     name,
		Short:   short,
		Example: "  rouse loadtest " + name + " --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options.Progress = cmd.ErrOrStderr()
			report, err := run(cmd.Context(), *options)
			if err != nil {
				return err
			}
			return show(cmd, report, report.WriteText)
		},
	}
	addJSONFlag(cmd)
	return cmd, options
}
