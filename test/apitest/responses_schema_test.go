package apitest_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

// openResponsesSamples returns response objects, and events of every kind that Open Responses has a name for and the gateway sends.
func openResponsesSamples(t *testing.T) (objects, events []testapi.Answer) {
	s := testapi.Start(t, teststack.Options{})
	plain := withKey(t, s, "none")
	conforming := responsesClient{t, s.URL, "OpenResponses-Version", "latest"}
	s.Say(testapi.Thoughtful)
	for _, fields := range []string{
		`"model": "any"`,
		lsAndCat + `, "top_logprobs": 1, "instructions": "Be brief.", "max_tool_calls": 2, "metadata": {"k": "v"}, "truncation": "auto"`,
		lsAndCat + `, "tool_choice": {"type": "allowed_tools", "tools": [{"type": "function", "name": "ls"}]}, "max_output_tokens": 70`,
		`"tools": [{"type": "web_search"}, {"type": "function", "name": "ls", "strict": true, "description": "Lists.", "parameters": {"type": "object"}}],
			"tool_choice": {"type": "function", "name": "ls"}, "max_output_tokens": 90, "prompt_cache_key": "k", "safety_identifier": "u"`,
		`"text": {"format": {"type": "json_schema", "name": "n", "schema": {"const": 7}}, "verbosity": "low"}, "reasoning": {"effort": "minimal"}`,
		`"text": {"format": {"type": "json_object"}}, "max_output_tokens": 3, "temperature": 0.5, "presence_penalty": 1, "store": false`,
	} {
		objects = append(objects, plain.send(http.MethodPost, "", inputOf(userHi), fields))
		stream := conforming.send(http.MethodPost, "", inputOf(userHi), fields, streaming)
		if !strings.HasSuffix(stream.Body, "data: [DONE]\n\n") {
			t.Errorf("the stream does not end in [DONE]: %.300s", stream.Body)
		}
		events = append(events, stream.Events()...)
	}
	objects = append(objects, plain.send(http.MethodGet, "/"+objects[1].At("id")))
	// A client that asks for a summary needs no header.
	events = append(events, plain.send(http.MethodPost, "", inputOf(userHi), lsAndCat, streaming, `"reasoning": {"effort": "low", "summary": "auto"}`).Events()...)
	_, failed := stalled(t, responsesPath, func(s testapi.Stack) { s.Pool.Close() })
	return objects, append(events, failed.Events()...)
}

// A kind of JSON value is a letter: text, number, boolean, array or object. A ? after it allows null.
const responseFields = "id:t object:t created_at:n completed_at:n? status:t model:t output:a usage:o? error:o? incomplete_details:o? " +
	"instructions:t? previous_response_id:t? truncation:t tools:a tool_choice:to parallel_tool_calls:b max_tool_calls:n? " +
	"text:o reasoning:o? max_output_tokens:n? temperature:n top_p:n presence_penalty:n frequency_penalty:n top_logprobs:n " +
	"store:b background:b service_tier:t metadata:o safety_identifier:t? prompt_cache_key:t?"

