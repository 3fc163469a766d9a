package sdktest_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

// This file checks that every field of an SDK's request is done, harmless to ignore, or refused by name.
//
// A field's path joins JSON names with dots, and passes through arrays. A variant of a union has
// its Go name without "Of", as in messages.User.content.String. In a table's key, * stands for
// one name and ** for any number of them. Of the keys that match, the longest without stars wins.
//
// A sample is JSON members, which are laid over the table's smallest request. It marks what the
// field adds as <<with>>, or changes as <<with||without>>. A sample with no mark is all the field's.

type verdict int

const (
	isDone verdict = iota
	isHarmless
	isRefused
)

// field is a table's entry.
type field struct {
	verdict verdict
	sample  string
	// note is why a field is harmless, or the words by which its refusal names it.
	note string
	// reply is what the model says to the sample, if not "ok".
	reply string
}

// done is a field whose sample is served, and changes the parsed request or the response.
// The fields inside it need entries of their own.
func done(sample string) field { return field{verdict: isDone, sample: sample} }

// harmless is a field that cannot change the result, with all that is inside it. A sample of it must be served.
func harmless(reason string, sample ...string) field {
	return field{verdict: isHarmless, note: reason, sample: strings.Join(sample, ",")}
}

// refused is a field whose sample gets a 400 that has name in its message. That covers all that is inside it.
func refused(name, sample string) field { return field{verdict: isRefused, note: name, sample: sample} }

// saying sets the model's reply to the sample.
func (f field) saying(reply string) field {
	f.reply = reply
	return f
}

// fieldTable has the verdicts on the fields of one route.
type fieldTable struct {
	route string
	// smallest is the members of a request that is served.
	smallest string
	parse    func(body []byte, caller infer.Caller) (*infer.Request, error)
	options  teststack.Options
	fields   map[string]field
}

// parser adapts an API's parser, whose encoder the checks do not need.
func parser[E any](parse func([]byte, infer.Caller) (*infer.Request, E, error)) func([]byte, infer.Caller) (*infer.Request, error) {
	return func(body []byte, caller infer.Caller) (*infer.Request, error) {
		req, _, err := parse(body, caller)
		return req, err
	}
}

// check compares the table with an SDK's request type, and tries its samples. The SDKs set stream
// themselves, so name such fields in more.
func (table fieldTable) check(t *testing.T, request reflect.Type, more ...string) {
	table.checkPaths(t, append(fieldPaths(request, "", nil), more...))
	table.checkSamples(t)
}

// fieldPaths lists the fields and variants inside a type, each before those inside it. outer has the types around it.
func fieldPaths(t reflect.Type, prefix string, outer []reflect.Type) (paths []string) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	// Package param has the wrapper of optional numbers and strings.
	if t.Kind() != reflect.Struct || strings.HasSuffix(t.PkgPath(), "/param") || slices.Contains(outer, t) {
		return nil
	}
	outer = append(slices.Clip(outer), t)
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		// A constant only tells the variants of a union apart.
		isConstant := strings.HasSuffix(f.Type.PkgPath(), "/constant") && name != ""
		if !f.IsExported() || name == "-" || isConstant {
			continue
		}
		if f.Anonymous && name == "" {
			paths = append(paths, fieldPaths(f.Type, prefix, outer)...)
			continue
		}
		path := prefix + cmp.Or(name, strings.TrimPrefix(f.Name, "Of"))
		paths = append(paths, path)
		paths = append(paths, fieldPaths(f.Type, path+".", outer)...)
	}
	return paths
}

