// Command terrace serves language models through prefill nodes, decode nodes
// and a tiered KV cache.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/terrace-kv/terrace/internal/cli/configfile"
	"github.com/terrace-kv/terrace/internal/cli/environment"
	"github.com/terrace-kv/terrace/internal/cli/exit"
	"github.com/terrace-kv/terrace/internal/cli/help"
	"github.com/terrace-kv/terrace/internal/cli/launchline"
	"github.com/terrace-kv/terrace/internal/cli/serve"
	"github.com/terrace-kv/terrace/internal/cli/text"
	"github.com/terrace-kv/terrace/internal/cluster/hangup"
	"github.com/terrace-kv/terrace/internal/cluster/logs"
	"github.com/terrace-kv/terrace/internal/cluster/setting"
	"github.com/terrace-kv/terrace/internal/cluster/tracing/export"
)

const prefixHelp = "A page's id (8 digits or more) or whole key, a request's id, or a file with a request's body."

type cli struct {
	Serve    serveCmd    `cmd:"" help:"Run a store, prefill and decode nodes and a gateway on this host."`
	Store    storeCmd    `cmd:"" help:"Run this host's page store."`
	Prefill  prefillCmd  `cmd:"" help:"Run a prefill node."`
	Decode   decodeCmd   `cmd:"" help:"Run a decode node."`
	Gateway  gatewayCmd  `cmd:"" help:"Run the HTTP API in front of nodes."`
	Cache    cacheCmd    `cmd:"" help:"Inspect and manage the cache."`
	Report   reportCmd   `cmd:"" help:"Report on a period's traffic: hit rates, misses by reason, and latency."`
	Requests requestsCmd `cmd:"" help:"List the last requests, with their ids and miss reasons."`
	Trace    traceCmd    `cmd:"" help:"Write a period's requests as a trace for replay, with opaque ids and no text."`
	Nodes    nodesCmd    `cmd:"" help:"Show the pool's nodes and stores, with their health, load and GPUs."`
	Drain    drainCmd    `cmd:"" help:"Take a node out of service, and wait until it is empty."`
	Bench    struct {
		Matrix benchMatrixCmd `cmd:"" help:"Measure any OpenAI-compatible server by context and concurrency, or on a trace."`
		Engine benchEngineCmd `cmd:"" help:"Measure the engine and the cache beside this machine's limits."`
		Store  benchStoreCmd  `cmd:"" help:"Measure the store beside memcpy, plain TCP and direct I/O."`
		// The GPU bundle runs this one. CONTRIBUTING.md describes it.
		Scorecard benchScorecardCmd `cmd:"" hidden:"" help:"Check the built-in engine, and measure it beside another server's published figures."`
	} `cmd:"" help:"Measure speed."`
	Replay     replayCmd     `cmd:"" help:"Predict the hit rate of a cache size from a trace of requests."`
	Doctor     doctorCmd     `cmd:"" help:"Check the GPU, its libraries and kernels, the disk and the limits."`
	Completion completionCmd `cmd:"" help:"Print what makes a shell complete commands and flags."`

	Config    homePath         `placeholder:"FILE" predictor:"file" help:"A YAML file whose keys are flags' names. Flags and TERRACE_ variables override it."`
	LogLevel  slog.Level       `default:"info" placeholder:"LEVEL" help:"One of debug, info, warn and error."`
	LogFormat string           `enum:"text,json" default:"text" help:"text, or json for one object a line."`
	Collector export.Endpoint  `name:"otlp-traces-endpoint" placeholder:"URL" help:"An OpenTelemetry collector, such as localhost:4317, to which servers send each request's spans."`
	Version   kong.VersionFlag `env:"-" help:"Print the version."`
}

// roles are the commands that serve. Each may have a section in a config file.
var roles = []string{"serve", "store", "prefill", "decode", "gateway"}

