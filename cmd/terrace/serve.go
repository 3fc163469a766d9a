package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"

	"github.com/alecthomas/kong"

	"github.com/terrace-kv/terrace/internal/cli/exit"
	"github.com/terrace-kv/terrace/internal/cli/serve"
	"github.com/terrace-kv/terrace/internal/cluster/tracing/export"
)

type serveCmd struct {
	Model      modelFlags              `embed:""`
	Host       string                  `default:"127.0.0.1" help:"The address that the API listens on."`
	Port       uint16                  `default:"8000" help:"The API's port, or 0 for any."`
	Open       openFlag                `embed:""`
	Prefill    *int                    `placeholder:"N" help:"Prefill nodes (default: 1, or 0 with --engine or with only one GPU for the model)."`
	Decode     int                     `default:"1" help:"Decode nodes."`
	ExtraModel extraModels[serveModel] `placeholder:"MODEL,KEY=VALUE,…" help:"A further model, with a decode node of its own, which requests choose by name. Its keys are the flags of a model and its nodes, and engine-args. Repeat it for each."`
	Gateway    gatewayFlags            `embed:""`
	Store      storeFlags              `embed:"" group:"Store"`
	Node       nodeFlags               `embed:"" group:"Nodes"`
	Stop       stopFlags               `embed:""`

	Launch     launchFlags `embed:"" group:"SGLang and vLLM"`
	EngineArgs []string    `arg:"" optional:"" help:"After --, the arguments of SGLang or vLLM."`
}

func (c *serveCmd) Validate() error { return c.defaultModel().Validate() }

func (c *serveCmd) defaultModel() serveModel {
	return serveModel{
		Model: c.Model, Serving: c.Gateway.servingFlags, Prefill: c.Prefill, Decode: c.Decode, Node: c.Node,
		Engine: c.Launch.Engine, EngineArgs: c.EngineArgs,
	}
}

func (c *serveCmd) Run(ctx context.Context, level slog.Level, collector export.Endpoint) error {
	flags, models, err := c.models()
	if err != nil {
		return exit.With(exit.Usage, err)
	}
	if c.Launch.PrintEngineCommand {
		return c.printEngineCommand()
	}
	return launchError(serve.Run(ctx, serve.Config{
		Listen: hostFlags{Host: c.Host, Open: c.Open}.config(), Port: c.Port, Gateway: c.Gateway.options(),
		Models: models, RAMCache: c.Store.RAMCache,
		LogLevel: level, ShutdownTimeout: c.Stop.ShutdownTimeout,
		Arguments: func(plan serve.Plan) serve.Arguments { return withCollector(c.childArguments(flags, plan), collector) },
	}))
}

// models returns the flags and the description of each model, the default one first.
func (c *serveCmd) models() ([]serveModel, []serve.Model, error) {
	first := c.defaultModel()
	model, err := first.config()
	if err != nil {
		return nil, nil, err
	}
	flags, models := []serveModel{first}, []serve.Model{model}
	for _, settings := range c.ExtraModel {
		extra, err := first.extra(settings)
		if err != nil {
			return nil, nil, fmt.Errorf("--extra-model: %w", err)
		}
		model, err := extra.config()
		if err != nil {
			return nil, nil, fmt.Errorf("--extra-model: %s: %w (its engine-args stand for the arguments after --)", extra.Model.Model, err)
		}
		flags = append(flags, extra)
		models = append(models, model)
	}
	return flags, models, nil
}

func (c *serveCmd) printEngineCommand() error {
	if len(c.ExtraModel) > 0 {
		return exit.With(exit.Usage, errors.New("--print-engine-command prints one model's, so it does not go with --extra-model"))
	}
	child := c.defaultModel().externalNode()
	child.External.PrintEngineCommand = true
	if err := child.checkExternal(); err != nil {
		return exit.With(exit.Usage, err)
	}
	return child.printEngineCommand()
}

// childArguments returns serve's own flags, with the plan's choices in place of the automatic ones.
func (c serveCmd) childArguments(models []serveModel, plan serve.Plan) serve.Arguments {
	c.Gateway.Security.AllowedHosts = plan.AllowedHosts
	c.Store.RAMCache = &plan.RAMCache
	drain := stopFlags{ShutdownTimeout: plan.DrainTimeout}
	args := serve.Arguments{Store: arguments(&c.Store, &c.Stop), Nodes: make([][][]string, len(models))}
	for i, m := range models {
		m = m.planned(plan.Models[i])
		if i == 0 {
			c.Gateway.servingFlags = m.Serving
			args.Gateway = append(arguments(&m.Model, &c.Gateway, &drain), m.engineArgument())
		} else {
			args.Gateway = append(args.Gateway, m.asExtraModel())
		}
		for _, at := range plan.Models[i].Nodes {
			args.Nodes[i] = append(args.Nodes[i], m.nodeArguments(at, drain))
		}
	}
	return args
}

// withCollector has every child send its spans to a collector, if there is one.
func withCollector(args serve.Arguments, collector export.Endpoint) serve.Arguments {
	if collector == "" {
		return args
	}
	flag := "--otlp-traces-endpoint=" + string(collector)
	args.Store = append(args.Store, flag)
	args.Gateway = append(args.Gateway, flag)
	for _, nodes := range args.Nodes {
		for i := range nodes {
			nodes[i] = append(nodes[i], flag)
		}
	}
	return args
}

// arguments spells out groups of flags, for a child to parse back. It leaves secrets
// out, since a command line is open to every user.
func arguments(groups ...any) []string {
	var args []string
	for _, group := range groups {
		for _, flag := range kong.Must(group, append(options(), kong.NoDefaultHelp())...).Model.Flags {
			if flag.Tag.Has("secret") {
				continue
			}
			add := func(value reflect.Value) { args = append(args, fmt.Sprintf("--%s=%v", flag.Name, value.Interface())) }
			value := reflect.Indirect(flag.Target)
			if value.Kind() == reflect.Slice {
				for _, element := range value.Seq2() {
					add(element)
				}
			} else if value.IsValid() {
				add(value)
			}
		}
	}
	return args
}
