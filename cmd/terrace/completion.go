package main

import (
	"fmt"

	"github.com/alecthomas/kong"
	"github.com/posener/complete"
	"github.com/willabides/kongplete"
)

// completeAndExit does nothing unless a shell has called for completions, through COMP_LINE.
func completeAndExit(parser *kong.Kong) {
	kongplete.Complete(parser, kongplete.WithPredictors(map[string]complete.Predictor{
		"file": complete.PredictFiles("*"), "folder": complete.PredictDirs("*"), "format": complete.PredictSet("table", "markdown", "csv", "json"),
	}))
}

type completionCmd struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

var completionScripts = map[string]string{
	"bash": "complete -o default -C terrace terrace",
	"zsh":  "autoload -U +X bashcompinit && bashcompinit\ncomplete -o default -C terrace terrace",
	"fish": "complete -c terrace -f -a '(COMP_LINE=(commandline -cp) terrace)'",
}

func (c *completionCmd) Run() error {
	_, err := fmt.Println(completionScripts[c.Shell])
	return err
}
