package server

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/store/index"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const (
	maxPeers = 1024
	// watchBacklog is how many messages wait for a watcher.
	watchBacklog = 256
)

// desk is the ConnectorService. All that it holds can be lost without harm.
type desk struct {
	pb.UnimplementedConnectorServiceServer

	mu       sync.Mutex
	peers    []string
	watchers map[chan *pb.WatchResponse]*pb.WatchRequest
}

func (d *desk) Introduce(_ context.Context, req *pb.IntroduceRequest) (*pb.IntroduceResponse, error) {
	if n := len(req.GetStores()); n > maxPeers {
		return nil, status.Errorf(codes.InvalidArgument, "%d stores are over the limit of %d", n, maxPeers)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.peers = req.GetStores()
	return &pb.IntroduceResponse{}, nil
}

func (d *desk) Peers(context.Context, *pb.PeersRequest) (*pb.PeersResponse, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &pb.PeersResponse{Stores: d.peers}, nil
}

func (d *desk) Tell(_ context.Context, req *pb.TellRequest) (*pb.TellResponse, error) {
	note := &pb.WatchResponse{Found: req.GetFound(), Stored: req.GetStored()}
	d.announce(func(w *pb.WatchRequest) bool { return w.GetRequest() == req.GetRequest() }, func() *pb.WatchResponse { return note })
	return &pb.TellResponse{}, nil
}

// written reports the pages of a write that the store has now.
func (d *desk) written(pages []index.Page, stored []bool) {
	d.announce((*pb.WatchRequest).GetWrites, func() *pb.WatchResponse {
		message := new(pb.WatchResponse)
		for i, has := range stored {
			if p := pages[i]; has && !p.Window && p.Model.Pool == "" { // an engine writes those of the other pools first
				message.WrittenTokens = append(message.WrittenTokens, (p.Depth+1)*p.Model.PageTokens)
			}
		}
		return message
	})
}

func (d *desk) announce(wants func(*pb.WatchRequest) bool, compose func() *pb.WatchResponse) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var message *pb.WatchResponse
	for inbox, w := range d.watchers {
		if !wants(w) {
			continue
		}
		if message == nil {
			message = compose()
		}
		select {
		case inbox <- message:
		default:
		}
	}
}

func (d *desk) Watch(req *pb.WatchRequest, stream pb.ConnectorService_WatchServer) error {
	inbox := make(chan *pb.WatchResponse, watchBacklog)
	inbox <- &pb.WatchResponse{}
	d.mu.Lock()
	d.watchers[inbox] = req
	d.mu.Unlock()
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.watchers, inbox)
	}()
	for {
		select {
		case <-stream.Context().Done():
			return nil
		case message := <-inbox:
			if err := stream.Send(message); err != nil {
				return err
			}
		}
	}
}
