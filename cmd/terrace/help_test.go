package main

import (
	"bytes"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	for _, leaf := range kong.Must(new(cli), options()...).Model.Leaves(true) {
		var out bytes.Buffer
		parser := kong.Must(new(cli), append(options(), kong.Writers(&out, &out), kong.Exit(func(int) {}))...)
		_, _ = parser.Parse(append(strings.Fields(leaf.Path()), "--help")) // which goes on, since it cannot exit
		_, lines, found := strings.Cut(out.String(), "\nExamples:\n")
		if !found {
			t.Errorf("terrace %s has no examples", leaf.Path())
		}
		for line := range strings.Lines(lines) {
			line, _, _ = strings.Cut(line, " #")
			line, _, _ = strings.Cut(line, " >")
			if _, err := kong.Must(new(cli), options()...).Parse(strings.Fields(line)[1:]); err != nil {
				t.Errorf("%s: %v", line, err)
			}
		}
	}
}
