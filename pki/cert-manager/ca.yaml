# A CA for etcd alone: whoever holds a certificate from it can read and write every key.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: etcd-root, namespace: kube-system}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: etcd-ca, namespace: kube-system}
spec:
  secretName: etcd-ca
  issuerRef: {name: etcd-root}
  isCA: true
  commonName: etcd-ca
  duration: 87600h
  # Longer than a leaf lasts, because cert-manager lets a leaf outlive its CA.
  renewBefore: 17520h
  # A renewal keeps the key, so that the certificates in use still verify.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
