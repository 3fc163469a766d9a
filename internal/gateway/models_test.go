package gateway_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/jsonshape"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// twoModels has org/tiny, whose node says "tiny", and /models/small, whose node says "small".
func twoModels() (s setup, tiny, small *node) {
	tiny = &node{model: "org/tiny", decode: says("tiny")}
	small = &node{model: "/models/small", decode: says("small"), context: 300}
	extra := gateway.ModelConfig{Name: small.model, Override: `{"temperature": 0.25}`}
	return setup{decode: []*node{tiny, small}, extra: []extraModel{{ModelConfig: extra, aliases: []string{"fast", "org/tiny:fast", "claude-*haiku*"}}}}, tiny, small
}

func TestARequestsNameChoosesItsModel(t *testing.T) {
	setup, _, _ := twoModels()
	s := setup.up(t)
	for want, names := range map[string][]string{
		"tiny": {`"model":"org/tiny"`, `"model":"gpt-5"`, `"model":""`, `"model":null`, `"user":"fast"`, `"model":"org/tiny:lora"`, `"model":"haiku"`, `"metadata":{"model":"fast"}`},
		"small": {
			`"model":"/models/small"`, `"model":"/models/small/"`, `"model":" FAST "`, `"model":"claude-3-5-Haiku-20241022"`,
			`"model":"fast:latest"`, `"model":"org/tiny:fast"`, `"model":"org/tiny:fast:lora"`, `"model":"org/tiny","Model":"fast"`,
		},
	} {
		for _, name := range names {
			if got := s.post(textPath, "\ufeff{"+name+`,"prompt":"x"}`).at("choices.0.text"); got != want {
				t.Errorf("%s reached %v", name, got)
			}
		}
	}
}

func TestAnAdaptersNameChoosesItsEnginesModel(t *testing.T) {
	// The engine's reply is the adapter that it was asked for.
	namesAdapter := func(c *call) error {
		var body struct {
			Adapter string `json:"lora_path"`
		}
		err := json.Unmarshal(c.GetPrompt().GetEngine().GetBody(), &body)
		c.started(new(pb.Started))
		parts := []*pb.Part{{Kind: pb.PartKind_PART_KIND_TEXT, Text: "adapter " + body.Adapter}}
		c.token(&pb.Token{Piece: &pb.Piece{Parts: parts}, Finish: pb.FinishReason_FINISH_REASON_STOP})
		return err
	}
	setup, _, _ := twoModels()
	large := &node{model: "org/large", engine: "vllm", adapters: []string{"sql", "fast", "claude-haiku-tuned"}, decode: namesAdapter}
	stranger := &node{model: "org/other", engine: "vllm", adapters: []string{"poems"}}
	setup.decode = append(setup.decode, large, stranger)
	setup.extra = append(setup.extra, extraModel{ModelConfig: gateway.ModelConfig{Name: large.model}, aliases: []string{"big"}, engine: large.engine})
	s := setup.up(t)
	for name, want := range map[string]string{
		"sql": "adapter sql", "BIG:sql": "adapter sql", "big:fast": "adapter fast", "big": "adapter ",
		"claude-haiku-tuned": "adapter claude-haiku-tuned", // before another model's pattern
		"fast":               "small",                      // and after its alias
		"poems":              "tiny",                       // an unpaired node's adapters do not count
	} {
		body := fmt.Sprintf(`{"model":%q,"max_tokens":9,%s}`, name, hello)
		s.post(chatPath, body).expect("choices.0.message.content", fmt.Sprintf("%q", want))
		s.post("/v1/messages", body).expect("content.0.text", fmt.Sprintf("%q", want))
	}
	s.post("/v1/responses", `{"model":"sql","input":"x"}`).expect("output.0.content.0.text", `"adapter sql"`)
}

func TestEveryRouteServesTheModelThatItsBodyNames(t *testing.T) {
	setup, _, small := twoModels()
	stranger := &node{model: "org/other"}
	setup.decode = append(setup.decode, stranger)
	s := setup.up(t)
	const fast = `{"model":"fast",`
	s.post(chatPath, fast+hello+`}`).expect("model", `"/models/small"`).expect("choices.0.message.content", `"small"`)
	if got := (<-small.starts).GetSampling().GetTemperature(); got != 0.25 {
		t.Errorf("the temperature is %v", got)
	}
	s.post("/v1/messages", fast+hello+`}`).expect("model", `"fast"`).expect("content.0.text", `"small"`)
	s.post("/tokenize", fast+`"prompt":"x"}`).expect("max_model_len", "300")
	s.post("/v1/responses/compact", fast+`"input":"x"}`).expect("terrace.decode_node", `"decode-1"`)
	long := `"prompt":"` + strings.Repeat("x", 400) + `"}`
	s.post(textPath, fast+long).expectError(http.StatusBadRequest, "300")
	s.post(textPath, `{`+long).expect("choices.0.text", `"tiny"`)

	stored := s.post("/v1/responses", fast+`"input":"x"}`).at("id").(string)
	s.get("/v1/responses/"+stored).expect("model", `"/models/small"`)
	s.post("/v1/responses", `{"model":"org/tiny","input":"y","previous_response_id":"`+stored+`"}`).expect("output.0.content.0.text", `"tiny"`)
	unnamed := `{"input":"y","previous_response_id":"` + stored + `"}`
	s.post("/v1/responses", unnamed).expect("model", `"/models/small"`).expect("output.0.content.0.text", `"small"`)
	s.post("/v1/cache/explain", fmt.Sprintf(`{"bodies":[%q,%q]}`, unnamed, `{`+long)).expectError(http.StatusBadRequest, "the first goes to the model /models/small")
	s.post("/v1/responses", `{"input":"y","previous_response_id":"resp_0"}`).expectError(http.StatusBadRequest, "not found")

	s.get("/v1/models").expect("data.0.id", `"org/tiny"`).expect("data.0.max_model_len", "512").expect("data.1.aliases.0", `"fast"`).expect("data.2", `"absent"`)
	for _, id := range []string{"fast", "%2Fmodels%2Fsmall", "/models/small", "claude-haiku"} {
		s.get("/v1/models/"+id).expect("id", `"/models/small"`).expect("max_model_len", "300")
	}
	s.get("/v1/models/unknown").expect("id", `"org/tiny"`)
	s.get("/v1/nodes").expect("nodes.1.state", `"ready"`).expect("nodes.2.state", `"unpaired"`)
	s.await("/v1/nodes", "none of the gateway's models")
	s.post("/v1/cache/explain", fmt.Sprintf(`{"bodies":[%q,%q]}`, fast+long, `{`+long)).expectError(http.StatusBadRequest, "the second to org/tiny")
	for _, series := range []string{
		`model_requests_total{model="/models/small",status="400"} 1`, `model_ready_nodes{model="org/tiny",role="decode"} 1`,
		`completion_tokens_total{model="org/tiny"} 10`, `members{role="decode",state="ready"} 2`,
	} {
		s.await("/metrics", "terrace_gateway_"+series+"\n")
	}
}

