package main

import (
	"fmt"
	"os"

	"github.com/terrace-kv/terrace/internal/cli/manage"
	"github.com/terrace-kv/terrace/internal/cluster/reload"
	"github.com/terrace-kv/terrace/internal/cluster/setting"
)

// clientFlags belong to the commands that ask a gateway.
type clientFlags struct {
	Addr            string   `default:"http://127.0.0.1:8000" help:"The gateway's URL."`
	APIKey          string   `name:"api-key" placeholder:"KEY" help:"The gateway's key."`
	AdminAPIKey     string   `name:"admin-api-key" placeholder:"KEY" help:"Its admin key, if it has one."`
	AdminAPIKeyFile homePath `name:"admin-api-key-file" placeholder:"FILE" predictor:"file" help:"Or its file of admin keys, of which the first is sent."`
	JSON            bool     `name:"json" help:"Print JSON."`
}

// AfterApply takes the admin key from its file, unless the key itself was given.
func (f *clientFlags) AfterApply() error {
	if f.AdminAPIKey != "" || f.AdminAPIKeyFile == "" {
		return nil
	}
	files := reload.Files{Paths: []string{string(f.AdminAPIKeyFile)}, Apply: func(contents [][]byte) error {
		keys, err := setting.ParseKeys(contents[0])
		if err == nil {
			f.AdminAPIKey = keys[0]
		}
		return err
	}}
	if err := files.Load(); err != nil {
		return fmt.Errorf("--admin-api-key-file %s: %w", f.AdminAPIKeyFile, err)
	}
	return nil
}

// Kong does not look for hooks inside an unexported embedded struct, so these pass theirs on.
func (f *runningFlags) AfterApply() error { return f.clientFlags.AfterApply() }
func (f *sourceFlags) AfterApply() error  { return f.runningFlags.AfterApply() }
func (c *removeCmd) AfterApply() error    { return c.Source.AfterApply() }

func (f clientFlags) config() manage.Client {
	return manage.Client{Addr: f.Addr, APIKey: f.APIKey, AdminAPIKey: f.AdminAPIKey, JSON: f.JSON, Out: os.Stdout}
}

// runningFlags belong to the commands that can also ask running stores. --store ignores
// the environment, where it is meant for a node or a connector.
type runningFlags struct {
	clientFlags
	Store       []string        `env:"-" group:"Without a gateway" placeholder:"HOST:PORT" help:"Ask these running stores instead."`
	Credentials credentialFlags `embed:"" group:"Without a gateway"`
}

func (f runningFlags) config() manage.Source {
	return manage.Source{Client: f.clientFlags.config(), Stores: f.Store, Cluster: f.Credentials.config()}
}

// sourceFlags belong to the commands that can also read a stopped store. Like the flags
// that pick pages, its folders ignore the environment, where they are meant for a server.
type sourceFlags struct {
	runningFlags
	DataDir        []listedPath `env:"-" sep:"none" placeholder:"DIR" predictor:"folder" help:"Read a stopped store's folder instead, and change nothing in it. It may be given for several stores."`
	StripeDir      []listedPath `env:"-" placeholder:"DIR" predictor:"folder" help:"That store's stripe folders."`
	DiskSecretFile homePath     `placeholder:"FILE" predictor:"file" help:"That store's secret, if it has one."`
}

func (f sourceFlags) config() manage.Source {
	source := f.runningFlags.config()
	source.DataDirs = paths(f.DataDir)
	source.StripeDirs = paths(f.StripeDir)
	source.DiskSecretFile = string(f.DiskSecretFile)
	return source
}
