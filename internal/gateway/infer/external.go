package infer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// externalEngine is the Engine for nodes that run SGLang or vLLM. Those render, tokenise
// and parse for themselves, so the gateway has no tokenizer or template.
type externalEngine struct {
	model *Model
	pool  *nodepool.Pool
}

func unsupportedExternally(param string) error {
	return Invalid(param, "is not supported with --engine sglang or vllm")
}

func (externalEngine) Tokenizer(param string) (*tokenizer.Tokenizer, error) {
	return nil, unsupportedExternally(param)
}

// reportIsFinal waits for the end of the first choice, since the engine may correct
// its count of cached tokens until then.
func (externalEngine) reportIsFinal(event Event) bool {
	return event.Choice == 0 && event.Finish != NotFinished
}

func (e externalEngine) tokens(ctx context.Context, req *Request) ([]int32, error) {
	if err := admission.From(ctx).Grow(ctx, engineBytes(req)); err != nil {
		return nil, err
	}
	fields, err := e.promptFields(req)
	if err != nil {
		return nil, err
	}
	if len(req.Prompt.Tokens) > 0 {
		return req.Prompt.Tokens, nil
	}
	prompt, err := enginePrompt(req, fields, 0)
	if err != nil {
		return nil, err
	}
	return e.pool.Tokenize(ctx, prompt.GetEngine())
}

// prepare leaves the check of the context length to the node, which can count the tokens.
func (e externalEngine) prepare(ctx context.Context, g *generation, contextLength int) (choiceRunner, error) {
	req := g.req
	claim := admission.From(ctx)
	compileBytes := grammarBytes(req)
	if err := claim.Grow(ctx, engineBytes(req)+compileBytes); err != nil {
		return nil, err
	}
	defer claim.Shrink(compileBytes)

	fields, err := e.promptFields(req)
	if err != nil {
		return nil, err
	}
	if err := checkStrict(ctx, req); err != nil {
		return nil, err
	}
	g.work = nodepool.Request{
		Route:     routingTokens(fields),
		MaxTokens: cmp.Or(req.Params.MaxTokens, req.Params.FallbackMaxTokens),
	}
	if req.Params.NoReply { // for which an engine generates one token
		g.work.MaxTokens = 1
	}
	maps.Copy(fields, replyFields(req))
	if req.Tools.Barred && fields["tools"] != nil && e.pool.Engine() == vllmName {
		fields["tool_choice"] = "none"
	}
	if err := addExtras(fields, replyExtras, req, e.pool.Engine()); err != nil {
		return nil, err
	}
	if err := addLimits(fields, req, e.pool.Engine()); err != nil {
		return nil, err
	}
	// Unless SGLang has a parser, its stream leaves out the logprobs of tokens that end inside a character.
	// But only a stream can be stopped at a thinking budget.
	needsStream := string(req.Extra["stream"]) == "true" || req.Params.ThinkingBudget != nil
	if e.pool.Engine() == "sglang" && fields["top_logprobs"] != nil && !needsStream {
		fields["stream"] = false
	}
	adapter, err := e.adapter(req)
	if err != nil {
		return nil, err
	}
	if adapter != "" {
		fields["lora_path"] = adapter
	}
	req.CacheSalt = separatedSalt(req, adapter)
	return &externalRequest{generation: g, fields: fields, contextLength: contextLength}, nil
}

// externalRequest is a generation on an external engine.
type externalRequest struct {
	*generation
	// fields is the body that the engine is sent, apart from each choice's seed.
	fields        map[string]any
	contextLength int
}

// attempt says what one try of a choice leaves out of the request.
type attempt struct {
	// unformatted leaves out the format, and narrowed the tools that may not be called.
	unformatted, narrowed bool
	// spent, unless it is zero, leaves out the thinking, which was stopped after so many tokens.
	spent int
}

// workFor returns the pool's request for one try of a choice.
func (g *externalRequest) workFor(choice int, try attempt) (nodepool.Request, error) {
	fields := maps.Clone(g.fields)
	if seed := g.req.Params.Seed; seed != nil {
		fields["seed"] = int64(*seed + uint64(choice))
	}
	if try.unformatted {
		for _, name := range formatFields {
			delete(fields, name)
		}
	}
	if try.narrowed {
		narrowTools(fields, g.req.Tools)
	}
	work := g.work
	if try.spent > 0 {
		turnThinkingOff(fields)
		work.MaxTokens = max(work.MaxTokens-try.spent, 0)
		fields["min_tokens"] = max(g.req.Params.MinTokens-try.spent, 0)
	}
	var err error
	work.Prompt, err = enginePrompt(g.req, fields, len(work.Route))
	return work, err
}

