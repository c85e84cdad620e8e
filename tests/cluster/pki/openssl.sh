#!/usr/bin/env bash
# An RSA root, an ECDSA intermediate, and leaves with a key of each format. Usage: openssl.sh HOST
set -euo pipefail
mkdir etcd-ca
openssl req -x509 -newkey rsa:2048 -nodes -subj /DC=com/DC=example/CN=root -keyout root.key -out etcd-ca/ca.crt
openssl ecparam -genkey -name secp384r1 -out etcd-ca/tls.key
openssl req -x509 -key etcd-ca/tls.key -subj /DC=com/DC=example/CN=etcd -CA etcd-ca/ca.crt -CAkey root.key \
  -out etcd-ca/tls.crt

mkdir etcd-{peer,server,client}-tls
openssl genrsa -traditional -out etcd-peer-tls/tls.key 2048
openssl ecparam -genkey -name prime256v1 -out etcd-server-tls/tls.key
openssl genpkey -algorithm RSA -text -out etcd-client-tls/tls.key
for secret in etcd-*-tls; do
  openssl req -x509 -text -key "$secret/tls.key" -subj "/CN=$secret" -CA etcd-ca/tls.crt -CAkey etcd-ca/tls.key \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$1,IP:127.0.0.1" |
    cat - etcd-ca/tls.crt | sed 's/$/\r/' >"$secret/tls.crt"
  cp etcd-ca/ca.crt "$secret"
done
