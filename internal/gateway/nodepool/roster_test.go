package nodepool

import (
	"errors"
	"net"
	"testing"

	"github.com/terrace-kv/terrace/internal/testutil/testproc"
)

const extraModel = "org/extra"

func TestALoadKeepsOnlyItsOwnModelsRequestsWaiting(t *testing.T) {
	t.Parallel()
	l := listen(t, "127.0.0.1:0")
	loaded := load(t, l, extraModel)
	p := newPool(t, Config{Decode: []string{l.Addr().String()}, Extra: []Model{{Name: extraModel}}})
	awaitLoading(t, p)
	waiting := ask(t, p.Pools()[1])
	if err := <-ask(t, p).result; !errors.Is(err, ErrUnavailable) {
		t.Errorf("the model without a node got %v", err)
	}
	loaded()
	(&fake{model: extraModel}).serve(t, l)
	if err := <-waiting.result; err != nil {
		t.Errorf("the model that was loading got %v", err)
	}
}

func TestAnAddressFollowsTheModelThatAnswersThere(t *testing.T) {
	t.Parallel()
	l := listen(t, "127.0.0.1:0")
	first := (&fake{model: ourModel}).serve(t, l)
	_, port, _ := net.SplitHostPort(l.Addr().String())
	p := newPool(t, Config{Decode: []string{"dns:decode.test:" + port}, Resolver: hosts{"127.0.0.1"}, Extra: []Model{{Name: extraModel}}})
	extra := p.Pools()[1]
	testproc.Eventually(t, "the default model is ready", p.Ready)
	if extra.Ready() || extra.ContextLength() != 0 {
		t.Error("the extra model has the default one's node")
	}

	first.server.Stop()
	second := (&fake{model: extraModel}).serve(t, listen(t, l.Addr().String()))
	testproc.Eventually(t, "the extra model is ready", extra.Ready)
	if err := <-ask(t, extra).result; err != nil || p.Ready() || len(p.Nodes()) > 0 || len(p.Statuses()) != 1 {
		t.Errorf("got %v, with the members %+v", err, p.Statuses())
	}
	if err := <-ask(t, p).result; !errors.Is(err, ErrUnavailable) || second.calls.Load() != 1 {
		t.Errorf("got %v, after %d calls to the extra model's node", err, second.calls.Load())
	}
}
