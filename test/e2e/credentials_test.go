package e2e_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/testutil/testcert"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
	"github.com/terrace-kv/terrace/transfer/wire"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func mutual(t *testing.T, f testcert.Files) *tls.Config {
	config, err := link.MutualTLS(t.Context(), f.CA, f.Cert, f.Key)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

// expectRefusals makes every call of every service, at each address.
func expectRefusals(t *testing.T, as link.Credentials, addresses ...string) {
	t.Helper()
	for _, address := range addresses {
		conn := must(as.Dial(address))
		for _, service := range []grpc.ServiceDesc{
			pb.NodeService_ServiceDesc, pb.PrefillService_ServiceDesc, pb.DecodeService_ServiceDesc, pb.StoreService_ServiceDesc, healthpb.Health_ServiceDesc,
			pb.InspectService_ServiceDesc, pb.LogService_ServiceDesc, pb.ConnectorService_ServiceDesc,
		} {
			var names []string
			for _, m := range service.Methods {
				names = append(names, m.MethodName)
			}
			for _, s := range service.Streams {
				names = append(names, s.StreamName)
			}
			for _, name := range names {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				err := conn.Invoke(ctx, "/"+service.ServiceName+"/"+name, new(emptypb.Empty), new(emptypb.Empty))
				cancel()
				// A failed handshake leaves no connection to refuse the call on.
				if code := status.Code(err); code != codes.Unauthenticated && code != codes.Unavailable {
					t.Errorf("%s at %s: got %v", name, address, err)
				}
			}
		}
		_ = conn.Close()
	}
}

// opensPages reports whether a store opens a page connection.
func opensPages(as link.Credentials, store *pb.AttachResponse) bool {
	conn := wire.NewConn(as.Client(must(net.Dial("tcp", "127.0.0.1"+store.GetPageAddress()))), time.Minute)
	defer conn.Close()
	open := &pb.PageRequest{Op: &pb.PageRequest_Open{Open: &pb.PageOpen{Epoch: store.GetEpoch(), Token: as.Token}}}
	return conn.Send(open) == nil && conn.ReadFrame(new(pb.PageResponse)) == nil
}

func httpStatus(as link.Credentials, url string) int {
	request := must(http.NewRequest(http.MethodGet, url, nil))
	request.Header.Set("Authorization", "Bearer "+as.Token)
	response, err := (&http.Transport{TLSClientConfig: as.TLS, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0
	}
	_ = response.Body.Close()
	return response.StatusCode
}

func TestEveryCallNeedsTheClustersCredential(t *testing.T) {
	t.Parallel()
	ours := testcert.New(t)
	theirs := mutual(t, testcert.New(t))
	trusting := &tls.Config{InsecureSkipVerify: true}
	forged := &tls.Config{InsecureSkipVerify: true, GetClientCertificate: theirs.GetClientCertificate}
	for name, c := range map[string]struct {
		flags     []string
		member    link.Credentials
		strangers []link.Credentials
	}{
		"token": {[]string{"TERRACE_CLUSTER_TOKEN=sesame\r\n"}, link.Credentials{Token: "sesame"}, []link.Credentials{{}, {Token: "sesam"}, {Token: "Sesame"}}},
		"tls": {
			[]string{"--cluster-ca", ours.CA, "--cluster-cert", ours.Cert, "--cluster-key", ours.Key},
			link.Credentials{TLS: mutual(t, ours)}, []link.Credentials{{TLS: trusting}, {}, {TLS: forged}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var addresses, pages []string
			model := "--model=" + testmodel.Dir("llama")
			loopback := strings.NewReplacer("[::]", "127.0.0.1", "0.0.0.0", "127.0.0.1")
			member := func(args ...string) string {
				p := start(t, append(append(args, "--port=0", "--host=0.0.0.0"), c.flags...)...)
				addresses = append(addresses, loopback.Replace(p.await(`grpc=(\S+) `)))
				pages = append(pages, loopback.Replace(p.await(`metrics=(\S+)/metrics\n`)))
				return addresses[len(addresses)-1]
			}
			east := member("store", "--ram-cache=8MiB", "--disk-cache=0")
			west := member("store", "--ram-cache=8MiB", "--disk-cache=0")
			gateway := start(t, append([]string{
				"gateway", model, "--port=0", "--store=" + east + "," + west,
				"--prefill=" + member("prefill", model, "--store="+east, "--transport=tcp"), "--decode=" + member("decode", model, "--store="+west),
			}, c.flags...)...)
			gateway.url = gateway.await(`url=(\S+)\n`)
			theme := 0
			eventually(t, "pages go from store to store", func() bool {
				theme++
				return get(t, gateway.url+"/health").status == http.StatusOK && gateway.complete(tokens(600, theme)).Terrace.PrefillNode != ""
			})

			conn := must(c.member.Dial(east))
			defer func() { _ = conn.Close() }()
			store := must(must(pb.NewStoreServiceClient(conn).Attach(t.Context(), new(pb.AttachRequest))).Recv())
			if !opensPages(c.member, store) {
				t.Error("a member could not open a page connection")
			}
			for _, stranger := range c.strangers {
				expectRefusals(t, stranger, addresses...)
				if opensPages(stranger, store) {
					t.Errorf("%+v opened a page connection", stranger)
				}
			}
			for _, url := range pages {
				probe := c.strangers[0]
				if got := [...]int{httpStatus(c.member, url+"/metrics"), httpStatus(probe, url+"/metrics"), httpStatus(probe, url+"/ready"), httpStatus(probe, url+"/live")}; got != [...]int{200, 401, 200, 200} {
					t.Errorf("%s answered %v", url, got)
				}
			}
			if c.member.TLS != nil {
				// Nor does a member talk to a server of another authority.
				other := theirs.Clone()
				other.GetClientCertificate = c.member.TLS.GetClientCertificate
				expectRefusals(t, link.Credentials{TLS: other}, east)
			}
		})
	}
}

func TestPoolFlagsAreChecked(t *testing.T) {
	t.Parallel()
	ours := testcert.New(t)
	other := testcert.New(t)
	serverOnly := testcert.New(t, x509.ExtKeyUsageServerAuth)
	files := func(ca string, f testcert.Files) string {
		return "--cluster-ca=" + ca + "|--cluster-cert=" + f.Cert + "|--cluster-key=" + f.Key
	}
	for flags, cause := range map[string]string{
		"--host=0.0.0.0":                                               "--cluster-token or --cluster-ca, or on a network that you trust, --allow-unauthenticated",
		"--host=::|--cluster-token= ":                                  "is set but empty",
		"--cluster-token=two words":                                    "without spaces",
		"--cluster-ca=" + ours.CA:                                      "go together",
		files(other.CA, ours):                                          "must be signed by",
		files(serverOnly.CA, serverOnly):                               "both servers and clients",
		files(ours.Key, ours):                                          "has no certificate",
		"--etcd=ftp://etcd.invalid:1":                                  "must be http://HOST:PORT",
		"--etcd=http://a.invalid:1,https://b.invalid:1":                "must be https",
		"--etcd=https://etcd.invalid:1|--etcd-ca=/no/such":             "--etcd-ca",
		"--etcd=etcd.invalid:1|--etcd-user=root":                       "NAME:PASSWORD",
		"--etcd=etcd.invalid:1|--advertise-host=a:1":                   "without a port",
		"--etcd=etcd.invalid:1|--host=0.0.0.0|--allow-unauthenticated": "needs an --advertise-host",
	} {
		if out, code := run(t, append([]string{"store", "--port=0", "--ram-cache=1MiB"}, strings.Split(flags, "|")...)...); code == 0 || !strings.Contains(out, cause) {
			t.Errorf("%s: exit code %d, and\n%s", flags, code, out)
		}
	}
}
