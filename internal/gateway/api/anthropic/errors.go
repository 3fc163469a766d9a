package anthropic

import (
	"fmt"
	"net/http"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

var errorTypes = map[int]string{
	http.StatusUnauthorized: "authentication_error", http.StatusForbidden: "permission_error", http.StatusNotFound: "not_found_error",
	http.StatusRequestEntityTooLarge: "request_too_large", http.StatusTooManyRequests: "rate_limit_error",
	http.StatusInternalServerError: "api_error", http.StatusServiceUnavailable: "overloaded_error",
}

// ErrorBody returns an error in Anthropic's shape.
func ErrorBody(e *infer.Error) any {
	detail := object{"type": "invalid_request_error", "message": e.Message}
	if kind, ok := errorTypes[e.Status]; ok {
		detail["type"] = kind
	}
	// Claude Code compacts its conversation on exactly these words.
	if o := e.Overflow; o != nil {
		detail["message"] = fmt.Sprintf("prompt is too long: %d tokens > %d maximum", o.Tokens, o.Context-1)
	}
	return object{"type": "error", "error": detail}
}
