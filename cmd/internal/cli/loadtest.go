package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"rouse/internal/lab/netns"
	"rouse/internal/lab/report"
	"rouse/loadtest"
)

func loadtestCommand() *cobra.Command {
	var subcommands []*cobra.Command
	for _, scenario := range loadtest.Scenarios() {
		subcommands = append(subcommands, scenarioCommand(scenario))
	}
	return group(&cobra.Command{
		Use:   "loadtest SCENARIO",
		Short: "Measure a cluster, and check every answer",
		Long: `Measure a cluster, and check every answer. A scenario starts nodes of its own on loopback,
with their state under $TMPDIR.

warm and cold can aim at an app of your own instead: give --target with --app or --path, or
a file of --targets. warm needs no token for that, and cold a deploy token.

With --target alone, a scenario deploys apps of its own to your cluster, through ROUSE_API
with an admin's token, injects no fault, and destroys the apps afterwards.`,
	}, append(subcommands, compareCommand())...)
}

func scenarioCommand(s loadtest.Scenario) *cobra.Command {
	options := s.Defaults
	var out reportFlags
	cmd := &cobra.Command{
		Use:     s.Name,
		Short:   s.Summary,
		Args:    cobra.NoArgs,
		Example: "  rouse loadtest " + s.Name + " --html report.html",
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if out.rawPath != "" {
				options.Raw = io.Discard // for Check, until runScenario opens the file
			}
			if err := errors.Join(out.parse(), adaptToOwnApp(cmd, s, &options), s.Check(options)); err != nil {
				return withCode(exitUsage, err)
			}
			if len(options.Targets) > 0 && s.Name == "placement" && !cmd.Flags().Changed("machines") {
				return usagef("say with --machines how many to run at once in your cluster: each takes 256 MB from your apps")
			}
			defer outlastTerminal(cmd)()
			if s.NeedsOwnNetwork(options) && !netns.Confined() {
				return runInOwnNetwork(cmd)
			}
			if options.Client, err = connectFor(s, options); err != nil {
				return err
			}
			if options.Client != nil {
				defer options.Client.Close()
			}
			options.Progress = cmd.ErrOrStderr()
			return runScenario(cmd, s, options, out)
		},
	}
	if s.Remote {
		cmd.Example += "\n  rouse loadtest " + s.Name + " --target http://203.0.113.1 --slo 'p99<50ms' --json"
	}
	addScenarioFlags(cmd.Flags(), s, &options)
	if s.TakesOwnApp() {
		addOwnAppFlags(cmd, s, &options)
	}
	out.add(cmd.Flags(), s)
	addJSONFlag(cmd)
	return cmd
}

// reportFlags say how a run is judged and written.
type reportFlags struct {
	sloTexts, percentileTexts []string
	pagePath, rawPath         string
	// parse sets these.
	limits      []report.Threshold
	percentiles []float64
}

func (f *reportFlags) add(flags *pflag.FlagSet, s loadtest.Scenario) {
	flags.StringArrayVar(&f.sloTexts, "slo", nil, "a threshold such as 'p99<50ms' or 'errors<0.1%', on any key of the report (repeatable)")
	flags.StringSliceVar(&f.percentileTexts, "percentiles", nil, "more percentiles to show, such as 95,99.99")
	flags.StringVar(&f.pagePath, "html", "", "also write the report to this file, as a page")
	if s.TakesOwnApp() || s.Remote && s.Defaults.Rate != 0 {
		flags.StringVar(&f.rawPath, "raw", "", "also write a line of JSON for each request to this file")
	}
}

func (f *reportFlags) parse() error {
	for _, text := range f.sloTexts {
		limit, err := report.ParseThreshold(text)
		if err != nil {
			return err
		}
		f.limits = append(f.limits, limit)
	}
	for _, text := range f.percentileTexts {
		percentile, err := report.ParsePercentile(text)
		if err != nil {
			return fmt.Errorf("--percentiles: %w", err)
		}
		f.percentiles = append(f.percentiles, percentile)
	}
	return nil
}

