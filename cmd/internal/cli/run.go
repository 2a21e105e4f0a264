package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"rouse/internal/client"
	"rouse/internal/client/deploy"
	"rouse/internal/model/channel"
	"rouse/internal/model/machine"
)

type runFlags struct {
	env                        []string
	schedule                   scheduleFlags
	memory, volume, entrypoint string
	remove, detach             bool
	stdio
}

func machineRunCommand() *cobra.Command {
	var o deploy.OneOff
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [IMAGE] [-- COMMAND...]",
		Short: "Run a one-off or scheduled machine",
		Long: `Run a machine that takes no requests, and that deploys leave alone unless it has
--follow-releases. It has the app's secrets, and with no IMAGE also the image,
variables and files of its deployed machines. It is not restarted if it fails.

With --rm, input and output pass unchanged, as with "rouse exec". It is destroyed when it ends or
on Ctrl-C, and its exit code is this command's. The code is 125 if it could not be run, or its
output was cut short.`,
		Example: "  rouse machine run --rm -- ./manage.py migrate\n  rouse machine run --schedule daily --name backup -- ./backup.sh\n  rouse machine run --schedule '30 3 * * mon-fri' --timezone Europe/Amsterdam --follow-releases -- ./report.sh\n  rouse machine run --rm --app tools alpine:3 -- echo hello",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if o.Config, err = f.config(cmd, args); err != nil {
				return err
			}
			err = withApp(func(cmd *cobra.Command, c *client.Client, app string, _ []string) error {
				o.Client = c
				o.App = app
				o.Progress = cmd.ErrOrStderr()
				if f.remove && !f.detach {
					return f.runToItsEnd(cmd, &o)
				}
				if f.hasPipedInput(cmd) {
					warn(cmd, []string{"the machine does not get this command's input: only --rm without --detach passes it on"})
				}
				m, err := o.Start(cmd.Context())
				if err == nil {
					fmt.Fprintf(cmd.OutOrStdout(), "Machine %s is %s on %s: see `rouse logs %s --machine %[1]s`\n", m.ID, m.State, m.Host, app)
					sayNextRun(cmd, m)
				}
				return err
			})(cmd, nil)
			if f.remove && !f.detach {
				return withCode(exitNotRun, err)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.remove, "rm", false, "run it once, and destroy it when it ends")
	flags.BoolVarP(&f.terminal, "tty", "t", false, "with --rm, give it a terminal, for a prompt")
	flags.BoolVar(&f.noInput, "no-input", false, "leave the standard input unread, as in a shell's loop")
	flags.BoolVarP(&f.detach, "detach", "d", false, "with --rm, do not wait for it")
	f.schedule.add(cmd)
	flags.StringArrayVarP(&f.env, "env", "e", nil, "a variable, as NAME=VALUE")
	flags.StringVarP(&o.Name, "name", "n", "", "the machine's name")
	flags.StringVarP(&o.Region, "region", "r", "", "the region (default: the app's, or the nearest)")
	flags.StringVar(&f.memory, "vm-memory", "", "its memory, such as 512mb or 2gb")
	flags.StringVarP(&f.volume, "volume", "v", "", "a free volume to mount, as ID:PATH")
	flags.StringVar(&f.entrypoint, "entrypoint", "", "a program to run in place of the image's ENTRYPOINT")
	return cmd
}

func (f *runFlags) config(cmd *cobra.Command, args []string) (config machine.Config, err error) {
	dash := cmd.ArgsLenAtDash()
	if dash < 0 {
		dash = len(args)
	}
	switch {
	case dash > 1:
		return config, usagef("put -- before the command, as in: rouse machine run -- %s", strings.Join(args, " "))
	case len(args) == 0 && f.entrypoint == "":
		return config, usagef("name an image, or a command after --")
	case f.remove && f.schedule.when != "":
		return config, usagef("--rm destroys the machine after one run, so it cannot have a --schedule")
	case f.terminal && (!f.remove || f.detach):
		return config, usagef("--tty is for a machine that is waited for: add --rm, and leave out --detach")
	case dash == 1:
		config.Image = args[0]
	}
	config.Init.Cmd = args[dash:]
	config.Env = map[string]string{}
	if f.entrypoint != "" {
		config.Init.Entrypoint = []string{f.entrypoint}
	}
	config.AutoDestroy = f.remove
	config.Restart.Policy = machine.RestartNo
	for _, variable := range f.env {
		name, value, found := strings.Cut(variable, "=")
		config.Env[name] = value
		if !found {
			return config, usagef("--env is %q: write NAME=VALUE", variable)
		}
	}
	if id, path, found := strings.Cut(f.volume, ":"); found {
		config.Mounts = []machine.Mount{{Volume: id, Path: path}}
	} else if f.volume != "" {
		return config, usagef("--volume is %q: write ID:PATH, with an id from `rouse volumes list`", f.volume)
	}
	if config, err = f.schedule.apply(config); err != nil {
		return config, err
	}
	if f.memory != "" {
		config.Guest.MemoryMB, err = machine.ParseMemory(f.memory)
	}
	return config, withCode(exitUsage, cmp.Or(err, config.Validate()))
}

// runToItsEnd runs a one-off machine, and passes its output on unchanged, as a local program's would be.
func (f *runFlags) runToItsEnd(cmd *cobra.Command, o *deploy.OneOff) error {
	o.Config.Init.Attach = &channel.Attachment{PrivateOutput: !showsOutput(cmd)} // output that is redirected may be a dump
	// A closed pipe must be an error, and not the end of this process, so that the machine is destroyed.
	closedPipe := make(chan os.Signal, 1)
	signal.Notify(closedPipe, syscall.SIGPIPE)
	defer signal.Stop(closedPipe)
	if f.terminal {
		size, name := newTerminal(cmd)
		o.Config.Init.Attach.Terminal = size
		o.Config.Env["TERM"] = cmp.Or(o.Config.Env["TERM"], name)
	}
	exit, err := o.Run(cmd.Context(), deploy.JobIO{
		Attach: func(ctx context.Context, call *channel.Call) error {
			_, err := f.run(ctx, cmd, call)
			return err
		},
		Line: func(line machine.LogLine) {
			if line.Stream == "stdout" {
				fmt.Fprintln(cmd.OutOrStdout(), line.Text)
			} else {
				fmt.Fprintln(cmd.ErrOrStderr(), line.Text)
			}
		},
	})
	switch {
	case exit == nil:
		return err
	case exit.Error != "" || exit.Code < 0:
		return errors.Join(fmt.Errorf("the machine %s", exit), err)
	case exit.Code != 0:
		return errors.Join(jobExit{exit}, err)
	}
	return err
}

// hasPipedInput reports whether the standard input is a pipe or a file, which is meant for the machine.
func (f *runFlags) hasPipedInput(cmd *cobra.Command) bool {
	file, isFile := cmd.InOrStdin().(*os.File)
	if !isFile || f.noInput {
		return false
	}
	info, err := file.Stat()
	return err == nil && (info.Mode().IsRegular() || info.Mode().Type() == fs.ModeNamedPipe)
}
