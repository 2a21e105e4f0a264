package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"rouse/internal/appconfig"
	"rouse/internal/deploy"
	"rouse/internal/plaintext"
)

func deployCommand() *cobra.Command {
	var d deploy.Deploy
	var configPath string
	var overrides appconfig.Overrides
	cmd := &cobra.Command{
		Use:   "deploy [DIR]",
		Short: "Run an image or a directory as an app",
		Long: `Run an app as its rouse.toml or fly.toml says. It runs the first there is of:
--image, the image in [build], a Dockerfile (built with docker, podman or buildah),
and the directory itself, less what .rouseignore lists.

Each machine is booted and checked, even if it was asleep. If one fails, the
previous version is put back.`,
		Example: "  rouse deploy\n  rouse deploy ./site --app staging\n  rouse deploy --image nginx:1.27\n  rouse deploy --image docker-archive:app.tar",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			d.Dir, d.Progress = dirArgument(args), cmd.OutOrStdout()
			if d.App, err = loadApp(d.Dir, configPath, overrides); err != nil {
				return err
			}
			warn(cmd, d.App.Warnings)
			if d.Client, err = connect(); err != nil {
				return err
			}
			defer d.Client.Close()
			app, err := d.Run(cmd.Context())
			if err != nil {
				return err
			}
			sentence, warnings := d.Reach(cmd.Context(), app)
			warn(cmd, warnings)
			fmt.Fprintln(d.Progress, sentence)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&configPath, "config", "c", "", "the config file (default: rouse.toml or fly.toml in DIR)")
	flags.StringVarP(&d.Image, "image", "i", "", "an image: a registry's REF, docker-archive:FILE or oci:DIR")
	flags.StringVarP(&overrides.Name, "app", "a", "", "the app's name, in place of the file's")
	flags.StringVar(&overrides.Region, "region", "", "the primary region, in place of the file's")
	flags.DurationVar(&d.Timeout, "wait-timeout", deploy.DefaultTimeout, "how long each machine gets to become ready")
	flags.BoolVar(&d.Detach, "detach", false, "do not wait for machines to become ready, or roll back")
	return cmd
}

func warn(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", plaintext.Escape(warning))
	}
}

func loadApp(dir, configPath string, overrides appconfig.Overrides) (*appconfig.App, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory: name the app's directory, and a config file with --config", dir)
	}
	if configPath == "" {
		if configPath, err = appconfig.Find(dir); err != nil {
			return nil, err
		}
	}
	return appconfig.Load(configPath, overrides)
}
