//! The installed package under a real systemd, on hosts that are namespaces of this machine.

#[path = "../support/mod.rs"]
mod support;

mod adopt;
mod ansible;
mod cluster;
mod debian;
mod fetching;
mod host;
mod kubeadm;
mod managers;
mod masters;
mod one_offs;
mod package;
mod reboots;
mod sandbox;
mod site;
