package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"rouse/cmd/internal/dev"
	"rouse/internal/base/plaintext"
	"rouse/internal/client"
	"rouse/internal/lab/visitor"
	"rouse/internal/model/api"
)

func devCommand() *cobra.Command {
	var options dev.Options
	var demo bool
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a throwaway local cluster with an example app",
		Long: `Run a throwaway local cluster with an example app, and print each sleep, wake and
placement. It has three regions of two hosts, with simulated distance between
them. Each region has a port of its own for visitors.

Other commands find it by themselves. Ctrl-C stops and removes everything.`,
		Example: "  rouse dev\n  curl -i http://hello.localhost:8080\n  rouse dev visit syd",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options.Out = cmd.OutOrStdout()
			options.Log = cmd.ErrOrStderr()
			if demo {
				if !cmd.Flag("http").Changed {
					options.HTTP = "127.0.0.1:0"
				}
				return dev.Demo(cmd.Context(), options)
			}
			return dev.Run(cmd.Context(), options, func(api, token string) (func(), error) {
				return devAddress{Version: 1, API: api, Token: token}.publish()
			})
		},
	}
	cmd.Flags().StringVar(&options.HTTP, "http", "127.0.0.1:8080", "the first region's address for visitors; the others take the next two ports")
	cmd.Flags().StringVar(&options.API, "api", "127.0.0.1:0", "the address for the API")
	cmd.Flags().StringSliceVar(&options.Regions, "regions", dev.DefaultRegions, "the names of the three regions")
	cmd.Flags().BoolVar(&demo, "demo", false, "send the example some requests as it sleeps, and exit")
	cmd.AddCommand(devVisitCommand())
	return cmd
}

func devVisitCommand() *cobra.Command {
	var app, path string
	cmd := &cobra.Command{
		Use:     "visit REGION",
		Short:   "Send a request to a running `rouse dev` from one of its regions",
		Example: "  rouse dev visit iad\n  rouse dev visit syd --app shop --path /cart",
		Args:    cobra.ExactArgs(1),
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			hosts, err := c.Hosts(cmd.Context())
			if err != nil {
				return err
			}
			i := slices.IndexFunc(hosts, func(h api.Host) bool { return h.Edge && h.Region == args[0] })
			if i < 0 {
				return fmt.Errorf("region %q has no edge: see `rouse hosts`", args[0])
			}
			answer, err := visitor.Get(cmd.Context(), hosts[i].HTTP, app+".localhost", "/"+strings.TrimPrefix(path, "/"))
			if err != nil {
				return errors.New(plaintext.Escape(strings.TrimSpace(err.Error())))
			}
			out := cmd.OutOrStdout()
			fmt.Fprintf(out, "200 OK in %s, from %s\n", plaintext.Milliseconds(answer.Took), args[0])
			if answer.Timing != "" {
				fmt.Fprintln(out, "Server-Timing:", plaintext.Escape(answer.Timing))
			}
			for line := range strings.Lines(answer.Body) {
				fmt.Fprintln(out, plaintext.Escape(strings.TrimRight(line, "\r\n")))
			}
			return nil
		}),
	}
	cmd.Flags().StringVarP(&app, "app", "a", "hello", "the app")
	cmd.Flags().StringVar(&path, "path", "/", "the path to request")
	return cmd
}
