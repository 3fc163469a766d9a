package main

import (
	"os"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/terrace-kv/terrace/internal/cli/environment"
)

// parseIn reads a command line as main does, with the variables given as NAME=VALUE.
func parseIn(t *testing.T, line string, variables ...string) (*cli, error) {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	environment.Clean()
	c := new(cli)
	args := strings.Fields(line)
	settings := append(options(), onlyCommand(args[0]))
	_, file, err := parse(kong.Must(c, settings...), args, settings)
	return c, file.Locate(err)
}

func TestVariablesWorkAsContainersSupplyThem(t *testing.T) {
	c, err := parseIn(t, "gateway",
		"TERRACE_API_KEY=sk-1\n", "TERRACE_ADMIN_API_KEY=\ufeff\"sk-2\"\r\n", "TERRACE_MODEL='org/model' ", "TERRACE_DECODE=a:1\r",
		"TERRACE_MAX_BODY_SIZE=2MiB\r\n", "TERRACE_RESTART_WAIT=", "TERRACE_HOST= ", "TERRACE_LOG_LEVEL=\"\"", "HF_TOKEN=\"hf_1\"\n",
		`TERRACE_OVERRIDE_GENERATION_CONFIG='{"top_k": 1}'`,
		"TERRACE_PORT=tcp://10.0.0.1:8000", "TERRACE_METRICS_PORT=tcp://10.0.0.2:7010", "TERRACE_NAME=/web/terrace")
	if err != nil {
		t.Fatal(err)
	}
	g := c.Gateway
	for i, right := range []bool{
		g.Gateway.Security.APIKey == "sk-1", g.Gateway.Security.AdminAPIKey == "sk-2", g.Model.Model == "org/model", g.Decode[0] == "a:1",
		g.Gateway.MaxBodySize == 2<<20, g.Gateway.RestartWait > 0, g.Listen.Host == "127.0.0.1", os.Getenv("HF_TOKEN") == "hf_1",
		g.Gateway.OverrideGenerationConfig == `{"top_k": 1}`, g.Port == 8000, os.Getenv("TERRACE_NAME") == "",
	} {
		if !right {
			t.Errorf("setting %d is wrong in %+v", i, g)
		}
	}
}

func TestAnEmptyCredentialNeverOpensAServer(t *testing.T) {
	for _, c := range []struct {
		line, variable string
		refused        bool
	}{
		{"serve --model m", "TERRACE_API_KEY=", true},
		{"serve --model m", "TERRACE_API_KEY= \r\n", true},
		{"serve --model m", `TERRACE_ADMIN_API_KEY=""`, true},
		{"serve --model m", "TERRACE_API_KEY_FILE=", true},
		{"serve --model m", "TERRACE_ADMIN_API_KEY_FILE=", true},
		{"serve --model m --api-key=", "TERRACE_PORT=0", true},
		{"gateway --model m --decode a:1 --admin-api-key k", "TERRACE_API_KEY=", true},
		{"store --port 0", "TERRACE_CLUSTER_TOKEN=\n", true},
		{"serve --model m", "TERRACE_PORT=0", false},
		{"serve --model m --api-key k", "TERRACE_ADMIN_API_KEY=", false},
		{"serve --model m --allow-unauthenticated", "TERRACE_API_KEY=", false},
		{"store --port 0", "TERRACE_API_KEY=", false},
		{"nodes", "TERRACE_API_KEY=", false},
	} {
		t.Run(c.line, func(t *testing.T) {
			_, err := parseIn(t, c.line, c.variable)
			if c.refused != (err != nil) || err != nil && !strings.Contains(err.Error(), "set but empty") {
				t.Errorf("with %q: %v", c.variable, err)
			}
		})
	}
}
