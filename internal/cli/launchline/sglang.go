package launchline

import (
	"slices"
	"strings"
)

// meaning says how the built-in engine stands to one of SGLang's flags.
type meaning struct {
	// harmless lists the values that ask for what the engine does anyway. A switch has the value "".
	harmless []string
	// otherwise says why another value is refused.
	otherwise string
}

var (
	alwaysOn   = meaning{[]string{""}, "this flag takes no value"}
	oneCard    = meaning{[]string{"1"}, "the built-in engine runs a model on one card; for more, use --engine sglang"}
	oneReplica = meaning{[]string{"1"}, "use --decode for more copies of the model"}
)

// sglangFlags has those of SGLang's flags that serve lacks, but that have a meaning for it.
var sglangFlags = map[string]meaning{
	"--tp":                     oneCard,
	"--tp-size":                oneCard,
	"--tensor-parallel-size":   oneCard,
	"--pp":                     oneCard,
	"--pp-size":                oneCard,
	"--pipeline-parallel-size": oneCard,
	"--ep":                     oneCard,
	"--ep-size":                oneCard,
	"--expert-parallel-size":   oneCard,
	"--dp":                     oneReplica,
	"--dp-size":                oneReplica,
	"--data-parallel-size":     oneReplica,

	"--dtype": {[]string{"auto", "bfloat16"}, "the built-in engine holds weights as bfloat16"},

	"--enable-trace": {nil, "give --otlp-traces-endpoint, which is all that spans need"},

	"--enable-metrics":            alwaysOn,
	"--enable-cache-report":       alwaysOn,
	"--enable-hierarchical-cache": alwaysOn,
	// This only permits a checkpoint's code, and the built-in engine never needs any.
	"--trust-remote-code": alwaysOn,
}

// SGLangKey looks up a key of SGLang's own config file, where a switch is true or false.
// The refusal is empty if the built-in engine does anyway what the key asks for.
func SGLangKey(key, value string) (refusal string, known bool) {
	m, known := sglangFlags["--"+key]
	isSwitch := slices.Contains(m.harmless, "")
	if isSwitch || slices.Contains(m.harmless, strings.ToLower(value)) {
		return "", known
	}
	return m.otherwise, known
}
