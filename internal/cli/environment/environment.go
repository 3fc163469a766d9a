// Package environment prepares the variables that stand in for flags, and checks the credentials among them.
package environment

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/terrace-kv/terrace/internal/cluster/setting"
)

// hubVariable matches the variables that say how to reach Hugging Face.
var hubVariable = regexp.MustCompile(`^(HF_|HUGGING_?FACE_|TRANSFORMERS_OFFLINE$)`)

// Any one flag of a list keeps strangers out. The lists are for a gateway's client routes,
// for its management routes, and for a store or a node.
var (
	clientCredentials = []string{"api-key", "api-key-file"}
	adminCredentials  = []string{"admin-api-key", "admin-api-key-file", "api-key", "api-key-file"}
	memberCredentials = []string{"cluster-token", "cluster-ca"}
)

// IsCredential reports whether a flag is one of those that keep strangers out.
func IsCredential(flag string) bool {
	return slices.Contains(adminCredentials, flag) || slices.Contains(memberCredentials, flag)
}

// Clean rewrites the variables that this process and its children read. An empty
// one counts as unset, but an empty credential stays for RefuseEmptyCredentials to find.
func Clean() {
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		flag, ours := strings.CutPrefix(name, setting.EnvPrefix+"_")
		if !ours && !hubVariable.MatchString(name) {
			continue
		}
		flag = strings.ToLower(strings.ReplaceAll(flag, "_", "-"))
		value = setting.Clean(value)
		// Neither call fails for a name that the environment has.
		if value == "" && !IsCredential(flag) || setting.IsLink(name, value) {
			_ = os.Unsetenv(name)
		} else {
			_ = os.Setenv(name, value)
		}
	}
}

// RefuseEmptyCredentials stops a server that would be open because the credential that it was
// given is empty, as when a secret is missing or a shell variable is misspelt.
func RefuseEmptyCredentials(command *kong.Context) error {
	flags := map[string]*kong.Flag{}
	for _, flag := range command.Flags() {
		flags[flag.Name] = flag
	}
	isOn := func(name string) bool { return flags[name] != nil && flags[name].Target.Bool() }
	if flags["allow-unauthenticated"] == nil || isOn("allow-unauthenticated") || isOn("inherit") {
		return nil
	}
	groups := [][]string{memberCredentials}
	if flags["api-key"] != nil {
		groups = [][]string{clientCredentials, adminCredentials}
	}
	hasValue := func(name string) bool {
		return flags[name] != nil && strings.TrimSpace(reflect.Indirect(flags[name].Target).String()) != ""
	}
	for _, group := range groups {
		given := slices.IndexFunc(group, func(name string) bool { return flags[name] != nil && flags[name].Set })
		if given >= 0 && !slices.ContainsFunc(group, hasValue) {
			flag := flags[group[given]]
			return fmt.Errorf("--%s or %s is set but empty, which would let anyone in; give it a value, or leave it out", flag.Name, flag.Envs[0])
		}
	}
	return nil
}
