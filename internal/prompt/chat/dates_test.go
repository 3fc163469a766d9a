package chat

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestARunningConversationKeepsItsDate(t *testing.T) {
	tok := family("smollm3")
	template := must(compile(sources{plain: source("dated")}, tok, Options{}))
	other := append([]Message{{Role: "user", Content: "Another"}}, agentTurns[4:8]...)
	for _, step := range []struct {
		what     string
		hours    time.Duration // after 23:00 on 9 March
		scope    string
		messages []Message
		day      string
	}{
		{"its first turn", 0, "a", agentTurns[:4], "09"},
		{"its second, after midnight", 2, "a", agentTurns[:8], "09"},
		{"the same without a reminder", 2, "a", slices.Delete(slices.Clone(agentTurns[:8]), 3, 4), "09"},
		{"another tenant's copy", 2, "b", agentTurns[:8], "10"},
		{"a conversation that began elsewhere", 2, "a", other, "10"},
		{"a new one that opens alike", 2, "a", agentTurns[:4], "10"},
		{"its second again", 3, "a", agentTurns[:8], "09"},
		{"its third", 23, "a", agentTurns, "09"},
		{"its third again, days later", 49, "a", agentTurns, "12"},
	} {
		template.dates.now = func() time.Time { return fixtureDate.Add(step.hours * time.Hour) }
		text := tok.Spell(must(template.Prompt(t.Context(), Request{Messages: step.messages, Tenant: step.scope}, "")).IDs)
		if !strings.Contains(text, "It is "+step.day+" March 2026.") {
			t.Errorf("%s should be on day %s: %.50q", step.what, step.day, text)
		}
	}
}

func TestATenantCannotWipeAnothersDates(t *testing.T) {
	d := newDates()
	of := func(r Request) time.Time { return d.of(r, places(r)) }
	began := of(Request{Tenant: "a", Messages: agentTurns[:4]})
	d.now = func() time.Time { return began.Add(time.Hour) }
	for i := range datedRequests {
		of(Request{Tenant: "b", Salt: strconv.Itoa(i)})
	}
	if got := of(Request{Tenant: "a", Messages: agentTurns[:8]}); !got.Equal(began) {
		t.Errorf("it began at %v, and goes on at %v", began, got)
	}
}
