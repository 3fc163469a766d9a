// Package manage runs the commands that inspect and manage a pool: cache, report, requests,
// trace, nodes and drain. They ask a gateway over HTTP, and most can ask stores directly instead.
package manage

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/gorilla/schema"

	"github.com/terrace-kv/terrace/internal/cli/exit"
	"github.com/terrace-kv/terrace/internal/cli/present"
	"github.com/terrace-kv/terrace/internal/cluster/link"
)

// Client says which gateway to ask, and how to print its answers.
type Client struct {
	Addr                string
	APIKey, AdminAPIKey string
	// JSON prints answers as JSON in place of tables.
	JSON bool
	Out  io.Writer
}

// endpoint is a management route.
type endpoint struct {
	method, path string
	// mutates says that the route needs the admin key, and slow that it may take long.
	mutates, slow bool
}

func get(path string) endpoint  { return endpoint{method: http.MethodGet, path: path} }
func post(path string) endpoint { return endpoint{method: http.MethodPost, path: path} }

func mutation(path string) endpoint {
	return endpoint{method: http.MethodPost, path: path, mutates: true, slow: true}
}

func (c Client) url() string { return link.BaseURL(c.Addr) }

// call sends a request to the gateway, and decodes the answer.
func (c Client) call(ctx context.Context, e endpoint, request, answer any) error {
	httpRequest, err := c.newRequest(ctx, e, request)
	if err != nil {
		return exit.With(exit.Usage, fmt.Errorf("--addr: %w", err))
	}
	httpRequest.Header.Set("X-Api-Key", strings.TrimSpace(cmp.Or(c.AdminAPIKey, c.APIKey)))
	client := http.Client{Timeout: time.Minute}
	if e.slow {
		client.Timeout = 15 * time.Minute
	}
	response, err := client.Do(httpRequest)
	if err != nil {
		err = fmt.Errorf("no gateway answers at %s; start one with terrace serve, or set --addr: %w", c.url(), errors.Unwrap(err))
		return cmp.Or(ctx.Err(), exit.With(exit.NoGateway, err))
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return c.refusal(e, response)
	}
	if err := jsonv2.UnmarshalRead(response.Body, answer); err != nil {
		return exit.With(exit.NoGateway, fmt.Errorf("%s did not answer as a Terrace gateway: %w", c.url()+e.path, err))
	}
	return nil
}

// newRequest puts the request in the query of a GET, or in the body of a POST.
func (c Client) newRequest(ctx context.Context, e endpoint, request any) (*http.Request, error) {
	address := c.url() + e.path
	if e.method == http.MethodPost {
		body, err := json.Marshal(request)
		if err != nil {
			return nil, err
		}
		return http.NewRequestWithContext(ctx, e.method, address, bytes.NewReader(body))
	}
	values := url.Values{}
	encoder := schema.NewEncoder()
	encoder.SetAliasTag("json")
	if err := encoder.Encode(request, values); err != nil {
		return nil, err
	}
	if len(values) > 0 {
		address += "?" + values.Encode()
	}
	return http.NewRequestWithContext(ctx, e.method, address, nil)
}

// refusal turns a status other than 200 into advice and an exit code.
func (c Client) refusal(e endpoint, response *http.Response) error {
	var failure struct{ Error struct{ Message string } }
	_ = json.NewDecoder(response.Body).Decode(&failure) // the server may not be a gateway
	status := response.StatusCode
	message := failure.Error.Message
	switch {
	case status == http.StatusForbidden && strings.Contains(message, "--allowed-hosts"):
		return exit.With(exit.Key, errors.New(message))
	case (status == http.StatusUnauthorized || status == http.StatusForbidden) && e.mutates:
		return exit.With(exit.Key, fmt.Errorf("the gateway at %s must have an --admin-api-key for this, and be given it", c.url()))
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return exit.With(exit.Key, fmt.Errorf("the gateway at %s needs its --admin-api-key, or if it has none its --api-key", c.url()))
	case message == "" || strings.HasPrefix(message, "there is no route"):
		return exit.With(exit.NoGateway, fmt.Errorf("%s answered %s; is --addr a Terrace gateway of this release?", c.url()+e.path, response.Status))
	case status == http.StatusBadRequest || status == http.StatusRequestEntityTooLarge:
		return exit.With(exit.Usage, errors.New(message))
	case status == http.StatusNotFound:
		return exit.With(exit.NotFound, errors.New(message))
	case status == http.StatusBadGateway:
		return exit.With(exit.Partial, errors.New(message))
	default:
		return errors.New(message)
	}
}

// print shows an answer as JSON, or else through show.
func (c Client) print(answer any, show func(*present.Printer)) error {
	p := present.New(c.Out)
	if c.JSON {
		p.JSON(answer)
	} else {
		show(p)
	}
	return p.Err
}

// partial is an answer that may lack the part of a process that could not be reached.
type partial interface{ Missing() error }

// printPartial is print, and then fails if a part of the answer is missing.
func (c Client) printPartial(answer partial, show func(*present.Printer)) error {
	return cmp.Or(c.print(answer, show), exit.With(exit.Partial, answer.Missing()))
}
