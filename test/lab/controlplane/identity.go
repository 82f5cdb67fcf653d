package controlplane

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net/url"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// The users that every Plane has. Both may do anything.
const (
	// AdminUser sets up tests and runs the components. It is not audited.
	AdminUser = "admin"
	// TesterUser runs the program under test.
	TesterUser = "tester"
)

const (
	caFile          = "ca.crt"
	servingCertFile = "serving.crt"
	servingKeyFile  = "serving.key"
)

// An Identity is one user's access to the API server.
type Identity struct {
	// Kubeconfig is the path of a kubeconfig file.
	Kubeconfig string

	config *rest.Config
}

// Config returns a client configuration with no rate limit, which the caller may change.
func (i *Identity) Config() *rest.Config { return rest.CopyConfig(i.config) }

// Admin returns the identity of AdminUser.
func (p *Plane) Admin() *Identity { return p.admin }

// Tester returns the identity of TesterUser.
func (p *Plane) Tester() *Identity { return p.tester }

// ServiceAccount returns the identity of a service account, which need not exist.
func (p *Plane) ServiceAccount(namespace, name string) (*Identity, error) {
	return p.User("system:serviceaccount:"+namespace+":"+name, "system:serviceaccounts",
		"system:serviceaccounts:"+namespace)
}

// User returns the identity of a user who may do only what RBAC grants.
func (p *Plane) User(name string, groups ...string) (*Identity, error) {
	pair, err := p.authority.issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: name, Organization: groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return nil, err
	}
	identity := &Identity{
		Kubeconfig: p.path(url.QueryEscape(name) + ".kubeconfig"),
		config: &rest.Config{
			Host:            "https://" + p.apiAddress,
			TLSClientConfig: rest.TLSClientConfig{CAData: p.CA(), CertData: pair.Cert, KeyData: pair.Key},
			QPS:             -1,
			WarningHandler:  rest.NoWarnings{},
		},
	}
	return identity, WriteKubeconfig(identity.Kubeconfig, name, identity.config)
}

// WriteKubeconfig saves a configuration's server and credentials as a kubeconfig file.
func WriteKubeconfig(path, user string, config *rest.Config) error {
	const name = "lab"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: user}},
		Clusters: map[string]*clientcmdapi.Cluster{
			name: {Server: config.Host, CertificateAuthorityData: config.CAData},
		},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{
			user: {Token: config.BearerToken, ClientCertificateData: config.CertData, ClientKeyData: config.KeyData},
		},
	}, path)
}

func (p *Plane) writeCredentials() error {
	const superusers = "system:masters"
	var err error
	p.authority, err = newAuthority()
	if err != nil {
		return err
	}
	p.admin, err = p.User(AdminUser, superusers)
	if err != nil {
		return err
	}
	p.tester, err = p.User(TesterUser, superusers)
	if err != nil {
		return err
	}
	serving, err := p.ServingCert()
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(p.path(caFile), p.CA(), 0o600),
		os.WriteFile(p.path(servingCertFile), serving.Cert, 0o600),
		os.WriteFile(p.path(servingKeyFile), serving.Key, 0o600),
	)
}
