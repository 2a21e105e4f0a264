package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"rouse/cmd/internal/node"
	"rouse/cmd/internal/telemetry"
	"rouse/hostd"
	"rouse/internal/base/tasks"
	"rouse/internal/peer"
)

func nodeCommand() *cobra.Command {
	config := node.DefaultConfig()
	var cluster clusterFlags
	var sandbox sandboxFlags
	var edge edgeFlags
	var logLevel, logFormat string
	var shutdownTimeout time.Duration
	cmd := &cobra.Command{
		Use:   "node",
		Short: "Run a node: the proxy, the API and this server's machines",
		Long: `Run a node: the proxy, the API and this server's machines.

Machines keep running when the node stops, and it adopts them when it starts.
On SIGUSR2 the binary now at the node's path takes its connections over.

Without --bind the node stands alone. With it, the node is in a cluster whose
nodes share ROUSE_CLUSTER_KEY. It needs --join only the first time.

Each flag is also an environment variable (--head-timeout is
ROUSE_NODE_HEAD_TIMEOUT) and a key in the TOML file named by --config
(head_timeout). A flag beats the environment, which beats the file.`,
		Example: `  rouse node --dir /var/lib/rouse --region ams --http :80 --domain apps.example.com
  rouse node --region iad --bind 10.0.1.1:7946 --join 10.0.0.1:7946 --label disk=ssd`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			sources, err := fillUnsetFlags(cmd.Flags())
			if err != nil {
				return err
			}
			defer func() { err = sources.reword(err) }()
			if err := errors.Join(cluster.applyTo(&config), sandbox.applyTo(&config.Sandboxes), edge.applyTo(cmd.Flags(), &config.Edge)); err != nil {
				return err
			}
			config.Telemetry.LogsHeaders = os.Getenv(telemetry.LogsHeadersVariable)
			config.Telemetry.TracesHeaders = os.Getenv(telemetry.TracesHeadersVariable)
			if config.Logger, err = newLogger(cmd.ErrOrStderr(), logLevel, logFormat); err != nil {
				return err
			}
			return runNode(cmd.Context(), config, shutdownTimeout)
		},
	}
	flags := cmd.Flags()
	flags.String("config", "", "a TOML file with any of these settings")
	flags.StringVar(&config.Dir, "dir", config.Dir, "the directory for the node's state")
	flags.StringVar(&config.Name, "name", config.Name, "the node's name")
	flags.StringVar(&config.Region, "region", config.Region, "the node's region")
	flags.StringSliceVar(&config.Drivers, "driver", config.Drivers, "what runs machines: process (trusted code only), container, firecracker or qemu; of several, the first that suits")
	sandbox.add(flags, &config.Sandboxes)
	flags.StringVar(&sandbox.subnet, "subnet", "", "the addresses of containers and VMs (default: a free one from 10.200.0.0/16 on)")
	flags.StringVar(&config.Sandboxes.Accel, "accel", config.Sandboxes.Accel, "how qemu runs guests: kvm, tcg (emulated), or auto, which tries a boot with KVM")
	flags.BoolVar(&config.Sandboxes.NoTemplates, "no-vm-templates", false, "boot every VM, and start none from a snapshot of a booted kernel or a ready app")
	flags.StringVar(&config.SuspendVMs, "suspend-vms", config.SuspendVMs, "when the node's exit suspends running VMs: always, never, or auto, which is when systemd is shutting the server down")
	flags.IntVar(&config.Sandboxes.SnapshotMBps, "snapshot-mb-per-second", 0, "caps how fast each VM's memory is written out at a suspend (default: no cap)")
	flags.StringSliceVar(&config.Roles, "roles", config.Roles, "edge takes visitors' requests, and host runs machines")
	flags.IntVar(&config.MemoryMB, "memory-mb", config.MemoryMB, "the memory that this host's machines may hold")
	flags.IntVar(&config.CPUs, "cpus", config.CPUs, "the cores that they may hold; 16 shared CPUs fit on one")
	flags.StringSliceVar(&cluster.labels, "label", nil, "a KEY=VALUE that apps can ask for with host_labels (repeatable)")
	flags.StringVar(&cluster.bind, "bind", "", "the IP:PORT for other nodes, which also takes the next three ports")
	flags.StringVar(&cluster.advertise, "advertise", "", "the IP:PORT at which other nodes reach --bind, if that differs")
	flags.StringSliceVar(&cluster.join, "join", nil, "the IP:PORT of a node in the cluster (repeatable)")
	flags.StringVar(&config.Mesh, "mesh", "", "what encrypts requests between nodes: wireguard or none (default: wireguard, unless --bind is on loopback)")
	flags.DurationVar(&config.MaxClockLead, "max-clock-lead", config.MaxClockLead, "how far in the future another node's changes may be dated; 0 for no limit")
	flags.StringVar(&config.HTTP, "http", config.HTTP, "the address for visitors")
	flags.StringVar(&config.API, "api", config.API, "the address for the API and metrics")
	flags.StringVar(&config.APICert, "api-cert", "", "a PEM file with which the API serves TLS; it is read again when it changes")
	flags.StringVar(&config.APIKey, "api-key", "", "a PEM file with its private key")
	edge.add(flags, &config.Edge)
	addTelemetryFlags(flags, &config.Telemetry)
	flags.StringVar(&config.Domain, "domain", config.Domain, "apps answer at APP.DOMAIN")
	flags.DurationVar(&config.HeadTimeout, "head-timeout", config.HeadTimeout, "how long a client may take to send a request's head")
	flags.IntVar(&config.MaxConnections, "max-connections", 0, "the most clients at once (default: three eighths of the limit on open files)")
	flags.IntVar(&config.APIMaxConnections, "api-max-connections", 0, "the most connections to the API (default: a sixteenth of the limit on open files, from 128 to 4096)")
	flags.IntVar(&config.APIRate, "api-rate", config.APIRate, "the requests a second for each token but an admin's; 0 for no limit")
	flags.IntVar(&config.MaxAppMachines, "max-app-machines", config.MaxAppMachines, "the most machines that a deploy token may give its app; 0 for no limit")
	flags.IntVar(&config.AppDiskMB, "app-disk-mb", 0, "the most that one app's images, volumes and snapshots may take here (default: images may take as much as they leave free)")
	flags.DurationVar(&config.RebuildAfter, "rebuild-after", config.RebuildAfter, "how long another node may be down before this host's mirrored volumes replace its copies and its witnesses")
	flags.StringVar(&config.Bucket.URL, "bucket", "", "an S3 bucket for volumes' snapshots, as https://HOST/BUCKET; ROUSE_BUCKET_KEY encrypts them, and AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY log in")
	flags.StringSliceVar(&config.SharedLogins, "share-logins", nil, "a repository, such as ghcr.io/team, that tokens for one app may pull with the node's own logins, or * (repeatable)")
	flags.DurationVar(&config.SilenceTimeout, "silence-timeout", config.SilenceTimeout, "how long a connection may carry no byte")
	flags.DurationVar(&shutdownTimeout, "shutdown-timeout", 30*time.Second, "how long requests get to finish at a shutdown or an upgrade")
	flags.StringVar(&logLevel, "log-level", "info", "debug, info, warn or error")
	flags.StringVar(&logFormat, "log-format", "text", "text or json")
	return cmd
}

