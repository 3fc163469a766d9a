package server

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/catalog"
	"github.com/terrace-kv/terrace/kvstore/internal/index"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
	"github.com/terrace-kv/terrace/transfer/wire"
)

const maxHintDays = 30

func (s *service) Keep(_ context.Context, req *pb.KeepRequest) (*pb.KeepResponse, error) {
	full, err := catalog.HashKeys(req.GetKeys())
	if err != nil {
		return nil, err
	}
	window, err := catalog.HashKeys(req.GetWindowKeys())
	if err != nil {
		return nil, err
	}
	terms, err := hintTerms(req, len(full), len(window))
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	var kept []bool
	s.server.tiers.update(func(x *index.Index) { kept = x.Keep(full, window, terms, time.Now().UnixNano()) })
	return &pb.KeepResponse{Kept: kept}, nil
}

// hintTerms checks a request that has so many full keys and window keys.
func hintTerms(req *pb.KeepRequest, full, window int) (kvstore.HintTerms, error) {
	terms := kvstore.HintTerms{
		Tenant:          req.GetTenant(),
		WindowPages:     int(req.GetWindowPages()),
		Coming:          req.GetComing(),
		PageBytes:       int64(req.GetPageBytes()),
		WindowPageBytes: int64(req.GetWindowPageBytes()),
	}
	switch {
	case len(terms.Tenant) > wire.MaxTenantBytes:
		return terms, fmt.Errorf("the tenant's name is over %d bytes long", wire.MaxTenantBytes)
	case window > 0 && (window != full || terms.WindowPages == 0):
		return terms, fmt.Errorf("got %d keys, %d window keys and a window of %d pages", full, window, terms.WindowPages)
	case len(terms.Coming) > 0 && len(terms.Coming) != full+window:
		return terms, fmt.Errorf("got %d keys but %d entries of coming", full+window, len(terms.Coming))
	case max(req.GetPageBytes(), req.GetWindowPageBytes()) > wire.MaxPageBytes:
		return terms, fmt.Errorf("a page has at most %d bytes", wire.MaxPageBytes)
	case len(req.GetPrefixes()) > kvstore.MaxHintedPrefixes:
		return terms, fmt.Errorf("%d prefixes are over the limit of %d", len(req.GetPrefixes()), kvstore.MaxHintedPrefixes)
	}
	for _, p := range req.GetPrefixes() {
		if int(p.GetPages()) > full {
			return terms, fmt.Errorf("a prefix has %d pages, but there are %d keys", p.GetPages(), full)
		}
		if p.GetMilliseconds() == 0 || p.GetMilliseconds() > maxHintDays*uint64(24*time.Hour/time.Millisecond) {
			return terms, fmt.Errorf("a hint lasts from a millisecond to %d days", maxHintDays)
		}
		terms.Prefixes = append(terms.Prefixes, kvstore.HintedPrefix{Pages: int(p.GetPages()), For: time.Duration(p.GetMilliseconds()) * time.Millisecond})
	}
	return terms, nil
}
