package gateway

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// This file decodes a compressed body. The output's buffer is the only window, so no
// header can make a decoder take more memory than the request has claimed.

const (
	// likelyRatio sizes the first buffer. A body that needs more is decoded again, into one bufferGrowth times as long.
	likelyRatio = 8
	// decoderBytes covers a decoder's tables and its block.
	decoderBytes = 512 << 10
	// decodingCopies covers a buffer, and the larger one that zstd makes when its last block overruns that.
	decodingCopies = 3
	// zstdBlockBytes is the most that one block decodes to.
	zstdBlockBytes = 128 << 10
)

var errBufferFull = errors.New("the buffer is full")

// A bodyDecoder appends the decoded src to the empty buffer, or returns errBufferFull if its capacity is too small.
type bodyDecoder func(buffer, src []byte) ([]byte, error)

// contentDecoder returns the decoder for the request's Content-Encoding, or nil if the body is plain.
func (x *exchange) contentDecoder() (bodyDecoder, error) {
	switch encoding := strings.ToLower(strings.Join(x.req.Header.Values("Content-Encoding"), ", ")); encoding {
	case "", "identity", "utf-8": // some clients put their character set here
		return nil, nil
	case "zstd":
		return decodeZstd, nil
	case "gzip", "x-gzip":
		return decodeGzip, nil
	case "deflate":
		return decodeDeflate, nil
	default:
		x.w.Header().Set("Accept-Encoding", "zstd, gzip, deflate")
		return nil, infer.Errorf(http.StatusUnsupportedMediaType, "", "Content-Encoding must be one of zstd, gzip and deflate, not %.40q", encoding)
	}
}

// decodeBody returns the decoded body, whose capacity the claim then holds in place of that of src.
func (x *exchange) decodeBody(decode bodyDecoder, src []byte, limit int64) ([]byte, error) {
	for size := max(firstBufferBytes, likelyRatio*int64(len(src))); ; size *= bufferGrowth {
		// One byte more shows that the body is too long.
		size = min(size, limit+1)
		work := decodingCopies*size + decoderBytes
		if err := x.claim.Grow(x.req.Context(), work); err != nil {
			return nil, err
		}
		body, err := decode(make([]byte, 0, size), src)
		full := errors.Is(err, errBufferFull)
		switch {
		case full && size <= limit:
			x.claim.Shrink(work)
		case full || int64(len(body)) > limit:
			return nil, tooLarge(limit)
		case err != nil:
			return nil, infer.Errorf(http.StatusBadRequest, "", "the request body does not match its Content-Encoding: %v", err)
		default:
			x.claim.Shrink(work - int64(cap(body)) + int64(cap(src)))
			return body, nil
		}
	}
}

func decodeZstd(buffer, src []byte) ([]byte, error) {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	body, err := decoder.DecodeAll(src, buffer)
	// A block that overruns the buffer may fail with the same error as a damaged one.
	overran := err != nil && !errors.Is(err, io.ErrUnexpectedEOF) && len(body)+zstdBlockBytes > cap(buffer)
	if overran || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return nil, errBufferFull
	}
	return body, err
}

func decodeGzip(buffer, src []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(src))
	if err != nil {
		return nil, err
	}
	return readInto(buffer, reader)
}

// decodeDeflate also takes a stream without zlib's header, as some clients send it.
func decodeDeflate(buffer, src []byte) ([]byte, error) {
	reader, err := zlib.NewReader(bytes.NewReader(src))
	if err != nil {
		reader = flate.NewReader(bytes.NewReader(src))
	}
	return readInto(buffer, reader)
}

// readInto is not io.ReadFull, whose error is the same for a short body as for a stream that is cut off.
func readInto(buffer []byte, reader io.Reader) ([]byte, error) {
	for len(buffer) < cap(buffer) {
		n, err := reader.Read(buffer[len(buffer):cap(buffer)])
		buffer = buffer[:len(buffer)+n]
		if err == io.EOF {
			return buffer, nil
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, errBufferFull
}
