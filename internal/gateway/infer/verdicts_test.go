package infer

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

func TestATenantsToolsAreCompiledOnce(t *testing.T) {
	const plain, beyondGrammars = `{"type":"object","properties":{"a":{"type":"string"}}}`, `{"properties":{"a":{"$ref":"#/nowhere"}}}`
	tools := func(change func(*Tools)) Tools {
		all := Tools{All: []Tool{
			{Name: "a", Schema: []byte(plain), StrictIfPossible: true},
			{Name: "b", Schema: []byte(beyondGrammars), StrictIfPossible: true},
			{Name: "c", Input: &Format{Syntax: OneOf, Choices: []string{"x", "yz"}}},
		}}
		change(&all)
		return all
	}
	same := tools(func(*Tools) {})
	// With this context, only what needs no compiler succeeds.
	ended, end := context.WithCancel(t.Context())
	end()
	for _, ctx := range []context.Context{t.Context(), ended} {
		settled, err := same.settleStrict(ctx, "alice", parse.SpacedJSON)
		if err != nil || !settled.All[0].Strict || settled.All[1].Strict || same.All[0].Strict {
			t.Fatalf("got %+v, %v", settled, err)
		}
		if err := checkStrict(ctx, &Request{Tenant: "alice", Tools: same}); err != nil {
			t.Fatal(err)
		}
	}

	_, otherTenant := same.settleStrict(ended, "bob", parse.SpacedJSON)
	_, otherNotation := same.settleStrict(ended, "alice", parse.ParameterTags)
	otherFormat := checkStrict(ended, &Request{Tenant: "alice", Tools: same, Format: &Format{Schema: []byte(plain), Strict: true}})
	misses := []error{otherTenant, otherNotation, otherFormat}
	for _, change := range []func(*Tools){
		func(t *Tools) { t.All[0].Schema = []byte(beyondGrammars) },
		func(t *Tools) { t.All[0].Name = "b" },
		func(t *Tools) { t.All[0].StrictIfPossible = false },
		func(t *Tools) { t.All[1].Strict = true },
		func(t *Tools) { t.All[2].Input.Choices = []string{"xy", "z"} },
		func(t *Tools) { t.All[2].Input.Syntax = Regex },
		func(t *Tools) { t.Only = []string{"a"} },
		func(t *Tools) { slices.Reverse(t.All) },
	} {
		_, err := tools(change).settleStrict(ended, "alice", parse.SpacedJSON)
		misses = append(misses, err)
	}
	for i, err := range misses {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("change %d got %v", i, err)
		}
	}
}
