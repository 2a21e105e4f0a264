package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"rouse/internal/node"
	"rouse/internal/tomlfile"
)

func nodeCommand() *cobra.Command {
	config := node.DefaultConfig()
	var logLevel, logFormat string
	var shutdownTimeout time.Duration
	cmd := &cobra.Command{
		Use:   "node",
		Short: "Run a node: the proxy, the API and this server's machines",
		Long: `Run a node: the proxy, the API and this server's machines.

Machines keep running when the node stops, and it adopts them when it starts.

Each flag is also an environment variable (--head-timeout is
ROUSE_NODE_HEAD_TIMEOUT) and a key in the TOML file named by --config
(head_timeout). A flag beats the environment, which beats the file.`,
		Example: "  rouse node --dir /var/lib/rouse --region ams --http :80 --domain apps.example.com",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := fillUnsetFlags(cmd.Flags()); err != nil {
				return err
			}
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
	flags.StringVar(&config.Driver, "driver", config.Driver, "what runs machines: process, which is for trusted code only")
	flags.StringVar(&config.HTTP, "http", config.HTTP, "the address for visitors")
	flags.StringVar(&config.API, "api", config.API, "the address for the API and metrics")
	flags.StringVar(&config.Domain, "domain", config.Domain, "apps answer at APP.DOMAIN")
	flags.DurationVar(&config.HeadTimeout, "head-timeout", config.HeadTimeout, "how long a client may take to send a request's head")
	flags.DurationVar(&config.SilenceTimeout, "silence-timeout", config.SilenceTimeout, "how long a connection may carry no byte")
	flags.DurationVar(&shutdownTimeout, "shutdown-timeout", 30*time.Second, "how long requests get to finish at shutdown")
	flags.StringVar(&logLevel, "log-level", "info", "debug, info, warn or error")
	flags.StringVar(&logFormat, "log-format", "text", "text or json")
	return cmd
}

func runNode(ctx context.Context, config node.Config, shutdownTimeout time.Duration) error {
	n, err := node.Start(config)
	if err != nil {
		return err
	}
	<-ctx.Done()
	config.Logger.Info("node is shutting down; machines keep running")
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	return n.Shutdown(ctx)
}

func newLogger(w io.Writer, level, format string) (*slog.Logger, error) {
	var threshold slog.Level
	if threshold.UnmarshalText([]byte(level)) != nil {
		return nil, fmt.Errorf("--log-level is %q: use debug, info, warn or error", level)
	}
	switch options := (&slog.HandlerOptions{Level: threshold}); format {
	case "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	}
	return nil, fmt.Errorf("--log-format is %q: use text or json", format)
}

// fillUnsetFlags takes what the command line leaves out from the environment,
// and then from the config file.
func fillUnsetFlags(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "ROUSE_NODE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(variable); value != "" && !flag.Changed && err == nil {
			if err = flags.Set(flag.Name, value); err != nil {
				err = fmt.Errorf("%s: %w", variable, err)
			}
		}
	})
	path := flags.Lookup("config").Value.String()
	if err != nil || path == "" {
		return err
	}
	settings, _, err := tomlfile.Read[map[string]string](path)
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		flag := flags.Lookup(strings.ReplaceAll(key, "_", "-"))
		if flag == nil || key == "config" || key == "help" {
			return fmt.Errorf("%s: there is no setting %q: see `rouse node --help`", path, key)
		}
		if flag.Changed {
			continue
		}
		if err := flags.Set(flag.Name, settings[key]); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}
