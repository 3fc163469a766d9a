package main

import (
	"context"
	"errors"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/machine"
	"github.com/terrace-kv/terrace/internal/cluster/setting"
	"github.com/terrace-kv/terrace/internal/gateway/service"
)

type gatewayFlags struct {
	servingFlags
	Security           securityFlags `embed:"" group:"Security"`
	RemotePrefillMin   int           `default:"512" help:"Fewest uncached tokens that go to a prefill node, or 0 for never."`
	RestartWait        time.Duration `default:"8s" help:"How long a request waits while no decode node is ready or loading."`
	SortTools          bool          `help:"List a request's tools by name, and sort required and enum, so that their order cannot cause a miss."`
	DisableReplyMemory bool          `help:"Render earlier replies only from what clients send, so that every gateway makes the same prompt."`
	MaxBodySize        machine.Size  `default:"64MiB" help:"The largest request body."`
	RequestMemory      *machine.Size `placeholder:"SIZE" help:"The memory of all requests in flight (default: 1GiB, or 16 times --max-body-size if that is more)."`
}

func (f gatewayFlags) options() service.Options {
	return service.Options{
		Security:         f.Security.config(),
		RemotePrefillMin: f.RemotePrefillMin, RestartWait: f.RestartWait,
		SortTools: f.SortTools, DisableReplyMemory: f.DisableReplyMemory,
		MaxBodySize: f.MaxBodySize, RequestMemory: f.RequestMemory,
	}
}

func (f gatewayFlags) Validate() error {
	return errors.Join(f.servingFlags.Validate(), f.options().Validate())
}

// apiKey is a key without the newline or the quotes that it came with.
type apiKey string

func (k *apiKey) UnmarshalText(text []byte) error {
	*k = apiKey(setting.Clean(string(text)))
	return nil
}

// securityFlags say who may use a gateway.
type securityFlags struct {
	APIKey          apiKey   `name:"api-key" secret:"" placeholder:"KEY" help:"A key that clients must send."`
	APIKeyFile      homePath `name:"api-key-file" placeholder:"FILE" help:"Keys for clients, with a tenant and a key on each line, and tenants' weights and rate limits. Tenants share no cache. Changes need no restart."`
	AdminAPIKey     apiKey   `name:"admin-api-key" secret:"" placeholder:"KEY" help:"The key of the routes that manage the pool. Without it, --api-key may inspect but not drain."`
	AdminAPIKeyFile homePath `name:"admin-api-key-file" placeholder:"FILE" help:"Admin keys, one on each line. Changes need no restart."`
	AllowedHosts    []string `placeholder:"NAME" help:"More names to answer to, such as a proxy's, or * for all. Without a client's key, a server on loopback answers only to loopback's."`
	SSLCertfile     homePath `name:"ssl-certfile" placeholder:"FILE" help:"A certificate chain in PEM, to serve HTTPS."`
	SSLKeyfile      homePath `name:"ssl-keyfile" placeholder:"FILE" help:"Its private key."`
}

func (f securityFlags) config() service.Security {
	return service.Security{
		APIKey: string(f.APIKey), APIKeyFile: string(f.APIKeyFile),
		AdminAPIKey: string(f.AdminAPIKey), AdminAPIKeyFile: string(f.AdminAPIKeyFile),
		AllowedHosts: f.AllowedHosts, SSLCertfile: string(f.SSLCertfile), SSLKeyfile: string(f.SSLKeyfile),
	}
}

func (f securityFlags) Validate() error { return f.config().Validate() }

type gatewayCmd struct {
	Model      modelFlags                `embed:""`
	Decode     []string                  `placeholder:"HOST:PORT" help:"The decode nodes. Here and in the next two, dns:NAME:PORT stands for every address of a name."`
	Prefill    []string                  `placeholder:"HOST:PORT" help:"The prefill nodes."`
	Store      []string                  `placeholder:"HOST:PORT" help:"The stores, by addresses that every node can reach."`
	Engine     engineName                `placeholder:"NAME" help:"The nodes' engine: builtin (the default), sglang or vllm. With the latter two, --model is only a name."`
	ExtraModel extraModels[gatewayModel] `placeholder:"MODEL,KEY=VALUE,…" help:"A further model, which requests choose by name. Its keys are the flags that describe a model, such as engine and served-model-name. Repeat it for each."`
	Gateway    gatewayFlags              `embed:""`
	Cluster    clusterFlags              `embed:"" group:"Pool"`
	Listen     hostFlags                 `embed:""`
	Port       uint16                    `default:"8000" help:"The HTTP port, or 0 for any."`
	Stop       stopFlags                 `embed:""`
}

func (c *gatewayCmd) config() (service.Config, error) {
	config := service.Config{
		Options: c.Gateway.options(), Models: service.Models{c.Gateway.model(c.Model, c.Engine)},
		Decode: c.Decode, Prefill: c.Prefill, Stores: c.Store, Cluster: c.Cluster.config(),
		Listen: c.Listen.config(), Port: c.Port, ShutdownTimeout: c.Stop.timeout(),
	}
	for _, settings := range c.ExtraModel {
		extra, err := fillModel[gatewayModel](settings, nil)
		if err != nil {
			return config, err
		}
		config.Models = append(config.Models, extra.Serving.model(extra.Model, extra.Engine))
	}
	return config, config.Validate()
}

func (c *gatewayCmd) Validate() error {
	_, err := c.config()
	return err
}

func (c *gatewayCmd) Run(ctx context.Context) error {
	config, err := c.config()
	if err != nil {
		return err
	}
	return service.Run(ctx, config)
}
