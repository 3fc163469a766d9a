package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"text/tabwriter"
	"time"
)

// clientFlags belong to the commands that ask a gateway.
type clientFlags struct {
	Addr        string `default:"http://127.0.0.1:8000" help:"The gateway's URL."`
	APIKey      string `name:"api-key" placeholder:"KEY" help:"The gateway's key."`
	AdminAPIKey string `name:"admin-api-key" placeholder:"KEY" help:"Its admin key, if it has one."`
	JSON        bool   `name:"json" help:"Print JSON."`
}

func (f clientFlags) get(ctx context.Context, path string, into any) error {
	return f.call(ctx, http.MethodGet, path, nil, into)
}

func (f clientFlags) post(ctx context.Context, path string, body, into any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	return f.call(ctx, http.MethodPost, path, encoded, into)
}

func (f clientFlags) call(ctx context.Context, method, path string, body []byte, into any) error {
	base := strings.TrimSuffix(strings.TrimRight(f.Addr, "/"), "/v1")
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	request, err := http.NewRequestWithContext(ctx, method, base+path, bytes.NewReader(body))
	if err != nil {
		return fmt.Errorf("--addr: %w", err)
	}
	request.Header.Set("X-Api-Key", cmp.Or(f.AdminAPIKey, f.APIKey))
	response, err := (&http.Client{Timeout: 30 * time.Second}).Do(request)
	if err != nil {
		return fmt.Errorf("no gateway answers at %s; start one with terrace serve, or set --addr: %w", base, errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden {
		if method != http.MethodGet {
			return fmt.Errorf("the gateway at %s must have an --admin-api-key for this, and be given it", base)
		}
		return fmt.Errorf("the gateway at %s needs its --admin-api-key, or if it has none its --api-key", base)
	}
	if response.StatusCode != http.StatusOK {
		var failure struct{ Error struct{ Message string } }
		if json.NewDecoder(response.Body).Decode(&failure) == nil && failure.Error.Message != "" && method != http.MethodGet {
			return errors.New(failure.Error.Message)
		}
		return fmt.Errorf("%s answered %s; is --addr a Terrace gateway?", request.URL, response.Status)
	}
	if err := json.NewDecoder(response.Body).Decode(into); err != nil {
		return fmt.Errorf("%s did not answer as a Terrace gateway: %w", request.URL, err)
	}
	return nil
}

func printJSON(v any) error {
	e := json.NewEncoder(os.Stdout)
	e.SetIndent("", "  ")
	return e.Encode(v)
}

func printTable(rows [][]string) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t")) // Flush reports it
	}
	return w.Flush()
}