// coursesUsage has the help of --courses, by scenario.
var coursesUsage = map[string]string{
	"race":       "what to race in; mesh and h2-mesh, which need root, are others",
	"volumes":    "what to measure",
	"neighbours": "the abusers to run beside the quiet app",
}

// addScenarioFlags adds a flag for each option that the scenario has a default for.
func addScenarioFlags(flags *pflag.FlagSet, s loadtest.Scenario, o *loadtest.Options) {
	number := flagIfSet(flags.IntVar)
	duration := flagIfSet(flags.DurationVar)
	number(&o.Rate, "rate", "requests a second")
	number(&o.Posts, "posts", "the percentage of them that are POSTs")
	number(&o.Connections, "connections", "the most requests in flight")
	number(&o.Rounds, "rounds", "how often each thing is measured")
	number(&o.Apps, "apps", "the number of apps")
	number(&o.Requests, "requests", "the number of requests")
	number(&o.Machines, "machines", "the number of machines")
	number(&o.Hosts, "hosts", "the number of hosts that it starts")
	number(&o.Loss, "loss", "the percentage of packets between nodes that are dropped")
	number(&o.Megabytes, "megabytes", "the size of the large body")
	number(&o.Gigabytes, "gigabytes", "the size of the large volume")
	number(&o.IdleConnections, "idle-connections", "how many connections are held open, to weigh them")
	number(&o.Faults, "faults", "the number of faults")
	number(&o.Seed, "seed", "decides which faults come, where and for how long")
	duration(&o.Budget, "budget", "the longest that the apps' requests may be held")
	duration(&o.Duration, "duration", "how long it, or each of its rounds, lasts")
	duration(&o.Timeout, "timeout", "after how long a request counts as lost")
	duration(&o.Idle, "idle", "the apps' quiet time before sleep")
	duration(&o.Boot, "boot", "how long the app takes to listen")
	duration(&o.RoundTrip, "round-trip", "the simulated distance to the far edge, client or mirror")
	flagIfSet(flags.StringVar)(&o.Strategy, "strategy", "rolling, bluegreen, canary or immediate")
	if o.Courses != nil {
		flags.StringSliceVar(&o.Courses, "courses", o.Courses, coursesUsage[s.Name])
	}
	if o.Kinds != nil {
		flags.StringSliceVar(&o.Kinds, "kinds", o.Kinds, "the kinds of fault")
		flags.StringSliceVar(&o.Features, "features", nil, "what else to use amid the faults: all, or some of "+strings.Join(loadtest.ChaosFeatures(), ", "))
		flags.IntVar(&o.Databases, "databases", 0, "run this many databases on mirrored volumes in place of the apps, and check their commits; it needs root")
		flags.StringVar(&o.OtherRelease, "other-release", "", "another rouse binary, for a cluster of mixed releases")
	}
	if s.Remote {
		flags.StringArrayVar(&o.Targets, "target", nil, "the URL of an edge of your own cluster (repeatable)")
		flags.StringVar(&o.CAFile, "ca-file", os.Getenv("ROUSE_CA_FILE"), "a PEM file with a private authority's certificate, for https:// targets")
	}
	if s.AnyDriver {
		flags.StringVar(&o.Driver, "driver", "", "process, container, firecracker or qemu (default: process, or an image where the target runs those)")
	}
	flags.StringArrayVar(&o.NodeFlags, "node-flag", nil, "a flag for the nodes that it starts, such as --node-flag=--kernel=FILE (repeatable)")
}

func flagIfSet[T int | time.Duration | string](add func(*T, string, T, string)) func(value *T, name, usage string) {
	return func(value *T, name, usage string) {
		if *value != *new(T) {
			add(value, name, *value, usage)
		}
	}
}

