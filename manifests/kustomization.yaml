# `kubectl apply -k manifests/` installs the base. The examples build on it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [base]
