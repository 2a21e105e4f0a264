package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"rouse/internal/base/plaintext"
	"rouse/internal/base/textfile"
	"rouse/internal/client"
	"rouse/internal/client/deploy"
	"rouse/internal/client/dotenv"
	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func secretsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "secrets", Aliases: []string{"secret"}, Short: "Give an app variables that are stored encrypted",
		Long: `Give an app variables that are stored encrypted, and never shown again. They win over
[env]. A change restarts the machines as a rolling deploy would, unless it is staged.`,
	}
	addAppFlag(cmd)
	return group(cmd,
		secretsChangeCommand(&cobra.Command{
			Use: "set NAME=VALUE...", Short: "Set secrets; the value - is read from standard input", Args: cobra.MinimumNArgs(1),
			Example: "  rouse secrets set DATABASE_URL=postgres://db.flycast/shop\n  rouse secrets set --stage TLS_KEY=- < key.pem",
		}, secretsInArguments),
		secretsChangeCommand(&cobra.Command{
			Use:     "import",
			Short:   "Set the secrets in NAME=VALUE lines on standard input",
			Args:    cobra.NoArgs,
			Example: "  rouse secrets import < .env",
		}, secretsInInput),
		secretsChangeCommand(&cobra.Command{
			Use: "unset NAME...", Short: "Delete secrets", Args: cobra.MinimumNArgs(1), Example: "  rouse secrets unset OLD_TOKEN",
		}, secretsToDelete),
		secretsListCommand(), secretsDeployCommand())
}

// secretValues holds nil for a secret that is to be deleted.
type secretValues map[string]*string

func secretsChangeCommand(cmd *cobra.Command, read func(cmd *cobra.Command, args []string) (secretValues, error)) *cobra.Command {
	var stage bool
	cmd.RunE = withApp(func(cmd *cobra.Command, c *client.Client, app string, args []string) error {
		values, err := read(cmd, args)
		if err != nil {
			return err
		}
		if err := checkSecrets(cmd, c, app, values); err != nil {
			return err
		}
		if err := c.SetSecrets(cmd.Context(), app, values); err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), "Stored the change to", strings.Join(slices.Sorted(maps.Keys(values)), ", "))
		if stage {
			fmt.Fprintln(cmd.OutOrStdout(), "Machines get it with the next `rouse deploy` or `rouse secrets deploy`")
			return nil
		}
		return deploySecrets(cmd, c, app)
	})
	cmd.Flags().BoolVar(&stage, "stage", false, "store the change, and leave the machines as they are")
	addSecretsTimeout(cmd)
	return cmd
}

// checkSecrets validates a change to secrets. It also creates the app, since secrets may come before the first deploy.
func checkSecrets(cmd *cobra.Command, c *client.Client, app string, values secretValues) error {
	for name, value := range values {
		if value != nil {
			if err := machine.CheckSecret(name, *value); err != nil {
				return err
			}
		} else if list, err := c.Secrets(cmd.Context(), app); err != nil {
			return err
		} else if !slices.ContainsFunc(list.Secrets, func(s api.Secret) bool { return s.Name == name }) {
			shown, _, _ := strings.Cut(name, "=")
			return notFoundf("%s has no secret %q, so nothing was changed: see `rouse secrets list`", app, shown)
		}
	}
	return ensureApp(cmd, c, app)
}

func readSecretInput(cmd *cobra.Command) (string, error) {
	const most = 4 * machine.MaxSecretsBytes // leaves room for comments, and for UTF-16
	return textfile.Decode("standard input", cmd.InOrStdin(), most)
}

func secretsInArguments(cmd *cobra.Command, args []string) (secretValues, error) {
	values := secretValues{}
	drained := false
	for i, arg := range args {
		name, value, found := strings.Cut(arg, "=")
		switch {
		case !found:
			return nil, usagef("argument %d has no =: write NAME=VALUE", i+1) // not quoted, since it may be a secret
		case !utf8.ValidString(value):
			return nil, usagef("argument %d is not UTF-8 text: store it in base64", i+1)
		case value == "-" && drained:
			return nil, usagef("only one value can come from standard input")
		case value == "-":
			text, err := readSecretInput(cmd)
			if errors.Is(err, textfile.ErrNUL) || errors.Is(err, textfile.ErrNotUTF8) {
				return nil, fmt.Errorf("%w, or store it in base64 if it is not text", err)
			}
			if err != nil {
				return nil, err
			}
			drained = true
			value = text
			if strings.Count(text, "\n") == 1 { // a single line, as echo writes it
				value = strings.TrimSuffix(strings.TrimSuffix(text, "\n"), "\r")
			}
		}
		values[name] = &value
	}
	return values, nil
}

func secretsInInput(cmd *cobra.Command, _ []string) (secretValues, error) {
	text, err := readSecretInput(cmd)
	if err != nil {
		return nil, err
	}
	parsed, warnings, err := dotenv.Parse(text)
	warn(cmd, warnings)
	if err == nil && len(parsed) == 0 {
		err = errors.New("standard input has no NAME=VALUE line")
	}
	values := secretValues{}
	for name, value := range parsed {
		values[name] = &value
	}
	return values, err
}

func secretsToDelete(_ *cobra.Command, names []string) (secretValues, error) {
	values := secretValues{}
	for _, name := range names {
		values[name] = nil
	}
	return values, nil
}

func addSecretsTimeout(cmd *cobra.Command) {
	cmd.Flags().Duration("wait-timeout", 0, "how long each machine gets to become ready (default: as in [deploy], or 2m)")
}

func deploySecrets(cmd *cobra.Command, c *client.Client, app string) error {
	timeout, _ := cmd.Flags().GetDuration("wait-timeout")
	return deploy.Secrets(cmd.Context(), deploy.Options{Client: c, Timeout: timeout, Progress: cmd.OutOrStdout()}, app)
}

func secretsDeployCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "deploy",
		Short:   "Give staged secrets to the machines that lack them",
		Example: "  rouse secrets deploy",
		Args:    cobra.NoArgs,
		RunE: withApp(func(cmd *cobra.Command, c *client.Client, app string, _ []string) error {
			return deploySecrets(cmd, c, app)
		}),
	}
	addSecretsTimeout(cmd)
	return cmd
}

func secretsListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List an app's secrets, without their values",
		Example: "  rouse secrets list",
		Args:    cobra.NoArgs,
		RunE: withApp(func(cmd *cobra.Command, c *client.Client, app string, _ []string) error {
			list, err := c.Secrets(cmd.Context(), app)
			machines, unlisted := c.Machines(cmd.Context(), app)
			if err := cmp.Or(err, unlisted); err != nil {
				return err
			}
			if stale := deploy.Stale(machines, list); len(stale) > 0 {
				defer warn(cmd, []string{fmt.Sprintf("%d of %d machines have earlier secrets: run `rouse secrets deploy`", len(stale), len(machines))})
			}
			return show(cmd, list.Secrets, func(w io.Writer) {
				rows := [][]string{{"NAME", "DIGEST", "SET"}}
				for _, secret := range list.Secrets {
					rows = append(rows, []string{secret.Name, secret.Digest, ago(secret.UpdatedAt)})
				}
				plaintext.WriteTable(w, rows)
			})
		}),
	}
	addJSONFlag(cmd)
	return cmd
}
