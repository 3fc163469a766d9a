package main

import (
	"fmt"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/member"
)

// rpcFlags belong to the roles that serve gRPC.
type rpcFlags struct {
	Listen        hostFlags    `embed:""`
	Port          uint16       `required:"" placeholder:"N" help:"The gRPC port, or 0 for any."`
	MetricsPort   uint16       `placeholder:"N" help:"The port of /metrics, /live and /ready (default: any, which is logged)."`
	Cluster       clusterFlags `embed:"" group:"Pool"`
	AdvertiseHost string       `group:"Pool" placeholder:"HOST" help:"The address to register in etcd (default: --host)."`
	// MetricsKey and the keys in MetricsKeyFile stand in for the cluster token at /metrics, since serve tells nobody its token.
	MetricsKey     string `hidden:"" secret:""`
	MetricsKeyFile string `hidden:""`
}

func (f rpcFlags) config(stop stopFlags) member.Config {
	return member.Config{
		Listen: f.Listen.config(), Port: f.Port, MetricsPort: f.MetricsPort, Cluster: f.Cluster.config(),
		AdvertiseHost: f.AdvertiseHost, MetricsKey: f.MetricsKey, MetricsKeyFile: f.MetricsKeyFile, ShutdownTimeout: stop.timeout(),
	}
}

type hostFlags struct {
	Host string   `default:"127.0.0.1" help:"The address to listen on."`
	Open openFlag `embed:""`
	// Inherit is how serve starts its children.
	Inherit bool `hidden:"" env:"-"`
}

type openFlag struct {
	AllowUnauthenticated bool `help:"Listen beyond loopback although no credential is set."`
}

func (f hostFlags) config() member.Listen {
	return member.Listen{Host: f.Host, AllowUnauthenticated: f.Open.AllowUnauthenticated, Inherit: f.Inherit}
}

// credentialFlags say how a pool's processes trust each other.
type credentialFlags struct {
	ClusterToken string   `placeholder:"TOKEN" help:"A secret that the pool's processes share, and ask of each other."`
	ClusterCA    homePath `name:"cluster-ca" placeholder:"FILE" help:"For mutual TLS between them: the authority, in PEM, that signs members."`
	ClusterCert  homePath `placeholder:"FILE" help:"This process's certificate."`
	ClusterKey   homePath `placeholder:"FILE" help:"Its private key."`
}

func (f credentialFlags) config() member.Cluster {
	return clusterFlags{credentialFlags: f}.config()
}

// clusterFlags also say how the processes find each other.
type clusterFlags struct {
	credentialFlags
	Etcd       []string `placeholder:"URL" help:"An etcd cluster, in which stores and nodes register and gateways find them."`
	EtcdPrefix string   `default:"/terrace" help:"The pool's keys in etcd start with this."`
	EtcdUser   string   `placeholder:"NAME:PASSWORD" help:"The user in etcd."`
	EtcdCA     homePath `name:"etcd-ca" placeholder:"FILE" help:"The authority of an https etcd, in PEM (default: the system's)."`
	EtcdCert   homePath `placeholder:"FILE" help:"A certificate to show etcd."`
	EtcdKey    homePath `placeholder:"FILE" help:"Its private key."`
}

func (f clusterFlags) config() member.Cluster {
	return member.Cluster{
		Token: f.ClusterToken, CA: string(f.ClusterCA), Cert: string(f.ClusterCert), Key: string(f.ClusterKey),
		Etcd: f.Etcd, EtcdPrefix: f.EtcdPrefix, EtcdUser: f.EtcdUser,
		EtcdCA: string(f.EtcdCA), EtcdCert: string(f.EtcdCert), EtcdKey: string(f.EtcdKey),
	}
}

type stopFlags struct {
	ShutdownTimeout time.Duration `default:"30s" help:"How long stopping may take, to finish requests and save the cache."`
}

func (f stopFlags) Validate() error {
	if f.ShutdownTimeout < 0 {
		return fmt.Errorf("--shutdown-timeout must not be negative, and it is %s", f.ShutdownTimeout)
	}
	return nil
}

func (f stopFlags) timeout() member.ShutdownTimeout { return member.ShutdownTimeout(f.ShutdownTimeout) }
