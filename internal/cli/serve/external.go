package serve

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/terrace-kv/terrace/internal/cluster/setting"
)

// DefaultMemFraction is the default of --mem-fraction-static.
const DefaultMemFraction = 0.9

const visibleCardsVariable = "CUDA_VISIBLE_DEVICES"

// connectorVariables are the connector's settings that no flag stands for. Children
// inherit none of Terrace's variables, so the nodes are given these.
var connectorVariables = []string{setting.EnvPrefix + "_TENANT", setting.EnvPrefix + "_IGNORE_SALTS"}

// modelNameVariable is another, which only the default model's nodes get.
const modelNameVariable = setting.EnvPrefix + "_MODEL_NAME"

// planExternal divides a model's cards between its nodes, which run SGLang or vLLM. It reads
// nothing of the model, which the built-in engine may not know.
func (c Config) planExternal(index int) (ModelPlan, error) {
	m := c.Models[index]
	if err := m.checkExternal(); err != nil {
		return ModelPlan{}, err
	}
	nodes := m.Decode + *cmp.Or(m.Prefill, new(0))
	devices := m.Node.Devices
	switch {
	case len(devices.GPU) > 0 || devices.Device == "cpu":
	case len(c.Models) > 1:
		return ModelPlan{}, errors.New("its engine would take every card; give this model its own, as in gpu=0,1, or device=cpu")
	case nodes > 1:
		return ModelPlan{}, fmt.Errorf("%d engines would take the same cards; list the cards to divide between them, as in --gpu 0,1, or give --device cpu", nodes)
	}
	shares, err := divideCards(devices.GPU, nodes)
	if err != nil {
		return ModelPlan{}, err
	}
	launch := m.External.Launch
	plan := ModelPlan{Model: launch.Model, ContextLength: launch.ContextLength}
	for i := range nodes {
		env := passedOn(connectorVariables...)
		if index == 0 {
			env = append(env, passedOn(modelNameVariable)...)
		}
		if shares != nil {
			env = append(env, visibleCardsVariable+"="+shares[i])
		}
		plan.Nodes = append(plan.Nodes, Placement{Device: "auto", Env: env})
	}
	return plan, nil
}

// checkExternal finds what a node would refuse or ignore, before any engine starts to load.
func (m Model) checkExternal() error {
	if m.Node.MemFraction != DefaultMemFraction {
		return errors.New("--mem-fraction-static is the built-in engine's; give the engine its own after --")
	}
	_, err := m.External.Command()
	return err
}

// passedOn returns the entries of this process's environment that have these names.
func passedOn(names ...string) []string {
	var env []string
	for _, name := range names {
		if value := os.Getenv(name); value != "" {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// divideCards returns each node's CUDA_VISIBLE_DEVICES, which is an equal run of the cards,
// or nil if there are none. The cards are numbered as this process's own variable leaves them.
func divideCards(cards []int, nodes int) ([]string, error) {
	if len(cards) == 0 {
		return nil, nil
	}
	if len(cards)%nodes != 0 {
		return nil, fmt.Errorf("--gpu must list the same number of cards for each of %d nodes, and it lists %d in all", nodes, len(cards))
	}
	list, limited := os.LookupEnv(visibleCardsVariable)
	visible := strings.Fields(strings.ReplaceAll(list, ",", " "))
	var names []string
	for _, card := range cards {
		switch {
		case card < 0:
			return nil, fmt.Errorf("--gpu counts cards from 0, so there is no card %d", card)
		case !limited:
			names = append(names, strconv.Itoa(card))
		case card < len(visible):
			names = append(names, visible[card])
		default:
			return nil, fmt.Errorf("--gpu names card %d, but %s=%s leaves only %d", card, visibleCardsVariable, list, len(visible))
		}
	}
	var shares []string
	for share := range slices.Chunk(names, len(names)/nodes) {
		shares = append(shares, strings.Join(share, ","))
	}
	return shares, nil
}
