package gates

import (
	"cmp"
	"context"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/events"
)

// bind notes the volumes of the workloads' claims.
func (r *Reader) bind(ctx context.Context, workloads []events.Workload) error {
	for _, w := range workloads {
		for _, name := range w.Volumes {
			if r.bound[w.Namespace+"/"+name] != "" || w.Host == "" {
				continue
			}
			volume, err := r.volumeOfClaim(ctx, w.Namespace, name)
			r.bound[w.Namespace+"/"+name] = volume
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// volumeOfClaim returns nothing for a claim that is unbound or gone.
func (r *Reader) volumeOfClaim(ctx context.Context, namespace, name string) (string, error) {
	if volume, known := r.claims[namespace+"/"+name]; known {
		return volume, nil
	}
	claim, err := r.cluster.Client.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		claim = &corev1.PersistentVolumeClaim{}
	} else if err != nil {
		return "", err
	}
	r.claims[namespace+"/"+name] = claim.Spec.VolumeName
	return claim.Spec.VolumeName, nil
}

// templateVolumes returns the claim of each volume that the target's pods use, even those that went unseen.
func (r *Reader) templateVolumes(ctx context.Context) (claimOf map[string]string, err error) {
	claimOf = map[string]string{}
	bound := func(claim string) bool {
		volume, fault := r.volumeOfClaim(ctx, r.scope.Namespace, claim)
		err = cmp.Or(err, fault)
		if volume != "" {
			claimOf[volume] = claim
		}
		return volume != ""
	}
	claims := r.target.Claims()
	for _, claim := range claims.Named {
		bound(claim)
	}
	for _, prefix := range claims.Numbered {
		for ordinal := claims.First; bound(prefix + strconv.Itoa(ordinal)); {
			ordinal++
		}
	}
	return claimOf, err
}

// volume returns an empty one if it is gone.
func (r *Reader) volume(ctx context.Context, name string) (*corev1.PersistentVolume, error) {
	if r.volumes[name] == nil {
		volume, err := r.cluster.Client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			volume = &corev1.PersistentVolume{}
		} else if err != nil {
			return nil, err
		}
		r.volumes[name] = volume
	}
	return r.volumes[name], nil
}
