package guard

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

const (
	certificateLife = 24 * time.Hour
	// renewAfter leaves hours in which to get a new certificate trusted.
	renewAfter = certificateLife / 3
	// trustDelay lets every API server learn of a new certificate, before the old one goes out of use.
	trustDelay = 30 * time.Second
)

// certificates are one replica's, oldest first. Their keys never leave its memory, so nothing needs a Secret.
type certificates []*certificate

type certificate struct {
	tls.Certificate
	authority *x509.Certificate
	host      string
	madeAt    time.Time
	// trustedAt is when it was first in the configuration.
	trustedAt time.Time
}

// renew makes a certificate if none is young enough, and drops those for another host.
func (c *certificates) renew(host string, now time.Time) error {
	*c = slices.DeleteFunc(*c, func(one *certificate) bool { return one.host != host || now.After(one.authority.NotAfter) })
	if slices.ContainsFunc(*c, func(one *certificate) bool { return now.Sub(one.madeAt) < renewAfter }) {
		return nil
	}
	made, err := newCertificate(host, now)
	if err != nil {
		return err
	}
	*c = append(*c, made)
	return nil
}

// newCertificate returns one that is its own authority. Its key takes no time to make, where one for RSA delays a start.
func newCertificate(host string, now time.Time) (*certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "allclear-guard-" + rand.Text()},
		NotBefore:             now.Add(-time.Hour), // the API server's clock may be behind
		NotAfter:              now.Add(certificateLife),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		IsCA:                  true,
	}
	if address := net.ParseIP(host); address != nil {
		template.IPAddresses = []net.IP{address}
	} else {
		template.DNSNames = []string{host}
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	authority, err := x509.ParseCertificate(signed)
	if err != nil {
		return nil, err
	}
	pair := tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: key, Leaf: authority}
	return &certificate{Certificate: pair, authority: authority, host: host, madeAt: now}, nil
}

// addTo returns the bundle with these authorities and without expired ones, and whether that changes it. Other replicas' stay.
func (c *certificates) addTo(bundle []byte, now time.Time) ([]byte, bool) {
	before, _ := certutil.ParseCertsPEM(bundle) // what cannot be read is replaced
	after := slices.DeleteFunc(slices.Clone(before), func(authority *x509.Certificate) bool { return now.After(authority.NotAfter) })
	for _, one := range *c {
		if !slices.ContainsFunc(after, one.authority.Equal) {
			after = append(after, one.authority)
		}
	}
	bundle, _ = certutil.EncodeCertificates(after...) // it writes to memory
	return bundle, !slices.Equal(before, after)
}

// toServe is called once the configuration has them all. It returns the newest that has been there for long enough, or else the oldest.
func (c *certificates) toServe(now time.Time) *tls.Certificate {
	best := (*c)[0]
	for _, one := range *c {
		if one.trustedAt.IsZero() {
			one.trustedAt = now
		}
		if now.Sub(one.trustedAt) >= trustDelay {
			best = one
		}
	}
	return &best.Certificate
}
