package cli

import (
	"github.com/spf13/cobra"

	"rouse/internal/dev"
)

func devCommand() *cobra.Command {
	var options dev.Options
	var demo bool
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a throwaway local node with an example app",
		Long: `Run a throwaway local node with an example app, and print each sleep and wake.
Other commands find it by themselves. Ctrl-C stops and removes everything.`,
		Example: "  rouse dev\n  curl -i http://hello.localhost:8080",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options.Out, options.Log = cmd.OutOrStdout(), cmd.ErrOrStderr()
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
	cmd.Flags().StringVar(&options.HTTP, "http", "127.0.0.1:8080", "the address for visitors")
	cmd.Flags().StringVar(&options.API, "api", "127.0.0.1:0", "the address for the API")
	cmd.Flags().StringVar(&options.Region, "region", "ams", "the node's region")
	cmd.Flags().BoolVar(&demo, "demo", false, "send the example some requests as it sleeps, and exit")
	return cmd
}