func (g *externalRequest) runChoice(ctx context.Context, choice int, onToken func()) error {
	r := externalReply{req: g.req}
	guard := newEngineGuard(g.req)
	timeTokens := g.tokenTimer()
	var replyErr error
	// discarded is the origin of a try that was thrown away.
	var discarded *nodepool.Origin
	send := func(origin *nodepool.Origin, token *pb.Token) bool {
		event := r.next(token)
		more := r.addedUsage(token.GetPiece())
		event.ContextFull = event.Finish == Length && g.filledContext(more.Prompt, r.completionTokens)
		if g.req.Params.NoReply {
			if event.Finish == NotFinished {
				return true
			}
			event = Event{Finish: Length}
			more = Usage{Prompt: more.Prompt}
		}
		event.Choice = choice
		replyErr = guard.check(&event)
		if replyErr != nil {
			return false
		}
		timeTokens(more.Completion)
		if more.Drafts.Steps > 0 {
			g.metrics.countDrafts(more.Drafts)
		}
		sent := g.emit(ctx, afterDiscarded(origin, discarded), event, more)
		onToken()
		return sent
	}

	var err error
	var narrowed bool
	switch {
	case g.req.mayCallBesideFormat():
		narrowed = g.limitsCalls()
		discarded, err = g.tryCalls(ctx, choice, attempt{unformatted: true, narrowed: narrowed}, send)
	case g.limitsCalls():
		narrowed = true
		discarded, err = g.tryAllTools(ctx, choice, send)
	default:
		err = g.sendAll(ctx, choice, attempt{}, send)
	}
	if err == nil && discarded != nil {
		err = g.sendAll(ctx, choice, attempt{narrowed: narrowed}, send)
	}
	return cmp.Or(g.clientError(err), replyErr)
}

// sender takes a reply's pieces, and returns false to end it.
type sender = func(*nodepool.Origin, *pb.Token) bool

// generate makes one request to the engine.
func (g *externalRequest) generate(ctx context.Context, choice int, try attempt, send sender) error {
	work, err := g.workFor(choice, try)
	if err != nil {
		return err
	}
	return g.pool.Generate(ctx, work, send)
}

// sendAll generates a last try. A model may still call a tool that only its history has, and such a call is dropped.
func (g *externalRequest) sendAll(ctx context.Context, choice int, try attempt, send sender) error {
	calls := callFilter{tools: g.req.Tools}
	return g.generateInBudget(ctx, choice, try, func(origin *nodepool.Origin, token *pb.Token) bool {
		calls.filter(token)
		return send(origin, token)
	})
}

// clientError words an engine's refusal of a long prompt as the APIs do.
func (g *externalRequest) clientError(err error) error {
	if long, ok := errors.AsType[*nodepool.TooLongError](err); ok {
		refusal := AsError(tooLong(g.req.Prompt, "", long.Tokens, long.Context))
		if g.req.Prompt.DropOldest {
			refusal.Message += "; truncation is not supported with --engine sglang or vllm"
		}
		return refusal
	}
	return err
}

// externalReply turns an external engine's pieces for one choice into events.
type externalReply struct {
	req *Request
	// called says that a tool call has begun.
	called bool
	// complete says that the only call allowed has ended. SGLang may send more, which are dropped.
	complete bool
	// The engine's running totals, as of its last piece.
	completionTokens, reasoningTokens int
	// characters counts those of the tokens whose logprobs have come.
	characters int
}

func (r *externalReply) logprobs(token *pb.SpelledToken) *Logprobs {
	out := &Logprobs{Candidate: Candidate{Bytes: token.GetText(), Logprob: token.GetLogprob()}, Offset: r.characters}
	for _, other := range token.GetTop() {
		out.Top = append(out.Top, Candidate{Bytes: other.GetText(), Logprob: other.GetLogprob()})
	}
	r.characters += utf8.RuneCount(token.GetText())
	return out
}

func (r *externalReply) next(token *pb.Token) (event Event) {
	piece := token.GetPiece()
	for _, spelled := range piece.GetLogprobs() {
		event.Logprobs = append(event.Logprobs, r.logprobs(spelled))
	}
	for _, part := range piece.GetParts() {
		kind := parse.Kind(part.GetKind() - pb.PartKind_PART_KIND_TEXT)
		if kind == parse.Call {
			r.called = true
		}
		known := kind >= parse.Text && kind <= parse.CallEnd
		// No API could send the middle of a call without its start.
		orphan := kind > parse.Call && !r.called
		if known && !orphan && !r.complete {
			event.Parts = append(event.Parts, parse.Part{Kind: kind, Text: part.GetText()})
		}
		if kind == parse.CallEnd && r.req.Tools.Single {
			r.complete = true
		}
	}
	switch finish := token.GetFinish(); {
	case finish == pb.FinishReason_FINISH_REASON_UNSPECIFIED:
	case r.complete:
		event.Finish = ToolCalls
	case finish == pb.FinishReason_FINISH_REASON_LENGTH:
		event.Finish = Length
	case slices.Contains(r.req.Params.Stop, piece.GetStop()): // an engine has stops of its own
		event.Finish = StopString
		event.Stop = piece.GetStop()
	case r.called:
		event.Finish = ToolCalls
	default:
		event.Finish = StopToken
	}
	return event
}

// addedUsage returns the prompt's length, and the tokens generated since the last piece.
func (r *externalReply) addedUsage(piece *pb.Piece) Usage {
	completion := max(int(piece.GetCompletionTokens()), r.completionTokens, 1)
	reasoning := int(piece.GetReasoningTokens())
	more := Usage{
		Prompt:     int(piece.GetPromptTokens()),
		Completion: completion - r.completionTokens,
		Reasoning:  reasoning - r.reasoningTokens,
		Drafts:     Drafts{int(piece.GetDraftSteps()), int(piece.GetDraftedTokens()), int(piece.GetAcceptedTokens())},
	}
	r.completionTokens = completion
	r.reasoningTokens = reasoning
	return more
}