func addTelemetryFlags(flags *pflag.FlagSet, c *telemetry.Config) {
	flags.StringVar(&c.AccessLog, "access-log", "", "a file that gets a line of JSON for each request to this edge, or - for standard output")
	flags.StringVar(&c.LogsURL, "ship-logs", "", "where to send this host's machines' output: an http:// or https:// URL for OTLP, or syslog+udp://, syslog+tcp:// or syslog+tls://HOST:PORT; "+
		telemetry.LogsHeadersVariable+" has any credentials")
	flags.StringVar(&c.TracesURL, "ship-traces", "", "an http:// or https:// URL to which this host's wakes are sent as OTLP spans; "+telemetry.TracesHeadersVariable+" has any credentials")
	flags.StringVar(&c.CAFile, "ship-ca-file", "", "a PEM file to trust for those receivers, in place of the system's authorities")
	flags.StringVar(&c.CertFile, "ship-cert", "", "a PEM file with a client certificate for those receivers")
	flags.StringVar(&c.KeyFile, "ship-key", "", "a PEM file with its private key")
}

// clusterFlags are the flags for a cluster that have to be parsed.
type clusterFlags struct {
	bind, advertise string
	join, labels    []string
}

func (f *clusterFlags) applyTo(config *node.Config) error {
	var errs []error
	parse := func(flag, text string) netip.AddrPort {
		addr, err := netip.ParseAddrPort(strings.TrimSpace(text))
		if err != nil && (text != "" || flag == "--join") {
			errs = append(errs, fmt.Errorf("%s is %q: write an IP address and a port, such as 10.0.0.1:7946", flag, text))
		}
		return addr
	}
	config.Bind = parse("--bind", f.bind)
	config.Advertise = parse("--advertise", f.advertise)
	for _, text := range f.join {
		config.Join = append(config.Join, parse("--join", text))
	}
	config.Labels = map[string]string{}
	for _, label := range f.labels {
		key, value, ok := strings.Cut(label, "=")
		if _, twice := config.Labels[key]; !ok || twice {
			errs = append(errs, fmt.Errorf("--label is %q: write KEY=VALUE, and each key once", label))
		}
		config.Labels[key] = value
	}
	config.Bucket = hostd.BucketAt(config.Bucket.URL, os.Getenv)
	if text := os.Getenv(peer.KeyVariable); text != "" {
		key, err := peer.ParseKey(text)
		config.Key = key
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func runNode(ctx context.Context, config node.Config, shutdownTimeout time.Duration) error {
	trimming, running := tasks.NewGroup()
	defer trimming.Close()
	trimming.Go(func() { trimHeap(running) })
	return node.Run(ctx, config, shutdownTimeout)
}

func newLogger(w io.Writer, level, format string) (*slog.Logger, error) {
	var threshold slog.Level
	if threshold.UnmarshalText([]byte(level)) != nil {
		return nil, fmt.Errorf("--log-level is %q: use debug, info, warn or error", level)
	}
	options := &slog.HandlerOptions{Level: threshold}
	switch format {
	case "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	}
	return nil, fmt.Errorf("--log-format is %q: use text or json", format)
}
