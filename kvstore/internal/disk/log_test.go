package disk_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/testutil/testdisk"
	"github.com/terrace-kv/terrace/kvstore/internal/disk"
	"github.com/terrace-kv/terrace/kvstore/internal/seal"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

func TestTheLogOutlivesAPowerCutAndAFullDisk(t *testing.T) {
	open := func(files *testdisk.Disk) *disk.Log {
		folders, err := disk.Lock(files, seal.Secret{}, "/data")
		if err != nil {
			t.Fatal(err)
		}
		log := folders.Log(10)
		t.Cleanup(func() { _ = log.Close() })
		return log
	}
	add := func(log *disk.Log, id byte) error {
		landmarks, _ := proto.Marshal(&pb.Landmarks{PageTokens: uint32(id)})
		return log.Append([]*pb.LogEntry{{Id: []byte{id}, Record: []byte{id}, Landmarks: landmarks}})
	}
	expect := func(log *disk.Log, want string) {
		t.Helper()
		var got string
		if err := log.Read(&pb.ReadRequest{WithLandmarks: true}, func(r *pb.ReadResponse) error {
			for _, e := range r.Entries {
				var landmarks pb.Landmarks
				if err := proto.Unmarshal(e.Landmarks, &landmarks); err != nil {
					return err
				}
				got += string(e.Record) + string(rune(landmarks.PageTokens))
			}
			return nil
		}); err != nil || got != want {
			t.Errorf("got %q, %v, want %q", got, err, want)
		}
	}
	files := testdisk.New(t, "/data")
	log := open(files)
	expect(log, "")
	if errors.Join(add(log, 'b'), add(log, 'a')) != nil {
		t.Fatal("cannot append")
	}
	files = files.Crash(0, 1)
	files.Free.Store(20 << 20) // which is enough for the pages' records
	log = open(files)
	if !errors.Is(add(log, 'c'), disk.ErrFull) {
		t.Error("it wrote to a full disk")
	}
	expect(log, "aabb")
	files.Free.Store(1 << 30)
	if add(log, 'd') != nil {
		t.Error("it did not go on")
	}
	expect(log, "aabbdd")
}

func TestASecretHidesMarksOnTheDisk(t *testing.T) {
	marks := []byte("sixteen bytes of marks, and some")
	for secret, wantPlain := range map[string]bool{"": true, "a secret of the operator": false} {
		dir := t.TempDir()
		folders, err := disk.Lock(disk.OS, seal.NewSecret([]byte(secret)), dir)
		if err != nil {
			t.Fatal(err)
		}
		log := folders.Log(10)
		var read []byte
		err = errors.Join(
			log.Append([]*pb.LogEntry{{Id: []byte{1}, Record: []byte{1}, Marks: marks}}),
			log.Read(&pb.ReadRequest{WithMarks: true}, func(r *pb.ReadResponse) error {
				read = r.Entries[0].Marks
				return nil
			}),
			log.Close(),
		)
		folders.Unlock()
		if err != nil || !bytes.Equal(read, marks) {
			t.Errorf("got %q, %v", read, err)
		}
		paths, _ := filepath.Glob(filepath.Join(dir, "requests", "*"))
		plain := slices.ContainsFunc(paths, func(path string) bool {
			text, _ := os.ReadFile(path)
			return bytes.Contains(text, marks[:16])
		})
		if plain != wantPlain {
			t.Errorf("with the secret %q, that the marks are plain is %v", secret, plain)
		}
	}
}