func main() {
	environment.Clean()
	args := os.Args[1:]
	if len(args) == 0 {
		args = []string{"--help"}
	}
	c := new(cli)
	settings := append(options(), onlyCommand(args[0]))
	parser := kong.Must(c, settings...)
	help.CompleteAndExit(parser)

	command, file, err := parse(parser, args, settings)
	role := roleOf(args)
	if err != nil {
		// The parser has set no flag, but whoever asked for JSON gets this error in it too.
		logs.Setup(file.Peek("log-format"), slog.LevelInfo, role)
		file.LogUnused()
		exitOn(parser, role, exit.With(exit.Usage, file.Locate(err)))
	}
	name := command.Selected().Path()
	nodeNames := map[string]string{"prefill": c.Prefill.Name, "decode": c.Decode.Name}
	logs.Setup(c.LogFormat, c.LogLevel, cmp.Or(nodeNames[name], name))
	file.LogUnused()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	switch {
	case role == "":
		hangup.Release()
	case !slices.Contains(args, "--inherit"): // serve stops its children itself, in order
		hangup.OnTerminalClose(func() {
			slog.Info("stopping, since the terminal has closed")
			stop()
		})
	}
	command.BindTo(ctx, (*context.Context)(nil))
	flushSpans := func(time.Duration) {}
	if role != "" && role != "serve" { // serve itself has no part in a request
		flushSpans = export.Start(c.Collector, export.Process{Role: role, Name: nodeNames[name], Version: version()})
	}
	err = command.Run(c.LogLevel, c.Collector)
	flushSpans(export.FlushTime)
	exitOn(parser, role, file.Locate(err))
}

// parse reads the command line, the variables and the config file. The parser was built with settings.
// The file is never nil, and with an error it has what could be read.
func parse(parser *kong.Kong, args []string, settings []kong.Option) (*kong.Context, *configfile.File, error) {
	withRoles := func() *kong.Kong { return kong.Must(new(cli), append(options(), onlyCommand(args[0], roles...))...) }
	file, err := configfile.Open(args, roles, withRoles)
	if err != nil {
		return nil, file, err
	}
	withFile := kong.Resolvers(file.Resolver())
	if err := withFile.Apply(parser); err != nil {
		return nil, file, err
	}
	newParser := func() *kong.Kong { return kong.Must(new(cli), append(slices.Clip(settings), withFile)...) }
	args, err = launchline.Adapt(file.WithEngineArgs(args), file.Peek("engine"), newParser)
	if err != nil {
		return nil, file, err
	}
	command, err := parser.Parse(args)
	if err != nil {
		return nil, file, err
	}
	return command, file, environment.RefuseEmptyCredentials(command)
}

// roleOf returns the role that a command line runs, or "". Before the command there can
// only be flags that take one value, or those that end the program.
func roleOf(args []string) string {
	for len(args) > 1 && strings.HasPrefix(args[0], "--") {
		if !strings.Contains(args[0], "=") {
			args = args[1:]
		}
		args = args[1:]
	}
	if len(args) > 0 && slices.Contains(roles, args[0]) {
		return args[0]
	}
	return ""
}

// onlyCommand leaves out the other commands but those in also, if word names one.
// Building them all is most of a start's time.
func onlyCommand(word string, also ...string) kong.Option {
	var others []string
	found := false
	for field := range reflect.TypeFor[cli]().Fields() {
		if _, isCommand := field.Tag.Lookup("cmd"); !isCommand {
			continue
		}
		name := strings.ToLower(field.Name)
		if name == word {
			found = true
		} else if !slices.Contains(also, name) {
			others = append(others, field.Name)
		}
	}
	if !found {
		return kong.IgnoreFields()
	}
	return kong.IgnoreFields(`^cli\.(` + strings.Join(others, "|") + `)$`)
}

// exitOn ends the process if there is an error. A command that is no role tells a person, whatever the log's format.
func exitOn(parser *kong.Kong, role string, err error) {
	if err == nil {
		return
	}
	if role != "" && logs.Format() == logs.JSON {
		logs.Exit(err, exit.Code(err))
	} else {
		parser.Errorf("%s", text.Lines(err.Error()))
	}
	os.Exit(exit.Code(err))
}

func version() string {
	info, _ := debug.ReadBuildInfo()
	return info.Main.Version
}

func options() []kong.Option {
	cache, _ := os.UserCacheDir() // without a home, the folder is relative
	return []kong.Option{
		kong.Name("terrace"), kong.DefaultEnvars(setting.EnvPrefix),
		kong.Description("Terrace serves language models to coding agents, and computes each prefix once."),
		kong.Help(help.Print), kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Vars{
			"prefix": prefixHelp, "data_dir": filepath.Join(cache, "terrace"), "version": "terrace " + version(),
			"mem_fraction": fmt.Sprint(serve.DefaultMemFraction),
		},
	}
}

type completionCmd struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (c *completionCmd) Run() error { return help.PrintCompletion(c.Shell) }
