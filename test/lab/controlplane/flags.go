package controlplane

import "strings"

func (p *Plane) etcdFlags() []string {
	return []string{
		"--data-dir=etcd",
		"--listen-client-urls=" + p.etcdURL,
		"--advertise-client-urls=" + p.etcdURL,
		"--listen-peer-urls=" + p.etcdPeerURL,
		"--initial-advertise-peer-urls=" + p.etcdPeerURL,
		"--initial-cluster=default=" + p.etcdPeerURL,
		"--unsafe-no-fsync",
	}
}

func (p *Plane) apiServerFlags() []string {
	return []string{
		"--etcd-servers=" + p.etcdURL,
		"--bind-address=" + loopback,
		"--secure-port=" + strings.TrimPrefix(p.apiAddress, loopback+":"),
		"--advertise-address=" + loopback,
		"--endpoint-reconciler-type=none", // Endpoints may not be loopback addresses.
		"--tls-cert-file=" + servingCertFile,
		"--tls-private-key-file=" + servingKeyFile,
		"--client-ca-file=" + caFile,
		"--authorization-mode=RBAC",
		"--service-account-issuer=lab",
		"--service-account-key-file=" + servingKeyFile,
		"--service-account-signing-key-file=" + servingKeyFile,
		"--service-cluster-ip-range=10.96.0.0/24",
		"--allow-privileged",
		// Both plugins wait for controllers that the lab does not run.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
		"--enable-priority-and-fairness=false",
		"--profiling=false",
		"--audit-policy-file=" + auditPolicyFile,
		"--audit-log-path=" + auditLogFile,
		"--audit-log-maxsize=10000", // Megabytes. Rotation would move the marks.
	}
}

// componentFlags are common to the scheduler and the controller manager.
func (p *Plane) componentFlags() []string {
	return []string{
		"--kubeconfig=" + p.admin.Kubeconfig,
		"--leader-elect=false",
		"--secure-port=0",
		"--kube-api-qps=500",
		"--kube-api-burst=1000",
	}
}

func (p *Plane) controllerManagerFlags() []string {
	controllers := []string{
		"daemonset-controller",
		"deployment-controller",
		"disruption-controller",
		"endpointslice-controller",
		"garbage-collector-controller",
		"job-controller",
		"namespace-controller",
		"persistentvolume-binder-controller",
		"persistentvolume-protection-controller",
		"persistentvolumeclaim-protection-controller",
		"replicaset-controller",
		"replicationcontroller-controller",
		"resourcequota-controller",
		"statefulset-controller",
		"taint-eviction-controller",
	}
	return append(p.componentFlags(),
		"--controllers="+strings.Join(controllers, ","),
		"--pvclaimbinder-sync-period=1s",
	)
}
