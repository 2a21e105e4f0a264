package cli

import (
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"rouse/cmd/internal/dashboard"
	"rouse/internal/client"
	"rouse/internal/model/api"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

const dashboardTokenLife = 12 * time.Hour

func dashboardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Print a link to the dashboard",
		Long: `Print a link to the dashboard. With an admin's token, the link has a new one that can only
read, for 12 hours. With any other, the page asks for a token.`,
		Example: "  rouse dashboard\n  rouse dashboard --app shop",
		Args:    cobra.NoArgs,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			token, err := c.CreateToken(cmd.Context(), api.TokenRequest{
				Name:      "dashboard",
				Scope:     cluster.ScopeRead,
				App:       cmd.Flag("app").Value.String(),
				ExpiresIn: machine.Duration(dashboardTokenLife),
			})
			if err != nil && !client.HasStatus(err, http.StatusForbidden) {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), dashboard.Link(c.URL(), token.Secret))
			return nil
		}),
	}
	cmd.Flags().StringP("app", "a", "", "the only app that the link shows")
	return cmd
}
