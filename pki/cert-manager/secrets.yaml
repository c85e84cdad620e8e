# The three secrets, from the CA of ca.yaml. Put every master's InternalIP in both lists of addresses.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: etcd-ca, namespace: kube-system}
spec:
  ca: {secretName: etcd-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: etcd-peer-tls, namespace: kube-system}
spec:
  secretName: etcd-peer-tls
  issuerRef: {name: etcd-ca}
  commonName: etcd-peer
  duration: 8760h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  usages: [digital signature, server auth, client auth]
  dnsNames: [localhost]
  ipAddresses: [192.0.2.1, 192.0.2.2, 192.0.2.3, 127.0.0.1, "::1"]
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: etcd-server-tls, namespace: kube-system}
spec:
  secretName: etcd-server-tls
  issuerRef: {name: etcd-ca}
  commonName: etcd-server
  duration: 8760h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  usages: [digital signature, server auth, client auth]
  dnsNames: [localhost]
  ipAddresses: [192.0.2.1, 192.0.2.2, 192.0.2.3, 127.0.0.1, "::1"]
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: etcd-client-tls, namespace: kube-system}
spec:
  secretName: etcd-client-tls
  issuerRef: {name: etcd-ca}
  commonName: etcd-warden
  duration: 8760h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  usages: [digital signature, client auth]
