package responses

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace-kv/terrace/internal/chat"
)

func TestMemoryIsPrivateBoundedAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMemory()
		has := func(tenant, id string) bool {
			_, ok := m.get(tenant, id)
			return ok
		}
		held := func() int {
			m.mu.Lock()
			defer m.mu.Unlock()
			return m.bytes
		}
		megabyte := chat.Message{Content: strings.Repeat("x", 1<<20)}
		for i := range 600 {
			m.put("a", fmt.Sprint(i), history{messages: []chat.Message{megabyte}})
		}
		if has("a", "0") || !has("a", "599") || has("b", "599") || held() > memoryBytes {
			t.Errorf("it holds %d bytes", held())
		}
		time.Sleep(memoryLife)
		if synctest.Wait(); has("a", "599") || held() != 0 {
			t.Errorf("%d bytes outlived their time", held())
		}
	})
}
