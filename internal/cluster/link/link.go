// Package link connects Terrace's processes to each other, and keeps out whoever
// lacks the cluster's credential.
package link

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
)

const refusal = "the --cluster-token is missing or wrong"

// Credentials are what the processes of a cluster share. The zero value admits anyone.
type Credentials struct {
	Token string
	// TLS serves both ends of a connection.
	TLS *tls.Config
}

// Open reports whether anyone is admitted.
func (c Credentials) Open() bool { return c == Credentials{} }

// Admits reports whether a caller's token will do.
func (c Credentials) Admits(token string) bool {
	want := sha256.Sum256([]byte(c.Token))
	got := sha256.Sum256([]byte(token))
	return c.Token == "" || subtle.ConstantTimeCompare(want[:], got[:]) == 1
}

// AdmitsHeader is Admits for the values of an Authorization header.
func (c Credentials) AdmitsHeader(authorization []string) bool {
	return c.Token == "" || slices.ContainsFunc(authorization, func(value string) bool {
		scheme, token, _ := strings.Cut(value, " ")
		return strings.EqualFold(scheme, "Bearer") && c.Admits(token)
	})
}

func (c Credentials) transport() credentials.TransportCredentials {
	if c.TLS == nil {
		return insecure.NewCredentials()
	}
	return credentials.NewTLS(c.TLS)
}

// observers are set once, before the process starts any work.
var observers struct {
	server []grpc.ServerOption
	dial   []grpc.DialOption
}

// Observe adds options to every server and connection that is made from now on. Tracing
// comes in this way, so that the store's client does not depend on it.
func Observe(server []grpc.ServerOption, dial []grpc.DialOption) {
	observers.server = server
	observers.dial = dial
}

// NewServer returns a gRPC server that refuses a stranger's call before reading it.
func (c Credentials) NewServer(options ...grpc.ServerOption) *grpc.Server {
	// Of two options the later counts, and a caller may set another timeout.
	options = slices.Concat([]grpc.ServerOption{grpc.ConnectionTimeout(StallTimeout)}, observers.server, options)
	return grpc.NewServer(append(options,
		grpc.Creds(c.transport()),
		grpc.InTapHandle(func(ctx context.Context, call *tap.Info) (context.Context, error) {
			if !c.AdmitsHeader(call.Header.Get("authorization")) {
				return nil, status.Error(codes.Unauthenticated, refusal)
			}
			return ctx, nil
		}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		// A caller that is frozen or cut off closes nothing, and its calls hold pages.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 5 * time.Second, Timeout: 5 * time.Second}),
	)...)
}

// Dial returns a gRPC connection, which connects in the background.
func (c Credentials) Dial(address string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	options = slices.Concat(observers.dial, options)
	if c.Token != "" {
		options = append(options, grpc.WithPerRPCCredentials(bearer(c.Token)))
	}
	return grpc.NewClient(address, append(options,
		grpc.WithTransportCredentials(c.transport()), grpc.WithNoProxy(), grpc.WithDisableServiceConfig(),
		// gRPC's own back-off grows to two minutes, which would hide a restarted process.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 25 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 250 * time.Millisecond},
			MinConnectTimeout: 2 * time.Second,
		}),
		// TCP's back-off would likewise hide the end of a long partition.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}),
	)...)
}

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

func (bearer) RequireTransportSecurity() bool { return false }

// Client secures the caller's end of a plain connection.
func (c Credentials) Client(conn net.Conn) net.Conn {
	if c.TLS == nil {
		return conn
	}
	return tls.Client(conn, c.TLS)
}

// Listener secures the connections that l accepts.
func (c Credentials) Listener(l net.Listener) net.Listener {
	if c.TLS == nil {
		return l
	}
	return tls.NewListener(l, c.TLS)
}

// HTTPListener is Listener for a port that also answers probes, which have no
// certificate. Its other routes need Guard.
func (c Credentials) HTTPListener(l net.Listener) net.Listener {
	if c.TLS != nil {
		c.TLS = optionalClientCert(c.TLS)
	}
	return c.Listener(l)
}

func optionalClientCert(strict *tls.Config) *tls.Config {
	config := strict.Clone()
	config.ClientAuth = tls.VerifyClientCertIfGiven
	if strict.GetConfigForClient != nil {
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			current, err := strict.GetConfigForClient(hello)
			if current == nil {
				return nil, err
			}
			return optionalClientCert(current), err
		}
	}
	return config
}

// Guard refuses HTTP requests that lack the credential.
func (c Credentials) Guard(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case c.TLS != nil && (r.TLS == nil || len(r.TLS.VerifiedChains) == 0):
			http.Error(w, "a certificate from the --cluster-ca is needed", http.StatusUnauthorized)
		case !c.AdmitsHeader(r.Header.Values("Authorization")):
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, refusal, http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	}
}
