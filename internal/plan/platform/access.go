package platform

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// ServesLoginOrIngress reports whether a pod belongs to a well-known ingress controller or login service.
func ServesLoginOrIngress(pod *corev1.Pod) bool {
	switch pod.Namespace {
	case "openshift-authentication", "openshift-oauth-apiserver", "openshift-apiserver", "openshift-ingress":
		return true
	}
	apps := []string{
		"ingress-nginx", "rke2-ingress-nginx", "nginx-ingress", "traefik", "haproxy-ingress", "contour",
		"istio-ingressgateway",
		"dex", "keycloak", "oauth-openshift", "pinniped-concierge", "pinniped-supervisor", "kube-oidc-proxy",
	}
	return slices.Contains(apps, pod.Labels["app.kubernetes.io/name"]) || slices.Contains(apps, pod.Labels["app"])
}
