package batch

import (
	"context"
	"time"

	"github.com/terrace-kv/terrace/internal/engine/sample"
)

// Caller is the other end of a Generate. An error from any of its functions ends the request.
type Caller struct {
	// Started is called once, when the cached pages are loaded.
	Started func(Hit) error
	// Scores is called with each new run of the prompt's scores, if the job asks for them.
	// They start at its second token, and all come before the reply.
	Scores func([]sample.Score) error
	// Tokens is called with each new run of tokens. The last token of all has a Finish.
	Tokens func([]Token, Delays) error

	// Prefiller is asked for help if at least RemotePrefillMin tokens are not cached.
	// If that is zero, it never is.
	Prefiller        Prefiller
	RemotePrefillMin int
}

// Generate runs a job until its reply ends or ctx does. Without Sampling it is greedy.
func (l *Loop) Generate(ctx context.Context, job Job, caller Caller) error {
	if job.Sampling == nil {
		job.Sampling = &sample.Params{}
	}
	r, err := l.submit(job)
	if err != nil {
		return err
	}
	defer r.close()
	return r.generate(ctx, caller)
}

func (r *request) generate(ctx context.Context, caller Caller) error {
	if err := r.awaitLeader(ctx); err != nil {
		return err
	}
	hit, err := r.gather(ctx, caller)
	if err != nil {
		return err
	}
	hint := r.start()
	var done run
	defer r.traceRun(ctx, &done)
	hit.RetainedTokens = r.sendHint(ctx, hint)
	if err := caller.Started(hit); err != nil {
		return err
	}
	if r.seq.scoring != nil {
		if err := r.relayScores(ctx, caller.Scores); err != nil {
			return err
		}
	}
	for {
		tokens, err := r.nextTokens(ctx)
		if err != nil {
			return err
		}
		if done.tokens == 0 {
			done.prefilled = time.Now()
		}
		done.tokens += len(tokens)
		if err := caller.Tokens(tokens, r.delays()); err != nil {
			return err
		}
		if tokens[len(tokens)-1].Finish != 0 {
			return nil
		}
	}
}

// nextTokens waits for more of the reply.
func (r *request) nextTokens(ctx context.Context) ([]Token, error) {
	reply := r.seq.reply
	var tokens []Token
	err := r.awaitNews(ctx, func() bool {
		tokens = reply.out
		reply.out = nil
		return len(tokens) > 0
	})
	if err == nil && r.matcher != nil {
		err = r.advanceGrammar(&tokens[0])
	}
	return tokens, err
}
