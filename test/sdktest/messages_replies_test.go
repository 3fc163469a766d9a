package sdktest_test

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"

	messagesapi "github.com/terrace-kv/terrace/internal/gateway/api/anthropic"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

// sdkMembers returns the JSON names of a struct's fields, and those of them that the SDK marks as required.
func sdkMembers(t reflect.Type) (all map[string]reflect.Type, required []string) {
	all = map[string]reflect.Type{}
	for f := range t.Fields() {
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" || name == "-" {
			continue
		}
		all[name] = f.Type
		if strings.Contains(f.Tag.Get("api")+options, "required") || f.Tag.Get("default") != "" {
			required = append(required, name)
		}
	}
	return all, required
}

// expectRequiredMembers checks that JSON has all that a type of the SDK requires, at any depth.
func expectRequiredMembers(t *testing.T, kind reflect.Type, data json.RawMessage) {
	t.Helper()
	var items []json.RawMessage
	if kind.Kind() == reflect.Slice && json.Unmarshal(data, &items) == nil {
		for _, item := range items {
			expectRequiredMembers(t, kind.Elem(), item)
		}
	}
	var members map[string]json.RawMessage
	if kind.Kind() != reflect.Struct || json.Unmarshal(data, &members) != nil || members == nil {
		return
	}
	value := reflect.New(kind)
	if variantOf := value.MethodByName("AsAny"); variantOf.IsValid() {
		err := json.Unmarshal(data, value.Interface())
		variant := variantOf.Call(nil)[0]
		if err != nil || variant.IsNil() {
			t.Fatalf("%s is no %s: %v", data, kind, err)
		}
		kind = variant.Elem().Type()
	}
	all, required := sdkMembers(kind)
	for _, name := range required {
		if members[name] == nil {
			t.Errorf("%s lacks %s in %s", kind, name, data)
		}
	}
	for name, inner := range all {
		expectRequiredMembers(t, inner, members[name])
	}
}

func TestMessagesAndTheirEventsHaveEveryRequiredField(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	s.Say(testapi.Thoughtful)
	const (
		thought = `{"role":"assistant","content":[{"type":"thinking","thinking":"Hm."}]},{"role":"user","content":"And?"}`
		request = `"thinking":{"type":"adaptive"},"tools":[{"name":"ls"},{"name":"cat"}],"messages":[{"role":"user","content":"hi"},` + thought + "," + thought + `]`
		edits   = `"context_management":{"edits":[{"type":"clear_thinking_20251015"},{"type":"compact_20260112","trigger":{"type":"input_tokens","value":1}}]}`
	)
	for _, c := range []struct {
		fields                string
		message, event, count any
	}{
		{request, anthropic.Message{}, anthropic.MessageStreamEventUnion{}, anthropic.MessageTokensCount{}},
		{request + `,"context_management":{}`, anthropic.BetaMessage{}, anthropic.BetaRawMessageStreamEventUnion{}, anthropic.BetaMessageTokensCount{}},
		{request + "," + edits, anthropic.BetaMessage{}, anthropic.BetaRawMessageStreamEventUnion{}, anthropic.BetaMessageTokensCount{}},
	} {
		expectRequiredMembers(t, reflect.TypeOf(c.message), []byte(s.Post(messagesPath, c.fields).Body))
		expectRequiredMembers(t, reflect.TypeOf(c.count), []byte(s.Post(messagesPath+"/count_tokens", c.fields).Body))
		for _, event := range s.Post(messagesPath, c.fields, `"stream":true`).Events() {
			expectRequiredMembers(t, reflect.TypeOf(c.event), []byte(event.Body))
		}
	}
}

func TestTheSDKSendsBackASummaryAndHiddenThinking(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	const reply = "<think>\nHm.\n</think>\nDone."
	s.Say(reply)
	client := anthropic.NewClient(option.WithBaseURL(s.URL), option.WithAPIKey("key"), option.WithMaxRetries(0))
	p := anthropic.BetaMessageNewParams{
		Model: "claude-any", MaxTokens: 100,
		Messages: []anthropic.BetaMessageParam{anthropic.NewBetaUserMessage(anthropic.NewBetaTextBlock(strings.Repeat("Long. ", 100)))},
		Thinking: anthropic.BetaThinkingConfigParamUnion{OfAdaptive: &anthropic.BetaThinkingConfigAdaptiveParam{Display: "omitted"}},
	}
	p.ContextManagement.Edits = []anthropic.BetaContextManagementConfigEditUnionParam{
		{OfCompact20260112: &anthropic.BetaCompact20260112EditParam{Trigger: anthropic.BetaInputTokensTriggerParam{Value: 500}}},
	}
	var first anthropic.BetaMessage
	stream := client.Beta.Messages.NewStreaming(t.Context(), p)
	for stream.Next() {
		if err := first.Accumulate(stream.Current()); err != nil {
			t.Fatal(err)
		}
	}
	if stream.Err() != nil || len(first.Content) != 3 || first.Content[0].AsCompaction().Content != "Done." || first.Content[1].Thinking != "" {
		t.Fatalf("got %s, %v", first.RawJSON(), stream.Err())
	}
	before := s.Prompt()
	p.Messages = append(p.Messages, first.ToParam(), anthropic.NewBetaUserMessage(anthropic.NewBetaTextBlock("And?")))
	if _, err := client.Beta.Messages.New(t.Context(), p); err != nil {
		t.Fatal(err)
	}
	testapi.ExpectIn(t, s.Prompt(), before+reply+"<|im_end|>")
}

func TestToolsetsHaveTheSDKsMembersAndArguments(t *testing.T) {
	for _, c := range []struct {
		name          string
		configs, call any
	}{
		{"computer", anthropic.BetaComputerToolsetConfigsParam{}, anthropic.BetaComputerToolUseBlockUnion{}},
		{"browser", anthropic.BetaBrowserToolsetConfigsParam{}, anthropic.BetaBrowserToolUseBlockUnion{}},
	} {
		members, _ := sdkMembers(reflect.TypeOf(c.configs))
		var configs []string
		for name := range members {
			configs = append(configs, `"`+name+`":{"enabled":true}`)
		}
		body := `{"messages":[{"role":"user"}],"tools":[{"type":"` + c.name + `_toolset_20260801","configs":{` + strings.Join(configs, ",") + `}}]}`
		req, _, err := messagesapi.Parse([]byte(body), infer.Caller{Model: new(infer.Model)})
		if err != nil || len(req.Tools.All) != len(members) {
			t.Fatalf("got %+v, %v", req, err)
		}
		for _, tool := range req.Tools.All {
			var schema struct {
				Properties map[string]any
				Required   []string
			}
			call := reflect.New(reflect.TypeOf(c.call))
			named := `{"name":"` + strings.TrimPrefix(tool.Name, c.name+"_") + `"}`
			if json.Unmarshal(tool.Schema, &schema) != nil || json.Unmarshal([]byte(named), call.Interface()) != nil {
				t.Fatalf("cannot read %s", tool.JSON())
			}
			arguments, required := sdkMembers(call.MethodByName("AsAny").Call(nil)[0].Elem().FieldByName("Input").Type())
			slices.Sort(required)
			slices.Sort(schema.Required)
			if !slices.Equal(slices.Sorted(maps.Keys(arguments)), slices.Sorted(maps.Keys(schema.Properties))) || !slices.Equal(required, schema.Required) {
				t.Errorf("%s has %s, but the SDK has %v and requires %v", tool.Name, tool.Schema, arguments, required)
			}
		}
	}
}
