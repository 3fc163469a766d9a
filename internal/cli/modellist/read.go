package modellist

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway"
)

// CheckCount refuses too many extra models, before time goes to parsing the settings of each.
func CheckCount(extra int) error {
	if extra >= gateway.MaxModels {
		return fmt.Errorf("a gateway serves at most %d models, counting the default one", gateway.MaxModels)
	}
	return nil
}

// Read returns the models in text, in a mapping, or in a list of those.
func Read(value any) ([]Settings, error) {
	switch value := value.(type) {
	case string:
		return readText(value)
	case map[string]any:
		s, err := readMapping(value)
		return []Settings{s}, err
	case []any:
		var all []Settings
		for _, item := range value {
			more, err := Read(item)
			if err != nil {
				return nil, err
			}
			all = append(all, more...)
		}
		return all, nil
	}
	return nil, fmt.Errorf("expected a model or its settings, got %.80v", fmt.Sprint(value))
}

func readMapping(mapping map[string]any) (s Settings, err error) {
	for _, key := range slices.Sorted(maps.Keys(mapping)) {
		if err := s.add(plainKey(key), mapping[key]); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// add appends a setting for a value, or one for each item of a list. Text for the engine
// is split at white space, so an argument that has any needs a list.
func (s *Settings) add(key string, value any) error {
	items, isList := value.([]any)
	if text, isText := value.(string); isText && key == engineArgsKey {
		for word := range strings.FieldsSeq(text) {
			items = append(items, word)
		}
	} else if !isList && value != nil {
		items = []any{value}
	}
	for _, item := range items {
		text, err := spell(item)
		if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		*s = append(*s, Setting{key, text})
	}
	return nil
}

// spell writes a value as it would stand on a command line. A mapping becomes JSON.
func spell(value any) (string, error) {
	switch value := value.(type) {
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), nil
	case map[string]any, []any:
		text, err := json.Marshal(value)
		return string(text), err
	}
	return fmt.Sprint(value), nil
}
