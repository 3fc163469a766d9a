package node

import (
	"context"
	"encoding/hex"
	"time"

	"github.com/terrace-kv/terrace/internal/node/batch"
	"github.com/terrace-kv/terrace/kvstore/catalog"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// service is the NodeService of the built-in engine.
type service struct {
	Base
	role, name string
	life       uint64
	started    time.Time
	loop       *batch.Loop
}

// AddLoop adds the services of a node that runs the built-in engine.
func (s *Server) AddLoop(role Role, name string, loop *batch.Loop) {
	// This waits a moment for first contact, or the store would be described as down.
	_, _ = loop.Config().Store.Lookup(context.Background(), nil)
	node := &service{Base: s.Base(), role: role.Name, name: name, life: s.Base().NewLife(), started: time.Now(), loop: loop}
	pb.RegisterNodeServiceServer(s, node)
	pb.RegisterInspectServiceServer(s, node.catalog())
	role.Register(s, loop)
}

func (s *service) Describe(_ context.Context, req *pb.DescribeRequest) (*pb.DescribeResponse, error) {
	config := s.loop.Config()
	root := config.Namespace.Root()
	var known uint64
	if req.GetLife() == s.life {
		known = req.GetServedCount()
	}
	epoch, _ := config.Store.Attached()
	model := catalog.ModelProto(config.Model())
	model.PageBytes = uint64(config.Layout.PageBytes(0))
	if len(config.Layout.Groups) > 1 {
		model.WindowPageBytes = uint64(config.Layout.PageBytes(1))
	}
	return &pb.DescribeResponse{
		Role: s.role, Life: s.life, StoreEpoch: epoch, Draining: s.Draining(), Load: s.loop.Load(known),
		Name: s.name, Fingerprint: hex.EncodeToString(root[:]),
		ContextLength: uint32(config.Context), VocabSize: uint32(config.Vocab),
		Device: s.tier(), StartedUnixMillis: s.started.UnixMilli(), Model: model,
		KvDtype: config.Layout.DType(), Kernels: config.Namespace.Kernels, Gpu: s.cardName(), ServedModelName: config.ServedName,
	}, nil
}
