package gateway_test

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/terrace-kv/terrace/internal/gateway"
)

func TestCompressedBodiesAreDecodedWithinTheSizeLimit(t *testing.T) {
	const limit = 200 << 10
	s := setup{decode: []*node{{decode: says("a")}}, gateway: gateway.Config{MaxBodyBytes: limit}}.up(t)
	send := func(encoding string, body []byte) answer {
		return s.read(s.open(t.Context(), http.MethodPost, textPath, bytes.NewReader(body), "Content-Encoding", encoding))
	}
	for name, newWriter := range map[string]func(io.Writer) (io.WriteCloser, error){
		"zstd":        func(w io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(w, zstd.WithEncoderConcurrency(1)) },
		"GZIP":        func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil },
		"deflate":     func(w io.Writer) (io.WriteCloser, error) { return zlib.NewWriter(w), nil },
		"deflate raw": func(w io.Writer) (io.WriteCloser, error) { return flate.NewWriter(w, flate.BestSpeed) },
	} {
		encoding := strings.TrimSuffix(name, " raw")
		compressed := func(size int) []byte {
			var buf bytes.Buffer
			w, err := newWriter(&buf)
			if err != nil {
				t.Fatal(err)
			}
			if _, err := fmt.Fprintf(w, "%*s", size, `{"prompt":"x"}`); err != nil || w.Close() != nil {
				t.Fatal("cannot compress")
			}
			return buf.Bytes()
		}
		whole := compressed(limit)
		send(encoding, compressed(0)).expect("choices.0.text", `"a"`)
		send(encoding, whole).expect("choices.0.text", `"a"`)
		send(encoding, compressed(limit+1)).expectError(http.StatusRequestEntityTooLarge, "200 KiB")
		send(encoding, compressed(4*limit)).expectError(http.StatusRequestEntityTooLarge, "200 KiB")
		send(encoding, compressed(limit/2)).expect("choices.0.text", `"a"`)
		send(encoding, whole[:len(whole)/2]).expectError(http.StatusBadRequest, "Content-Encoding")
	}
	send("identity", []byte(`{"prompt":"x"}`)).expect("choices.0.text", `"a"`)
	send("UTF-8", []byte(`{"prompt":"x"}`)).expect("choices.0.text", `"a"`)
	send("br", []byte("x")).expectError(http.StatusUnsupportedMediaType, `not "br"`)
}

func TestVersionIsServed(t *testing.T) {
	s, _ := single(t, says("a"))
	if name, _ := s.get("/version").at("version").(string); name == "" {
		t.Error("there is no version")
	}
}
