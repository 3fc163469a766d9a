package export

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/cluster/setting"
)

// The values of OTEL_EXPORTER_OTLP_PROTOCOL.
const (
	grpcProtocol     = "grpc"
	protobufProtocol = "http/protobuf"
	jsonProtocol     = "http/json"
)

// The ports on which collectors take gRPC and HTTP, and the path for spans over HTTP.
const (
	grpcPort   = "4317"
	httpPort   = "4318"
	tracesPath = "/v1/traces"
)

// Endpoint is a collector's address, in any form that vLLM or SGLang takes. Empty is none.
type Endpoint string

// UnmarshalText checks the address.
func (e *Endpoint) UnmarshalText(text []byte) error {
	*e = Endpoint(setting.Clean(string(text)))
	if *e == "" {
		return nil
	}
	_, err := parseAddress(string(*e))
	return err
}

// parseAddress does not quote the address in its errors, since it may hold a password.
func parseAddress(address string) (*url.URL, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	u, err := url.Parse(address)
	switch {
	case err != nil || u.Hostname() == "" || !slices.Contains([]string{"http", "https", "grpc"}, u.Scheme):
		return nil, errors.New("must be like localhost:4317 or https://collector:4318/v1/traces")
	case u.User != nil || u.RawQuery != "":
		return nil, errors.New("must have no user and no query; give credentials in OTEL_EXPORTER_OTLP_HEADERS")
	}
	return u, nil
}

// target is where spans go. Its url is empty if they go nowhere.
type target struct{ url, protocol string }

// chooseTarget weighs the flag's value and the standard variables.
func chooseTarget(endpoint Endpoint, getenv func(string) string) (target, error) {
	variable := func(name string) string { return setting.Clean(getenv("OTEL_" + name)) }
	exporters := strings.ToLower(cmp.Or(variable("TRACES_EXPORTER"), "otlp"))
	if strings.EqualFold(variable("SDK_DISABLED"), "true") || !strings.Contains(exporters, "otlp") {
		return target{}, nil
	}
	own := cmp.Or(string(endpoint), variable("EXPORTER_OTLP_TRACES_ENDPOINT"))
	address := cmp.Or(own, variable("EXPORTER_OTLP_ENDPOINT"))
	if address == "" {
		return target{}, nil
	}
	u, err := parseAddress(address)
	if err != nil {
		return target{}, fmt.Errorf("the endpoint in the OTEL_EXPORTER_OTLP_ variables %w", err)
	}
	u.Path = strings.TrimRight(u.Path, "/")
	protocol := strings.ToLower(cmp.Or(variable("EXPORTER_OTLP_TRACES_PROTOCOL"), variable("EXPORTER_OTLP_PROTOCOL")))
	protocol = cmp.Or(protocol, likelyProtocol(u, endpoint != ""))

	switch protocol {
	case grpcProtocol:
		u.Path = ""
	case protobufProtocol, jsonProtocol:
		// The variable for all signals is a base, to which each signal adds its path.
		if u.Path == "" || own == "" && !strings.HasSuffix(u.Path, tracesPath) {
			u.Path += tracesPath
		}
	default:
		return target{}, fmt.Errorf("the protocol in the OTEL_EXPORTER_OTLP_ variables must be grpc, http/protobuf or http/json, not %.40q", protocol)
	}
	if u.Scheme == "grpc" {
		u.Scheme = "http"
	}
	insecure := cmp.Or(variable("EXPORTER_OTLP_TRACES_INSECURE"), variable("EXPORTER_OTLP_INSECURE"))
	// Without a scheme, the flag is plain as in vLLM and SGLang, and a variable is secure as in OpenTelemetry.
	if !strings.Contains(address, "://") && (strings.EqualFold(insecure, "false") || insecure == "" && endpoint == "") {
		u.Scheme = "https"
	}
	return target{u.String(), protocol}, nil
}

// likelyProtocol goes by the address. Where that says nothing, the flag means gRPC as it does
// in vLLM and SGLang, and a variable means HTTP as it does in OpenTelemetry.
func likelyProtocol(u *url.URL, fromFlag bool) string {
	switch {
	case u.Scheme == "grpc" || u.Port() == grpcPort:
		return grpcProtocol
	case u.Path != "" || u.Port() == httpPort || !fromFlag:
		return protobufProtocol
	}
	return grpcProtocol
}
