package infer

import "fmt"

// Omitted stands in a tool's result for something that the model cannot take, so
// that the conversation can go on.
func Omitted(kind string) string {
	return fmt.Sprintf("[%.40s omitted: this model reads only text]", kind)
}

// TextOnly is the error for such input anywhere else.
func TextOnly(param, kind string) error {
	return Invalid(param, "has type %.40q, but this model takes only text", kind)
}