// runScenario runs a scenario and prints its report, even if the run did not finish.
func runScenario(cmd *cobra.Command, s loadtest.Scenario, options loadtest.Options, out reportFlags) (err error) {
	var page *os.File
	if out.pagePath != "" { // first, so that no long run is lost to a wrong path
		if page, err = os.OpenFile(out.pagePath, os.O_WRONLY|os.O_CREATE, 0o644); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, page.Close()) }()
	}
	if out.rawPath != "" {
		raw := &rawFile{}
		if raw.file, err = os.OpenFile(out.rawPath, os.O_WRONLY|os.O_CREATE, 0o666); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, raw.file.Close()) }()
		options.Raw = raw
	}
	result, err := s.Run(cmd.Context(), options)
	if err != nil && len(result.Latencies)+len(result.Figures) == 0 {
		return err
	}
	for _, percentile := range out.percentiles {
		result.AddPercentile(percentile)
	}
	limits := out.limits
	for _, key := range s.MustBeZero(limits) {
		if slices.ContainsFunc(result.Figures, func(f report.Figure) bool { return f.Key == key }) {
			never, _ := report.ParseThreshold(key + "=0")
			limits = append(limits, never)
		}
	}
	result.Judge(limits)
	err = errors.Join(err, show(cmd, result, result.WriteText))
	if page != nil {
		err = errors.Join(err, page.Truncate(0), result.WriteHTML(page))
	}
	if missed := result.Missed(); err == nil && len(missed) > 0 {
		return withCode(exitMissed, fmt.Errorf("missed: %s", strings.Join(missed, ", ")))
	}
	return err
}

// rawFile keeps its old content until the first write, so a run that ends before its load costs no earlier output.
type rawFile struct {
	file    *os.File
	emptied bool
}

func (r *rawFile) Write(line []byte) (int, error) {
	if !r.emptied {
		r.emptied = true
		if err := r.file.Truncate(0); err != nil && !errors.Is(err, syscall.EINVAL) { // a pipe has no content
			return 0, err
		}
	}
	return r.file.Write(line)
}

// outlastTerminal lets a load test clean up when its terminal, or the reader of its output, has gone.
func outlastTerminal(cmd *cobra.Command) (stop func()) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if signal.Ignored(syscall.SIGHUP) { // as under nohup
		return func() {}
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
	cmd.SetContext(ctx)
	return stop
}

// errReported stands for a failure that a child process has already printed.
var errReported = errors.New("the failure has been reported")

// runInOwnNetwork runs the command again in a new network namespace.
func runInOwnNetwork(cmd *cobra.Command) error {
	again := exec.Command("/proc/self/exe", os.Args[1:]...)
	again.Stdout = cmd.OutOrStdout()
	again.Stderr = cmd.ErrOrStderr()
	netns.Confine(again)
	netns.ConfineMounts(again)
	if err := again.Start(); err != nil {
		return fmt.Errorf("this needs namespaces of its own, and so root or user namespaces: %w", err)
	}
	// The child gets exactly one signal, from this process, and then cleans up.
	defer context.AfterFunc(cmd.Context(), func() { _ = again.Process.Signal(os.Interrupt) })()
	err := again.Wait()
	if again.ProcessState.ExitCode() <= 0 {
		return err
	}
	return withCode(again.ProcessState.ExitCode(), errReported)
}

func compareCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "compare FILE FILE",
		Short:   "Compare two runs that were saved with --json",
		Example: "  rouse loadtest compare before.json after.json",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			before, beforeErr := report.Read(args[0])
			after, afterErr := report.Read(args[1])
			if err := errors.Join(beforeErr, afterErr); err != nil {
				return err
			}
			comparison, err := report.Compare(before, after)
			if err != nil {
				return err
			}
			warn(cmd, comparison.Warnings)
			return show(cmd, comparison, comparison.WriteText)
		},
	}
	addJSONFlag(cmd)
	return cmd
}
