package inspection

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/kvstore/internal/disk"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const idBytes, maxRecordBytes = 16, 4 << 10

var errNoLog = status.Error(codes.FailedPrecondition, "its --request-log is 0")

type logService struct {
	pb.UnimplementedLogServiceServer
	log *disk.Log
}

func (s logService) Append(_ context.Context, req *pb.AppendRequest) (*pb.AppendResponse, error) {
	if s.log == nil {
		return nil, errNoLog
	}
	for i, e := range req.GetEntries() {
		if len(e.Id) != idBytes || max(len(e.Record), len(e.Landmarks), len(e.Marks)) > maxRecordBytes {
			return nil, status.Errorf(codes.InvalidArgument, "entry %d needs an id of %d bytes, and at most %d in each other field", i, idBytes, maxRecordBytes)
		}
	}
	return &pb.AppendResponse{}, s.log.Append(req.GetEntries())
}

func (s logService) Read(req *pb.ReadRequest, stream pb.LogService_ReadServer) error {
	if s.log == nil {
		return errNoLog
	}
	return s.log.Read(req, stream.Send)
}
