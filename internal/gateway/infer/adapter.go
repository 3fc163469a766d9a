package infer

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
)

// adapter returns the name of the LoRA adapter that a request asks for, or nothing. As in the
// engines, the model's name may give it: alone as in vLLM, or after a colon as in SGLang.
func (e externalEngine) adapter(req *Request) (string, error) {
	if name, afterColon := e.model.CutAdapter(req.Model); afterColon {
		return name, nil
	}
	if slices.Contains(e.pool.Adapters(), req.Model) {
		return req.Model, nil
	}
	var path string
	if raw := req.Extra["lora_path"]; raw != nil && json.Unmarshal(raw, &path) != nil {
		return "", Invalid("lora_path", "must be the name of one adapter")
	}
	return path, nil
}

// separatedSalt returns a salt that also covers the adapter and SGLang's extra_key. The
// router and the engine's page keys then keep apart the requests that differ in either.
func separatedSalt(req *Request, adapter string) string {
	extraKey := req.Extra["extra_key"]
	if adapter == "" && extraKey == nil {
		return req.CacheSalt
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %s", req.CacheSalt, adapter, extraKey)))
}