func TestAModelThatIsDownHoldsUpNoOther(t *testing.T) {
	setup, _, small := twoModels()
	setup.gateway.MemoryBytes = 1 << 20
	s := setup.up(t)
	small.health.Shutdown()
	s.await("/health", `"models":[{"name":"org/tiny","ready":true},{"name":"/models/small","ready":false}]`)
	for path, want := range map[string]int{"/health": 503, "/ready": 200, "/ready?model=org/tiny": 200, "/ready?model=fast": 503} {
		if got := s.get(path).status; got != want {
			t.Errorf("%s is %d", path, got)
		}
	}

	// Its requests wait, until they hold its share of the memory.
	body := `{"model":"fast","max_tokens":2,"prompt":"` + strings.Repeat("x", 250) + `"}`
	ctx, leave := context.WithCancel(t.Context())
	var refusal atomic.Int32
	var clients sync.WaitGroup
	sent := 0
	for refusal.Load() == 0 {
		clients.Go(func() {
			req, _ := http.NewRequestWithContext(ctx, http.MethodPost, s.url+textPath, strings.NewReader(body))
			if resp, err := http.DefaultClient.Do(req); err == nil {
				_ = resp.Body.Close()
				refusal.Store(int32(resp.StatusCode))
			}
		})
		sent++
		waiting := fmt.Sprintf("requests_in_flight{model=\"/models/small\"} %d\n", sent)
		testproc.Eventually(t, "the request waits or is refused", func() bool {
			return refusal.Load() != 0 || strings.Contains(s.get("/metrics").body, waiting)
		})
	}
	held := testproc.Metrics(s.get("/metrics").body)["terrace_gateway_request_memory_bytes"]
	if refusal.Load() != http.StatusServiceUnavailable || sent < 3 || held > 1<<19 {
		t.Errorf("request %d got %d, while the others held %v bytes", sent, refusal.Load(), held)
	}
	s.post(textPath, `{"max_tokens":4,"prompt":"x"}`).expect("choices.0.text", `"tiny"`)
	leave()
	clients.Wait()
	s.await("/metrics", idle)
}

func TestNamesThatWouldChooseTwoModelsAreRefused(t *testing.T) {
	for want, models := range map[string][]*gateway.Model{
		`two models are named "A"`:    {{Name: "a"}, {Name: "A"}},
		`two models are named "./m/"`: {{Name: "m"}, {Name: "./m/"}},
		`"b" would choose both`:       {{Name: "a", Aliases: []string{"B"}}, {Name: "b"}},
		`"*x" would choose both`:      {{Name: "a", Aliases: []string{"*x"}}, {Name: "b", Aliases: []string{"*x"}}},
		"must have 1 to":              {{Name: "a", Aliases: []string{""}}},
		"at most 32 models":           make([]*gateway.Model, gateway.MaxModels+1),
	} {
		if err := gateway.CheckNames(models); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTheModelIsFoundAsTheParserFindsIt(t *testing.T) {
	keys := []string{`"model"`, `"MODEL"`, `"mod\u0065l"`, `"\u004d\u004f\u0044\u0045\u004c"`, `"mo_del"`, `"models"`, `"a\\"`, `"\"model"`, `""`}
	values := []string{
		`"a"`, `"b\n\u00e9"`, `""`, `null`, `"model"`, `"x\\"`, `"\",\"model\":\"c"`, `12`, `[1, 2,"model",{"model":"d"}]`, `{"e":1,"model":"f"}`, `[]`,
	}
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	found := 0
	for range 3000 {
		var members []string
		for range random.IntN(5) {
			members = append(members, pick("", " ", "\r\n")+pick(keys...)+pick(":", " : ")+pick(values...))
		}
		body := []byte(pick("", "\ufeff") + "{" + strings.Join(members, ",") + "}")
		got := jsonshape.StringField(body, "model")
		jsonshape.StringField(body[:random.IntN(len(body))], "model") // a cut body must not make it panic
		var parsed struct {
			Model string `json:"model"`
		}
		if jsonin.Decode(body, &parsed) == nil && got != parsed.Model {
			t.Fatalf("%s: found %q, and the parser %q", body, got, parsed.Model)
		}
		if got != "" {
			found++
		}
	}
	if found < 500 {
		t.Errorf("only %d bodies had a model", found)
	}
}
