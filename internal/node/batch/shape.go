package batch

import (
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/kvstore/retention"
)

// pageShape returns the sizes by which a sequence's checkpoints are chosen.
func pageShape(layout *engine.Layout) retention.Shape {
	shape := retention.Shape{PageBytes: int64(layout.PageBytes(fullGroup)), WindowPages: windowPages(layout)}
	if len(layout.Groups) > windowGroup {
		shape.WindowPageBytes = int64(layout.PageBytes(windowGroup))
	}
	return shape
}
