apiVersion: v2
name: etcd-warden
description: Supervises a control plane's etcd from each master node
type: application
version: 0.2.0
appVersion: 0.2.0
