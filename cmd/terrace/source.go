package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"regexp"

	"github.com/terrace-kv/terrace/internal/inspect"
	"github.com/terrace-kv/terrace/internal/reqlog"
	"github.com/terrace-kv/terrace/internal/store/stopped"
)

// sourceFlags belong to the commands that can also read a stopped store. Like the flags
// that pick pages, its two ignore the environment, where they are meant for a server.
type sourceFlags struct {
	clientFlags
	DataDir   homePath `env:"-" placeholder:"DIR" predictor:"folder" help:"Read a stopped store's folder instead, and change nothing in it."`
	StripeDir []stripe `env:"-" placeholder:"DIR" predictor:"folder" help:"That store's stripe folders."`

	store *stopped.Store
}

// open does nothing for a gateway. Without pages, it opens only a store's request log.
func (f *sourceFlags) open(pages bool) (done func(), err error) {
	if f.DataDir == "" {
		return func() {}, nil
	}
	var stripes []string
	for _, dir := range f.StripeDir {
		stripes = append(stripes, string(dir.homePath))
	}
	if f.store, err = stopped.Open(string(f.DataDir), stripes, pages); err != nil {
		return nil, err
	}
	if f.store.Elsewhere > 0 {
		slog.Warn("leaving out the pages of stripe folders that --stripe-dir does not name", "pages", f.store.Elsewhere)
	}
	return f.store.Close, nil
}

// ask puts a question to the gateway, or to the store that open has opened.
func ask[Q, R any](ctx context.Context, f *sourceFlags, e endpoint, direct func(inspect.Pool, context.Context, Q) (R, error), q Q) (r R, err error) {
	if f.store != nil {
		return direct(inspect.Pool{{Name: "store", Conn: f.store.Conn}}, ctx, q)
	}
	return r, f.call(ctx, e, q, &r)
}

// askOnce is open and ask.
func askOnce[Q, R any](ctx context.Context, f *sourceFlags, e endpoint, direct func(inspect.Pool, context.Context, Q) (R, error), q Q) (r R, err error) {
	done, err := f.open(true)
	if err != nil {
		return r, err
	}
	defer done()
	return ask(ctx, f, e, direct, q)
}

var errNeedsGateway = exitWith(exitUsage, errors.New("only a gateway can turn a request's body into pages; with --data-dir, give a key or a request's id"))

type bodyFlags struct {
	API string `name:"api" env:"-" placeholder:"NAME" help:"The API of a body: chat, completions, messages or responses (default: told from its fields)."`
}

var keyLike = regexp.MustCompile(`^\s*[0-9a-fA-F]+\s*$`)

// maxBodyBytes is the most that any gateway takes.
const maxBodyBytes = 1 << 30

// target reads an argument that names a prefix: a file with a request's body, a request's id, or a key.
func (f bodyFlags) target(argument string) (inspect.Target, error) {
	if _, isID := reqlog.ParseID(argument); isID || argument == "" {
		return inspect.Target{Prefix: argument}, nil
	}
	var err error
	file := os.Stdin
	if argument != "-" {
		if file, err = os.Open(argument); errors.Is(err, fs.ErrNotExist) && keyLike.MatchString(argument) {
			return inspect.Target{Prefix: argument}, nil
		} else if err != nil {
			return inspect.Target{}, exitWith(exitUsage, fmt.Errorf("expected a file, a request's id or a page's key: %w", err))
		}
		defer func() { _ = file.Close() }()
	}
	body, err := io.ReadAll(io.LimitReader(file, maxBodyBytes))
	if err == nil && len(body) == 0 {
		err = fmt.Errorf("%s is empty", argument)
	}
	return inspect.Target{Body: string(body), API: f.API}, exitWith(exitUsage, err)
}
