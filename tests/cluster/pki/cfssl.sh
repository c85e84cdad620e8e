#!/usr/bin/env bash
# An RSA CA and ECDSA leaves, with the usual three profiles. Usage: cfssl.sh HOST
set -euo pipefail
mkdir etcd-ca
echo '{"CN": "etcd", "key": {"algo": "rsa", "size": 2048}, "names": [{"OU": "a"}, {"OU": "b"}]}' |
  cfssl gencert -initca - | cfssljson -bare etcd-ca/ca
cat >config.json <<'JSON'
{"signing": {"default": {"expiry": "240h"}, "profiles": {
  "peer": {"expiry": "240h", "usages": ["signing", "key encipherment", "server auth", "client auth"]},
  "server": {"expiry": "240h", "usages": ["signing", "key encipherment", "server auth"]},
  "client": {"expiry": "240h", "usages": ["signing", "key encipherment", "client auth"]}}}}
JSON
for role in peer server client; do
  hosts="\"$1\", \"127.0.0.1\""
  [ $role != client ] || hosts='""'
  echo "{\"CN\": \"$role\", \"hosts\": [$hosts], \"key\": {\"algo\": \"ecdsa\", \"size\": 256}}" |
    cfssl gencert -ca etcd-ca/ca.pem -ca-key etcd-ca/ca-key.pem -config config.json -profile $role - |
    cfssljson -bare $role
  install -D $role.pem etcd-$role-tls/tls.crt
  install $role-key.pem etcd-$role-tls/tls.key
  install etcd-ca/ca.pem etcd-$role-tls/ca.crt
done
