package guard

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"
)

const testHost = "allclear-guard.allclear.svc"

var testStart = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// mendAt does what a replica does with its configuration's bundle, and returns what it then serves.
func mendAt(t *testing.T, own *certificates, host string, bundle *[]byte, now time.Time) (served *tls.Certificate, changed bool) {
	t.Helper()
	if err := own.renew(host, now); err != nil {
		t.Fatal(err)
	}
	*bundle, changed = own.addTo(*bundle, now)
	return own.toServe(now), changed
}

func trusts(bundle []byte, served *tls.Certificate, host string, now time.Time) bool {
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(bundle)
	_, err := served.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: authorities, CurrentTime: now})
	return err == nil
}

func TestACertificateIsTrustedBeforeItIsServed(t *testing.T) {
	var own certificates
	var bundle []byte
	mendAt(t, &own, testHost, &bundle, testStart)
	renewals := 0
	for now := testStart; now.Before(testStart.Add(3 * certificateLife)); now = now.Add(time.Hour) {
		earlier := bundle // an API server may still go by this
		served, changed := mendAt(t, &own, testHost, &bundle, now)
		if !trusts(earlier, served, testHost, now) || !trusts(bundle, served, testHost, now.Add(renewAfter)) {
			t.Fatalf("at %s it serves one that is not trusted, or is about to expire", now)
		}
		if changed {
			renewals++
		}
	}
	if renewals == 0 || renewals > 18 || len(own) > 4 {
		t.Fatalf("in three days the bundle changed %d times, and %d certificates are kept", renewals, len(own))
	}
}

func TestAnotherReplicasAuthorityStaysUntilItExpires(t *testing.T) {
	var one, other certificates
	bundle := []byte("not a certificate")
	others, _ := mendAt(t, &other, testHost, &bundle, testStart)
	mendAt(t, &one, testHost, &bundle, testStart)
	if _, changed := mendAt(t, &other, testHost, &bundle, testStart); changed || !trusts(bundle, others, testHost, testStart) {
		t.Fatal("one replica has displaced the other")
	}
	mendAt(t, &one, testHost, &bundle, testStart.Add(certificateLife+time.Minute))
	if trusts(bundle, others, testHost, testStart) {
		t.Fatal("an expired authority is still in the bundle")
	}
}

func TestANewHostGetsANewCertificateAtOnce(t *testing.T) {
	var own certificates
	var bundle []byte
	for _, host := range []string{testHost, "127.0.0.1", "::1"} {
		if served, _ := mendAt(t, &own, host, &bundle, testStart); !trusts(bundle, served, host, testStart) {
			t.Errorf("what it serves is not good for %s", host)
		}
	}
}
