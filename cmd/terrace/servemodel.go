package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/terrace-kv/terrace/internal/cli/modellist"
	"github.com/terrace-kv/terrace/internal/cli/serve"
	"github.com/terrace-kv/terrace/internal/cluster/setting"
)

// serveModel is one model of serve, with its nodes. Its flags are the settings of serve's --extra-model.
type serveModel struct {
	Model      modelFlags   `embed:""`
	Serving    servingFlags `embed:""`
	Prefill    *int         `default:"0"`
	Decode     int          `default:"1"`
	Node       nodeFlags    `embed:""`
	Engine     engineName
	EngineArgs []string `sep:"none"`
}

func (m serveModel) Validate() error {
	return errors.Join(setting.Within("prefill", *cmp.Or(m.Prefill, new(1)), 0, 256), setting.Within("decode", m.Decode, 1, 256))
}

// extra returns an --extra-model of the default model m.
func (m serveModel) extra(settings modellist.Settings) (serveModel, error) {
	alone, err := fillModel[serveModel](settings, nil)
	if err != nil {
		return alone, err
	}
	// It inherits the flags that describe the host, and none that describe a model.
	node := m.Node
	node.ContextLength = 0
	node.Engine.KV = dtypeFlag{}
	node.Speculative = speculativeFlags{}
	if m.Engine != "" || alone.Engine != "" || alone.Node.Engine.Where.Device == "cpu" { // an external engine has its cards to itself
		node.Engine.Where.GPU = nil
	}
	if len(alone.Node.Engine.Where.GPU) > 0 { // which counts before the default model's --device cpu
		node.Engine.Where.Device = ""
	}
	if alone.Engine != "" { // which refuses the built-in engine's flags
		node.DeviceCache = nil
		node.MemFractionStatic = serve.DefaultMemFraction
		node.Engine.ChunkedPrefillSize = 0
		node.MaxPrefillTokens = 0
		node.DisableCascadeAttn = false
	}
	return fillModel[serveModel](settings, modellist.FromArguments(arguments(&node)))
}

// config checks that the model's flags suit its engine.
func (m serveModel) config() (serve.Model, error) {
	config := serve.Model{
		Gateway: m.Serving.model(m.Model, m.Engine), Node: m.Node.builtin(m.Model), Decode: m.Decode, Prefill: m.Prefill,
	}
	if m.Engine == "" && len(m.EngineArgs) > 0 {
		return config, fmt.Errorf("unexpected argument %s; arguments after -- need --engine sglang or vllm", m.EngineArgs[0])
	}
	child := m.externalNode()
	if m.Engine != "" {
		config.External = new(child.externalOptions())
	}
	return config, child.checkExternal()
}

// externalNode returns the command that each node would have with SGLang or vLLM.
// The store has no port yet, and serve itself turns --gpu into each node's visible cards.
func (m serveModel) externalNode() *nodeCmd {
	m.Node.Engine.Where.GPU = nil
	return &nodeCmd{
		Model: m.Model, Store: "127.0.0.1:0", ServedModelName: m.Serving.ServedModelName, Node: m.Node,
		External: externalFlags{launchFlags: launchFlags{Engine: m.Engine}}, EngineArgs: m.EngineArgs,
	}
}

// planned returns the model with the plan's choices in place of the automatic ones.
func (m serveModel) planned(plan serve.ModelPlan) serveModel {
	m.Serving.ServedModelName = m.Serving.model(m.Model, m.Engine).Name()
	m.Model.Model = plan.Model
	m.Node.ContextLength = plan.ContextLength
	m.Node.Speculative.SpeculativeDraftModelPath = plan.DraftDir
	return m
}

func (m serveModel) engineArgument() string { return "--engine=" + cmp.Or(string(m.Engine), "builtin") }

// nodeArguments spells out the flags of one of a planned model's nodes.
func (m serveModel) nodeArguments(at serve.Placement, drain stopFlags) []string {
	m.Node.Engine.Where.Device = at.Device
	m.Node.Engine.Where.GPU = at.GPU
	m.Node.DeviceCache = at.DeviceCache
	return append(arguments(&m.Model, &m.Node, &drain), m.engineArgument(), "--served-model-name="+m.Serving.ServedModelName)
}

// asExtraModel spells out a planned model for the gateway.
func (m serveModel) asExtraModel() string {
	return "--extra-model=" + modellist.FromArguments(append(arguments(&m.Model, &m.Serving), m.engineArgument())).String()
}
