package external

import "time"

// paceSpan is about the longest that requests which were given for the engine's pace hold up a later one.
const paceSpan = time.Second

// pace has the requests that the engine has begun to answer in the last paceSpan. As many more may
// wait in the engine, so their number doubles with each round of answers until the engine falls behind.
type pace struct {
	// answers is oldest first, and tokens is the sum of theirs.
	answers []firstAnswer
	tokens  int
}

type firstAnswer struct {
	at     time.Time
	tokens int
}

// add takes a first answer, to a prompt of so many tokens.
func (p *pace) add(now time.Time, tokens int) {
	p.answers = append(p.answers, firstAnswer{now, tokens})
	p.tokens += tokens
}

// advance forgets the answers that are too old.
func (p *pace) advance(now time.Time) {
	for len(p.answers) > 0 && now.Sub(p.answers[0].at) >= paceSpan {
		p.tokens -= p.answers[0].tokens
		p.answers = p.answers[1:]
	}
}
