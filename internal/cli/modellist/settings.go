// Package modellist reads the value of --extra-model: models, each with settings that have
// the names of flags. It comes as text from a command line or a variable, and as mappings from a config file.
package modellist

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
)

const (
	modelKey = "model"
	// engineArgsKey stands for the arguments after --.
	engineArgsKey = "engine-args"
)

// Setting is a flag's name, without its dashes, and one value.
type Setting struct{ Key, Value string }

// Settings describe one model. A flag that takes a list may be among them several times.
type Settings []Setting

// FromArguments returns the settings for arguments of the form --key=value. It leaves out empty values.
func FromArguments(args []string) Settings {
	var s Settings
	for _, arg := range args {
		key, value, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
		if value != "" {
			s = append(s, Setting{key, value})
		}
	}
	return s
}

// String returns text that Read takes back.
func (s Settings) String() string {
	items := make([]string, len(s))
	for i, setting := range s {
		value := strconv.Quote(setting.Value)
		if setting.Key == engineArgsKey { // whose text would be split at its spaces
			list, _ := json.Marshal([]string{setting.Value})
			value = string(list)
		}
		items[i] = setting.Key + "=" + value
	}
	return strings.Join(items, ",")
}

// Fill parses the settings into a struct of flags, as kong would a command line. The inherited
// settings count for each flag that s does not set. No variable stands in for a flag here.
func (s Settings) Fill(flags any, inherited Settings, vars kong.Vars) error {
	parser, err := kong.New(flags, kong.NoDefaultHelp(), vars)
	if err != nil {
		return err
	}
	args, err := s.arguments(parser.Model.Flags, inherited)
	if err == nil {
		_, err = parser.Parse(args)
	}
	if at := slices.IndexFunc(s, func(setting Setting) bool { return setting.Key == modelKey }); err != nil && at >= 0 {
		return fmt.Errorf("%.200s: %w", s[at].Value, err)
	}
	return err
}

func (s Settings) arguments(flags []*kong.Flag, inherited Settings) (args []string, err error) {
	given := map[string]bool{}
	for _, setting := range s {
		at := slices.IndexFunc(flags, func(f *kong.Flag) bool { return f.Name == setting.Key || slices.Contains(f.Aliases, setting.Key) })
		if at < 0 {
			return nil, unknown(setting.Key, flags)
		}
		flag := flags[at]
		if given[flag.Name] && !flag.IsSlice() {
			return nil, fmt.Errorf("%s takes one value, and %.80q is a second; a further model needs an --extra-model of its own", flag.Name, setting.Value)
		}
		if flag.Name == modelKey && strings.TrimSpace(setting.Value) == "" {
			continue
		}
		given[flag.Name] = true
		args = append(args, "--"+flag.Name+"="+setting.Value)
	}
	if !given[modelKey] {
		return nil, errors.New("each needs a model, as in org/name,served-model-name=small")
	}
	for _, setting := range inherited {
		if !given[setting.Key] {
			args = append(args, "--"+setting.Key+"="+setting.Value)
		}
	}
	return args, nil
}

func unknown(key string, flags []*kong.Flag) error {
	names := make([]string, len(flags))
	for i, flag := range flags {
		names[i] = flag.Name
	}
	return fmt.Errorf("%.80q is no setting of a single model; those are %s", key, strings.Join(names, ", "))
}

// plainKey takes a key as people write it: in any case, with underscores, or with a flag's dashes.
func plainKey(key string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(strings.TrimSpace(key), "--")), "_", "-")
}