// checkPaths fails for a path without a verdict, and for a verdict without a path.
func (table fieldTable) checkPaths(t *testing.T, paths []string) {
	t.Helper()
	toPattern := strings.NewReplacer("**.", `(.+\.)?`, "**", `.+`, "*", `[^.]+`, ".", `\.`)
	keys := slices.Sorted(maps.Keys(table.fields))
	slices.SortStableFunc(keys, func(a, b string) int {
		return len(strings.ReplaceAll(b, "*", "")) - len(strings.ReplaceAll(a, "*", ""))
	})
	patterns := make([]*regexp.Regexp, len(keys))
	for i, key := range keys {
		patterns[i] = regexp.MustCompile("^" + toPattern.Replace(key) + "$")
	}

	used := map[string]bool{}
	var missing []string
	// covered is the last path whose verdict holds for all that is inside it.
	covered := ""
	for _, path := range paths {
		if strings.HasPrefix(path, covered+".") {
			continue
		}
		i := slices.IndexFunc(patterns, func(pattern *regexp.Regexp) bool { return pattern.MatchString(path) })
		if i < 0 {
			missing = append(missing, path)
			continue
		}
		used[keys[i]] = true
		if table.fields[keys[i]].verdict != isDone {
			covered = path
		}
	}
	if missing != nil {
		t.Errorf("these fields are not listed as done, harmless or refused:\n%s", strings.Join(missing, "\n"))
	}
	for _, key := range keys {
		if !used[key] {
			t.Errorf("the entry %s is stale: no field needs it", key)
		}
	}
}

var (
	sampleMark = regexp.MustCompile(`(?s)<<(.*?)(?:\|\|(.*?))?>>`)
	// varying matches the members of a response that differ between two equal requests.
	varying = regexp.MustCompile(`"(id|\w+_id|created|\w+_at|signature|encrypted_content|\w*(cache|input)\w*_tokens)":("[^"]*"|\d+)|"terrace":\{"cached":\{.*?\}.*?\}`)
)

// members lays a sample over the smallest request.
func (table fieldTable) members(t *testing.T, sample string) string {
	t.Helper()
	var merged map[string]json.RawMessage
	for _, layer := range []string{table.smallest, sample} {
		if err := json.Unmarshal([]byte("{"+layer+"}"), &merged); err != nil {
			t.Fatalf("%v in %s", err, layer)
		}
	}
	body, _ := json.Marshal(merged)
	return string(body[1 : len(body)-1])
}

// checkSamples holds each verdict to what a server does with its sample.
func (table fieldTable) checkSamples(t *testing.T) {
	s := testapi.Start(t, table.options)
	model, err := gateway.LoadModel(gateway.ModelConfig{Dir: t.TempDir(), Name: "org/tiny", Vocab: 300, Dummy: true, Chat: table.options.Chat})
	if err != nil {
		t.Fatal(err)
	}
	caller := infer.Caller{Model: model, Engine: infer.NewService(model, s.Pool, nil).Engine}
	parsed := func(members string) string {
		req, err := table.parse([]byte("{"+members+"}"), caller)
		text, _ := json.Marshal(req)
		return fmt.Sprint(string(text), err)
	}
	response := func(members string) string { return varying.ReplaceAllString(s.Post(table.route, members).Body, "") }

	for _, key := range slices.Sorted(maps.Keys(table.fields)) {
		f := table.fields[key]
		if f.verdict != isDone && f.note == "" {
			t.Errorf("%s needs a reason or a name", key)
		}
		if f.verdict == isHarmless && f.sample == "" {
			continue
		}
		with := table.members(t, sampleMark.ReplaceAllString(f.sample, "$1"))
		without := table.smallest
		if sampleMark.MatchString(f.sample) {
			without = table.members(t, sampleMark.ReplaceAllString(f.sample, "$2"))
		}
		s.Say(cmp.Or(f.reply, "ok"))
		answer := s.Post(table.route, with)
		switch {
		case f.verdict == isRefused:
			if answer.Status != http.StatusBadRequest || !strings.Contains(answer.At("error.message"), f.note) {
				t.Errorf("%s is not refused as %q: %d %.500s", key, f.note, answer.Status, answer.Body)
			}
		case answer.Status != http.StatusOK:
			t.Errorf("%s is not served: %d %.500s", key, answer.Status, answer.Body)
		case f.verdict == isDone && parsed(with) == parsed(table.members(t, without)):
			before := response(without)
			if again := response(without); again != before {
				t.Errorf("%s cannot be judged, since equal requests get\n%s\nand\n%s", key, before, again)
			} else if response(with) == before {
				t.Errorf("%s is listed as done, but changes neither the parsed request nor the response", key)
			}
		}
	}
}
