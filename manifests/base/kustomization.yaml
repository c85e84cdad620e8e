apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources: [crd.yaml, crd-backup.yaml, crd-restore.yaml, rbac.yaml, daemonset.yaml]
