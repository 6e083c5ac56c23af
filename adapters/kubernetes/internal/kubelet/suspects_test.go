package kubelet

import (
	"context"
	"crypto/tls"
	"net/http"
	"net/url"
	"testing"
)

func TestOnlyAKubeletsOwnSilenceRaisesADoubt(t *testing.T) {
	for fault, want := range map[error]bool{
		&url.Error{Err: &tls.CertificateVerificationError{}}: true,
		answerError(http.StatusUnauthorized):                 true,
		answerError(http.StatusInternalServerError):          false,
		&url.Error{Err: context.DeadlineExceeded}:            false,
	} {
		if got := cannotBeAsked(fault); got != want {
			t.Errorf("%#v: got %t", fault, got)
		}
	}
}