// requiredFields has those of each type of event, item and part, beside its type.
var requiredFields = map[string]string{
	"response.created": "response:o", "response.in_progress": "response:o",
	"response.completed": "response:o", "response.incomplete": "response:o", "response.failed": "response:o",

	"response.output_item.added":             "output_index:n item:o",
	"response.output_item.done":              "output_index:n item:o",
	"response.content_part.added":            "item_id:t output_index:n content_index:n part:o",
	"response.content_part.done":             "item_id:t output_index:n content_index:n part:o",
	"response.output_text.delta":             "item_id:t output_index:n content_index:n delta:t logprobs:a",
	"response.output_text.done":              "item_id:t output_index:n content_index:n text:t logprobs:a",
	"response.reasoning.delta":               "item_id:t output_index:n content_index:n delta:t",
	"response.reasoning.done":                "item_id:t output_index:n content_index:n text:t",
	"response.reasoning_summary_part.added":  "item_id:t output_index:n summary_index:n part:o",
	"response.reasoning_summary_part.done":   "item_id:t output_index:n summary_index:n part:o",
	"response.reasoning_summary_text.delta":  "item_id:t output_index:n summary_index:n delta:t",
	"response.reasoning_summary_text.done":   "item_id:t output_index:n summary_index:n text:t",
	"response.function_call_arguments.delta": "item_id:t output_index:n delta:t",
	"response.function_call_arguments.done":  "item_id:t output_index:n arguments:t",

	"message":        "id:t status:t role:t content:a",
	"reasoning":      "id:t summary:a",
	"function_call":  "id:t call_id:t name:t arguments:t status:t",
	"output_text":    "text:t annotations:a logprobs:a",
	"reasoning_text": "text:t",
	"summary_text":   "text:t",
	"function":       "name:t description:t? parameters:o? strict:b?",
}

func expectFields(t *testing.T, object map[string]any, fields string) {
	t.Helper()
	for field := range strings.FieldsSeq(fields) {
		name, kinds, _ := strings.Cut(field, ":")
		value, present := object[name]
		kind := "?"
		switch value.(type) {
		case string:
			kind = "t"
		case float64:
			kind = "n"
		case bool:
			kind = "b"
		case []any:
			kind = "a"
		case map[string]any:
			kind = "o"
		}
		if !present || !strings.Contains(kinds, kind) {
			t.Errorf("%s is missing or of the wrong kind in %.300v", name, object)
		}
	}
}

func TestResponsesAndEventsHaveTheFieldsThatOpenResponsesRequires(t *testing.T) {
	unseen := maps.Clone(requiredFields)
	var check func(value any)
	check = func(value any) {
		if list, ok := value.([]any); ok {
			for _, member := range list {
				check(member)
			}
		}
		object, ok := value.(map[string]any)
		if !ok {
			return
		}
		kind, _ := object["type"].(string)
		fields, known := requiredFields[kind]
		if object["object"] == "response" {
			fields = responseFields
		} else if !known {
			t.Errorf("Open Responses has no type %q", kind)
		}
		if strings.HasPrefix(kind, "response.") {
			fields += " sequence_number:n"
		}
		delete(unseen, kind)
		expectFields(t, object, fields)
		for _, inner := range []string{"response", "output", "tools", "item", "content", "summary", "part"} {
			check(object[inner])
		}
	}
	objects, events := openResponsesSamples(t)
	for _, sample := range slices.Concat(objects, events) {
		var value any
		if err := json.Unmarshal([]byte(sample.Body), &value); err != nil {
			t.Fatal(err)
		}
		check(value)
	}
	if len(unseen) > 0 {
		t.Errorf("no sample has %v", slices.Sorted(maps.Keys(unseen)))
	}
}

func TestResponsesAndEventsValidateAgainstTheOpenResponsesSchema(t *testing.T) {
	path := os.Getenv("TERRACE_TEST_OPEN_RESPONSES")
	if path == "" {
		t.Skip("needs the path of the specification's openapi.json in TERRACE_TEST_OPEN_RESPONSES")
	}
	validate := func(mediaType string, samples []testapi.Answer) {
		schema, err := jsonschema.NewCompiler().Compile(path + "#/paths/~1responses/post/responses/200/content/" + mediaType + "/schema")
		if err != nil {
			t.Fatal(err)
		}
		for _, sample := range samples {
			value, err := jsonschema.UnmarshalJSON(strings.NewReader(sample.Body))
			if err == nil {
				err = schema.Validate(value)
			}
			if err != nil {
				t.Fatalf("%s\n%v", sample.Body, err)
			}
		}
		t.Logf("%d samples are valid", len(samples))
	}
	objects, events := openResponsesSamples(t)
	validate("application~1json", objects)
	validate("text~1event-stream", events)
}
