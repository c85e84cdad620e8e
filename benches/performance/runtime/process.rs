//! The `process` runtime, with a loopback address for each node.

use std::cell::RefCell;
use std::collections::HashMap;
use std::process::{Child, Command};

use anyhow::{Context, Result};
use etcd_warden::lab::{Lab, Node, Spec};
use nix::sys::signal::Signal;

use super::Runtime;
use crate::support::{KilledOnDrop, signal};

pub struct Process<'a> {
    lab: &'a Lab,
    bare: RefCell<HashMap<String, Child>>,
    gateways: RefCell<Vec<KilledOnDrop>>,
}

impl<'a> Process<'a> {
    pub fn new(lab: &'a Lab) -> Self {
        Self { lab, bare: RefCell::default(), gateways: RefCell::default() }
    }
}

impl Runtime for Process<'_> {
    fn write_spec(&self, edit: &dyn Fn(&mut Spec)) -> Result<()> {
        self.lab.write_spec(edit).map(drop)
    }

    fn start_warden(&self, node: &Node) -> Result<()> {
        node.start()
    }

    fn signal_warden(&self, node: &Node, how: Signal) -> Result<()> {
        signal(node.warden_pid(), how)
    }

    fn kill_warden(&self, node: &Node) -> Result<()> {
        node.kill()
    }

    fn start_gateway(&self, node: &Node, endpoint: &str) -> Result<()> {
        self.gateways.borrow_mut().push(KilledOnDrop(node.start_gateway(&["--endpoints", endpoint])?));
        Ok(())
    }

    fn command(&self, node: &Node, args: &[&str]) -> Result<()> {
        node.command(args).map(drop)
    }

    fn member_pid(&self, node: &Node) -> Result<Option<u32>> {
        node.member_pid()
    }

    fn start_bare(&self, node: &Node, mut etcd: Command) -> Result<()> {
        let process = self.lab.spawn(&mut etcd, &format!("{}-bare.log", node.name))?;
        self.bare.borrow_mut().insert(node.name.clone(), process);
        Ok(())
    }

    fn stop_bare(&self, node: &Node, how: Signal) -> Result<()> {
        let mut process = self.bare.borrow_mut().remove(&node.name).context("no etcd runs there")?;
        signal(process.id(), how)?;
        Ok(process.wait().map(drop)?)
    }
}
